//! Jinja's filters for collections.

use std::rc::Rc;

use super::super::error::{Result, invalid};
use super::super::python::{
    Args, Generator, Items, Operator, Optional, SeqKind, Value, View, join, python_attribute,
    sorted,
};
use super::super::runtime::reserve;
use super::super::text::Text;
use super::table::Table;

pub(super) const FILTERS: Table = &[
    ("d", default),
    ("default", default),
    ("count", length),
    ("length", length),
    ("list", |value, args| args.none().and_then(|()| value.to_vec()).map(Value::list)),
    ("first", |value, args| args.none().and_then(|()| first(value.iter()?))),
    ("last", |value, args| {
        args.none()?;
        first(value.reversed()?.ok_or_else(|| value.is_not("a sequence"))?)
    }),
    ("random", random),
    ("reverse", reverse),
    ("attr", |value, args| {
        let [name] = args.required(["name"])?;
        Ok(python_attribute(&value, name.read()?)?.unwrap_or_else(|| Value::undefined(None)))
    }),
    ("items", |value, args| {
        args.none()?;
        Ok(Generator::lazy(move || match value {
            Value::Undefined(_) => Ok(Box::new(std::iter::empty())),
            _ => Value::View(Rc::clone(value.dict()?), View::Items).iter(),
        }))
    }),
    ("join", |value, args| {
        let [separator, attribute] = args.optional(["d", "attribute"])?;
        let separator = separator.map_or(Ok(Text::default()), |it| it.to_text())?;
        let path = Path::new(attribute.given(), None)?;
        let pieces = value.iter()?.map(|item| path.follow(&item?)?.to_text());
        join(&separator, &pieces.collect::<Result<Vec<_>>>()?).map(Value::Str)
    }),
    ("sum", sum),
    ("sort", sort),
    ("dictsort", dict_sort),
    ("groupby", group_by),
    ("batch", batch),
    ("slice", slice),
];

/// The `attribute` of a filter, such as `address.0.host`.
pub(super) struct Path {
    steps: Vec<Value>,
    default: Option<Value>,
}

impl Path {
    pub(super) fn new(attribute: Option<&Value>, default: Option<&Value>) -> Result<Self> {
        let step = |text: &Text, step: &str| {
            reserve(size_of::<Value>())?;
            let index =
                step.parse().ok().filter(|_| step.bytes().all(|byte| byte.is_ascii_digit()));
            Ok(index.map_or_else(|| text.part(step).into(), Value::Int))
        };
        let steps = match attribute {
            Some(Value::Str(text)) => {
                text.peek().split('.').map(|it| step(text, it)).collect::<Result<_>>()?
            }
            other => other.into_iter().cloned().collect(),
        };
        Ok(Self { steps, default: default.cloned() })
    }

    pub(super) fn follow(&self, start: &Value) -> Result<Value> {
        self.steps.iter().try_fold(start.clone(), |value, step| {
            let found = value.item(step)?;
            Ok(self.default.clone().filter(|_| found.is_undefined()).unwrap_or(found))
        })
    }
}

/// What to sort by.
fn sort_key(value: Value, is_case_sensitive: bool) -> Value {
    match &value {
        Value::Str(text) if !is_case_sensitive => text.part(&text.peek().to_lowercase()).into(),
        _ => value,
    }
}

/// Python's sort takes only an integer for `reverse`.
fn is_reversed(reverse: Option<Value>) -> Result<bool> {
    Ok(reverse.map_or(Ok(0), |reverse| reverse.index())? != 0)
}

fn default(value: Value, args: Args) -> Result<Value> {
    let [default, boolean] = args.optional(["default_value", "boolean"])?;
    let is_missing = value.is_undefined() || (boolean.flag(false)? && !value.is_true()?);
    Ok(if is_missing { default.unwrap_or_else(|| "".into()) } else { value })
}

fn length(value: Value, args: Args) -> Result<Value> {
    args.none().and(value.len()).map(Value::from)
}

fn first(mut items: Items) -> Result<Value> {
    items.next().unwrap_or_else(|| Ok(Value::undefined(None)))
}

fn random(value: Value, args: Args) -> Result<Value> {
    match args.none().and(value.len())? {
        0 => Ok(Value::undefined(None)),
        length => {
            super::super::runtime::mark_volatile();
            let chosen = value.python_item(&fastrand::usize(..length).into())?;
            chosen.ok_or_else(|| value.is_not("a sequence"))
        }
    }
}

fn reverse(value: Value, args: Args) -> Result<Value> {
    args.none()?;
    if value.text().is_ok() {
        return value.slice(&[Value::None, Value::None, Value::Int(-1)]);
    }
    Ok(match value.reversed()? {
        Some(items) => Value::Generator(Generator::new(items)),
        None => Value::list(value.to_vec()?.into_iter().rev().collect()),
    })
}

pub(super) fn sum(value: Value, args: Args) -> Result<Value> {
    let [attribute, start] = args.optional(["attribute", "start"])?;
    let (path, start) = (Path::new(attribute.given(), None)?, start.unwrap_or(Value::Int(0)));
    if start.text().is_ok() {
        return Err(invalid("strings cannot be summed"));
    }
    value
        .iter_in_any_order()?
        .try_fold(start, |sum, item| Operator::Add.apply(&sum, &path.follow(&item?)?))
}

fn sort(value: Value, args: Args) -> Result<Value> {
    let [reverse, case_sensitive, attribute] =
        args.optional(["reverse", "case_sensitive", "attribute"])?;
    let paths: Vec<_> = match attribute.given() {
        Some(Value::Str(text)) => {
            let path = |path: &str| Path::new(Some(&text.part(path).into()), None);
            text.peek().split(',').map(path).collect::<Result<_>>()?
        }
        other => vec![Path::new(other, None)?],
    };
    let items = if attribute.given().is_none() { value.iter_in_any_order() } else { value.iter() };
    let is_case_sensitive = case_sensitive.flag(false)?;
    let key = |item: &Value| {
        let keys = paths.iter().map(|path| Ok(sort_key(path.follow(item)?, is_case_sensitive)));
        keys.collect::<Result<_>>().map(Value::list)
    };
    sorted(items?.collect::<Result<Vec<_>>>()?, is_reversed(reverse)?, key).map(Value::list)
}

fn dict_sort(value: Value, args: Args) -> Result<Value> {
    let [case_sensitive, by, reverse] = args.optional(["case_sensitive", "by", "reverse"])?;
    let is_by_key = match by.as_ref().map_or(Ok("key"), Value::read)? {
        by @ ("key" | "value") => by == "key",
        _ => return Err(invalid("`by` must be `key` or `value`")),
    };
    let is_case_sensitive = case_sensitive.flag(false)?;
    let entries = sorted(value.dict()?.entries()?, is_reversed(reverse)?, |(key, value)| {
        Ok(sort_key(if is_by_key { key } else { value }.clone(), is_case_sensitive))
    })?;
    Ok(Value::list(
        entries.into_iter().map(|(key, value)| Value::tuple(vec![key, value])).collect(),
    ))
}

fn group_by(value: Value, args: Args) -> Result<Value> {
    let ([attribute], [default, case_sensitive]) =
        args.bind(["attribute"], ["default", "case_sensitive"])?;
    let path = Path::new(Some(attribute).given(), default.given())?;
    let key = |item: &Value| Ok(sort_key(path.follow(item)?, case_sensitive.flag(false)?));
    let mut groups: Vec<(Value, Value, Vec<Value>)> = Vec::new();
    for item in sorted(value.to_vec()?, false, key)? {
        let key = key(&item)?;
        match groups.last_mut() {
            Some((known, _, members)) if known.matches_item(&key)? => members.push(item),
            _ => groups.push((key, path.follow(&item)?, vec![item])),
        }
    }
    let group = |(_, name, members)| Value::seq(SeqKind::Group, vec![name, Value::list(members)]);
    Ok(Value::list(groups.into_iter().map(group).collect()))
}

fn batch(value: Value, args: Args) -> Result<Value> {
    let ([size], [fill]) = args.bind(["linecount"], ["fill_with"])?;
    Ok(Generator::lazy(move || {
        let (mut items, mut batch) = (value.iter()?, Vec::new());
        let mut next = move || {
            for item in items.by_ref() {
                let item = item?;
                if size.equals(&batch.len().into())? {
                    return Ok(Some(Value::list(std::mem::replace(&mut batch, vec![item]))));
                }
                batch.push(item);
            }
            if let Some(fill) = fill.given().filter(|_| !batch.is_empty()) {
                reserve(size.size()?.saturating_mul(size_of::<Value>()))?;
                batch.resize(batch.len().max(size.size()?), fill.clone());
            }
            Ok((!batch.is_empty()).then(|| Value::list(std::mem::take(&mut batch))))
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }))
}

fn slice(value: Value, args: Args) -> Result<Value> {
    let ([count], [fill]) = args.bind(["slices"], ["fill_with"])?;
    Ok(Generator::lazy(move || {
        let mut items = value.to_vec()?.into_iter();
        if count.index()? == 0 {
            return Err(invalid("there must be at least one slice"));
        }
        let (length, count) = (items.len(), count.size()?);
        Ok(Box::new((0..count).map(move |index| {
            let is_longer = index < length % count;
            let own = items.by_ref().take(length / count + usize::from(is_longer));
            Ok(Value::list(own.chain(fill.given().filter(|_| !is_longer).cloned()).collect()))
        })))
    }))
}
