//! From Salt's data to values, and copies of values.

use std::collections::HashMap;
use std::rc::Rc;

use salt_proto::Value as Data;

use super::super::error::{Error, Result, invalid};
use super::super::guard::Taint;
use super::super::runtime::step;
use super::super::text::Text;
use super::{Dict, Flavor, Object, Value};

/// Bytes that are not text, one of MessagePack's extensions, or a map with such a key.
struct Binary;

impl Object for Binary {
    fn type_name(&self) -> &'static str {
        "binary data"
    }

    /// The error is `Invalid`. Were it `Unsupported`, a minion could send binary grains to make an
    /// application fall back to Salt.
    fn refuse(&self, doing: &str) -> Error {
        invalid(format!("{doing} binary data is not possible"))
    }

    fn is_true(&self) -> Result<bool> {
        Err(self.refuse("testing"))
    }
}

impl Value {
    /// `taint` gives the taint of each string.
    pub(crate) fn from_data(
        data: &Data,
        flavor: Flavor,
        taint: &dyn Fn(&str) -> Taint,
    ) -> Result<Self> {
        step()?;
        let convert = |data| Self::from_data(data, flavor, taint);
        Ok(match data {
            Data::Nil => Self::None,
            Data::Bool(flag) => Self::Bool(*flag),
            Data::Int(number) => Self::Int((*number).into()),
            Data::UInt(number) => Self::Int((*number).into()),
            Data::Float(number) => Self::Float(*number),
            Data::String(text) => Text::tainted(text, taint(text)).into(),
            Data::List(items) => Self::list(items.iter().map(convert).collect::<Result<_>>()?),
            // A map with a binary key fails only the templates that use that map.
            Data::Map(map)
                if !map.iter().any(|(key, _)| matches!(key, Data::Bytes(_) | Data::Ext(..))) =>
            {
                let entry = |(key, value)| Ok((convert(key)?, convert(value)?));
                Self::Dict(Dict::of(flavor, map.iter().map(entry).collect::<Result<Vec<_>>>()?)?)
            }
            _ => Self::object(Binary),
        })
    }

    /// Python's `deepcopy`: what was shared within the value is shared within the copy.
    pub(crate) fn deep_copy(&self) -> Result<Self> {
        self.copy_with(Dict::copied_flavor, &mut HashMap::new())
    }

    /// As [`Self::deep_copy`], but no dictionary in the copy is an ordered one.
    pub(crate) fn plain_copy(&self) -> Result<Self> {
        self.copy_with(|_| Flavor::Plain, &mut HashMap::new())
    }

    /// What tells one list, tuple or dictionary from another.
    pub(crate) fn address(&self) -> Option<usize> {
        match self {
            Self::Seq(seq) => Some(Rc::as_ptr(seq).addr()),
            Self::Dict(dict) => Some(Rc::as_ptr(dict).addr()),
            _ => None,
        }
    }

    fn copy_with(
        &self,
        flavor: fn(&Dict) -> Flavor,
        copies: &mut HashMap<Option<usize>, Self>,
    ) -> Result<Self> {
        step()?;
        let copy = match self {
            _ if let Some(copy) = copies.get(&self.address()) => return Ok(copy.clone()),
            Self::Seq(seq) => {
                let items = seq.to_vec()?.into_iter().map(|item| item.copy_with(flavor, copies));
                Self::seq(seq.kind, items.collect::<Result<_>>()?)
            }
            Self::Dict(dict) => {
                let copy = Dict::new(flavor(dict));
                for (key, value) in dict.entries()? {
                    copy.insert(key, value.copy_with(flavor, copies)?)?;
                }
                Self::Dict(copy)
            }
            Self::View(..) | Self::Generator(_) | Self::Object(_) => {
                return Err(self.is_not("plain data"));
            }
            _ => return Ok(self.clone()),
        };
        copies.insert(self.address(), copy.clone());
        Ok(copy)
    }
}
