//! Going through values.

use std::rc::Rc;

use super::super::error::{Result, invalid, unsupported};
use super::super::runtime::reserve;
use super::{Dict, Items, SeqKind, Value, View};

impl Value {
    pub(crate) fn is_iterable(&self) -> Result<bool> {
        match self.usable()? {
            Self::None | Self::Bool(_) | Self::Int(_) | Self::Float(_) => Ok(false),
            Self::Object(object) => Err(object.refuse("going through")),
            _ => Ok(true),
        }
    }

    pub(crate) fn iter(&self) -> Result<Items> {
        if let Self::Seq(set) = self
            && set.kind == SeqKind::Set
            && set.len() > 1
            && !set.to_vec()?.iter().all(|item| matches!(item, Self::Str(_)))
        {
            // Only a set of strings has a random order in Python, so that any order is right.
            return Err(unsupported("the order of a set that has more than strings"));
        }
        self.iter_in_any_order()
    }

    /// For a caller whose result does not depend on the order.
    pub(crate) fn iter_in_any_order(&self) -> Result<Items> {
        let items: Items = match self.usable()?.clone() {
            Self::Undefined(_) => Box::new(std::iter::empty()),
            Self::Str(text) => {
                let (text, all, mut at) = (text.clone().markup(false), text.shared(), 0);
                Box::new(std::iter::from_fn(move || {
                    let c = all.get(at..)?.chars().next()?;
                    at += c.len_utf8();
                    Some(Ok(text.part(c.encode_utf8(&mut [0; 4])).into()))
                }))
            }
            // As in Python, a loop also visits the items that are appended meanwhile.
            Self::Seq(seq) => Box::new((0..).map_while(move |index| seq.get(index)).map(Ok)),
            Self::Dict(dict) => view(dict, View::Keys),
            Self::View(dict, part) => view(dict, part),
            Self::Generator(generator) => {
                Box::new(std::iter::from_fn(move || generator.next().transpose()))
            }
            _ => return Err(self.is_not("a collection")),
        };
        Ok(Box::new(items.map(|item| reserve(size_of::<Self>()).and(item))))
    }

    pub(crate) fn to_vec(&self) -> Result<Vec<Self>> {
        self.iter()?.collect()
    }

    pub(crate) fn unpack<const N: usize>(&self) -> Result<[Self; N]> {
        let items: Vec<_> = self.iter()?.take(N + 1).collect::<Result<_>>()?;
        items.try_into().map_err(|_| invalid(format!("{N} values are needed here")))
    }

    /// Python's `reversed`, which gives `None` for a value that it does not take.
    pub(crate) fn reversed(&self) -> Result<Option<Items>> {
        let items: Vec<_> = match self.usable()? {
            Self::Seq(seq) if seq.kind == SeqKind::Set => return Ok(None),
            Self::Seq(seq) => {
                let seq = Rc::clone(seq);
                return Ok(Some(Box::new(
                    (0..seq.len()).rev().map_while(move |at| seq.get(at).map(Ok)),
                )));
            }
            Self::Str(text) if text.is_markup => {
                let marked = |item: Self| Ok(item.text()?.clone().markup(true).into());
                self.to_vec()?.into_iter().map(marked).collect::<Result<_>>()?
            }
            Self::Undefined(_) | Self::Str(_) | Self::Dict(_) | Self::View(..) => self.to_vec()?,
            _ => return Ok(None),
        };
        Ok(Some(Box::new(items.into_iter().rev().map(Ok))))
    }
}

fn view(dict: Rc<Dict>, part: View) -> Items {
    let size = dict.len();
    Box::new((0..=size).map_while(move |index| {
        if dict.len() != size {
            return Some(Err(invalid("a dictionary changed size while a loop went through it")));
        }
        let (key, value) = dict.at(index)?;
        Some(Ok(match part {
            View::Keys => key,
            View::Values => value,
            View::Items => Value::tuple(vec![key, value]),
        }))
    }))
}
