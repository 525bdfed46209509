//! Equality, order and membership.

use std::cmp::Ordering;
use std::rc::Rc;

use super::super::error::{Result, invalid, unsupported};
use super::super::runtime::step;
use super::number::compare_numbers;
use super::{Dict, Flavor, Key, SeqKind, Value, View};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
    NotIn,
}

impl Comparison {
    pub(crate) fn of_symbol(symbol: &str) -> Option<Self> {
        Some(match symbol {
            "==" => Self::Equal,
            "!=" => Self::NotEqual,
            "<" => Self::Less,
            "<=" => Self::LessOrEqual,
            ">" => Self::Greater,
            ">=" => Self::GreaterOrEqual,
            _ => return None,
        })
    }

    pub(crate) fn holds(self, left: &Value, right: &Value) -> Result<bool> {
        let ordered = |test: fn(Ordering) -> bool| Ok(order(left, right)?.is_some_and(test));
        match self {
            Self::Equal => left.equals(right),
            Self::NotEqual => left.equals(right).map(|equal| !equal),
            Self::Less => ordered(Ordering::is_lt),
            Self::LessOrEqual => ordered(Ordering::is_le),
            Self::Greater => ordered(Ordering::is_gt),
            Self::GreaterOrEqual => ordered(Ordering::is_ge),
            Self::In => right.contains(left),
            Self::NotIn => right.contains(left).map(|found| !found),
        }
    }
}

impl Value {
    /// Whether both are the same container or object.
    pub(crate) fn is_same_object(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Seq(a), Self::Seq(b)) => Rc::ptr_eq(a, b),
            (Self::Dict(a), Self::Dict(b)) => Rc::ptr_eq(a, b),
            (Self::Generator(a), Self::Generator(b)) => Rc::ptr_eq(a, b),
            (Self::Object(a), Self::Object(b)) => Rc::ptr_eq(a, b),
            _ => false,
        }
    }

    fn is_set_like(&self) -> bool {
        matches!(self, Self::View(..)) || matches!(self, Self::Seq(seq) if seq.kind == SeqKind::Set)
    }

    pub(crate) fn equals(&self, other: &Self) -> Result<bool> {
        step()?;
        Ok(match (self.usable()?, other.usable()?) {
            _ if self.is_same_object(other) => true,
            (Self::None, Self::None) | (Self::Undefined(_), Self::Undefined(_)) => true,
            (Self::Str(a), Self::Str(b)) => a.peek() == b.peek(),
            _ if self.is_set_like() && other.is_set_like() => {
                return Err(unsupported("comparing sets or views of dictionaries"));
            }
            (Self::Seq(a), Self::Seq(b)) => {
                (a.kind == b.kind || (a.is_tuple() && b.is_tuple()))
                    && a.len() == b.len()
                    && first_difference(&a.to_vec()?, &b.to_vec()?)?.is_none()
            }
            (Self::Dict(a), Self::Dict(b)) => dicts_equal(a, b)?,
            (Self::Object(object), Self::Object(_) | Self::Dict(_))
            | (Self::Dict(_), Self::Object(object)) => return Err(object.refuse("comparing")),
            _ => compare_numbers(self, other) == Some(Some(Ordering::Equal)),
        })
    }

    /// Equality as a container tests it: Python first asks whether both are the same object.
    pub(crate) fn matches_item(&self, other: &Self) -> Result<bool> {
        match (self, other) {
            (Self::Float(a), Self::Float(b)) if a.is_nan() && b.is_nan() => {
                Err(unsupported("comparing collections that hold NaN"))
            }
            _ => self.equals(other),
        }
    }

    pub(crate) fn contains(&self, item: &Self) -> Result<bool> {
        match self {
            Self::Str(text) => Ok(text.peek().contains(item.text()?.peek())),
            Self::Dict(dict) | Self::View(dict, View::Keys) => Ok(dict.get(item)?.is_some()),
            Self::View(dict, View::Items) => match item.as_tuple().filter(|pair| pair.len() == 2) {
                Some(_) => {
                    let [key, value] = item.unpack()?;
                    dict.get(&key)?.map_or(Ok(false), |found| found.matches_item(&value))
                }
                None => Ok(false),
            },
            Self::Object(object) => object.contains(item),
            _ => {
                if self.is_set_like() && !matches!(self, Self::View(..)) {
                    Key::of(item)?;
                }
                for candidate in self.iter_in_any_order()? {
                    if candidate?.matches_item(item)? {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
        }
    }
}

fn dicts_equal(a: &Dict, b: &Dict) -> Result<bool> {
    if a.len() != b.len() {
        return Ok(false);
    }
    let order_counts = a.flavor == Flavor::Ordered && b.flavor == Flavor::Ordered;
    for (index, (key, value)) in a.entries()?.into_iter().enumerate() {
        let other = match b.at(index).filter(|_| order_counts) {
            Some((other_key, other)) => other_key.equals(&key)?.then_some(other),
            None => b.get(&key)?,
        };
        if !other.map_or(Ok(false), |other| value.matches_item(&other))? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn first_difference<'v>(a: &'v [Value], b: &'v [Value]) -> Result<Option<(&'v Value, &'v Value)>> {
    for (a, b) in a.iter().zip(b) {
        if !a.matches_item(b)? {
            return Ok(Some((a, b)));
        }
    }
    Ok(None)
}

/// `None` if NaN is involved.
fn order(left: &Value, right: &Value) -> Result<Option<Ordering>> {
    step()?;
    match (left.defined()?, right.defined()?) {
        (Value::Str(a), Value::Str(b)) => Ok(Some(a.peek().cmp(b.peek()))),
        (Value::Seq(a), Value::Seq(b))
            if (a.is_tuple() && b.is_tuple()) || left.as_list().and(right.as_list()).is_some() =>
        {
            let (a, b) = (a.to_vec()?, b.to_vec()?);
            first_difference(&a, &b)?.map_or(Ok(Some(a.len().cmp(&b.len()))), |(a, b)| order(a, b))
        }
        _ if left.is_set_like() && right.is_set_like() => {
            Err(unsupported("comparing sets or views of dictionaries"))
        }
        _ => compare_numbers(left, right).ok_or_else(|| {
            invalid(format!("{} and {} have no order", left.type_name(), right.type_name()))
        }),
    }
}

/// `left < right`, for sorting, where the result with NaN would depend on the algorithm.
pub(crate) fn less(left: &Value, right: &Value) -> Result<bool> {
    Ok(order(left, right)?.ok_or_else(|| unsupported("sorting NaN"))?.is_lt())
}

/// Python's `sorted`: stable, also in reverse.
pub(crate) fn sorted<T>(
    items: impl IntoIterator<Item = T>,
    reverse: bool,
    mut key: impl FnMut(&T) -> Result<Value>,
) -> Result<Vec<T>> {
    let keyed = items.into_iter().map(|item| Ok((key(&item)?, item))).collect::<Result<_>>()?;
    Ok(merge_sort(keyed, reverse)?.into_iter().map(|(_, item)| item).collect())
}

/// The standard sorts cannot stop at an error, and may panic if the order is not total.
fn merge_sort<T>(mut items: Vec<(Value, T)>, reverse: bool) -> Result<Vec<(Value, T)>> {
    if items.len() < 2 {
        return Ok(items);
    }
    let mut merged = Vec::with_capacity(items.len());
    let mut later = merge_sort(items.split_off(items.len() / 2), reverse)?.into_iter().peekable();
    for item in merge_sort(items, reverse)? {
        while let Some((key, _)) = later.peek()
            && if reverse { less(&item.0, key)? } else { less(key, &item.0)? }
        {
            merged.extend(later.next());
        }
        merged.push(item);
    }
    merged.extend(later);
    Ok(merged)
}
