//! Salt's filters for lists and dictionaries. Its `min`, `max` and `unique` replace Jinja's.

use std::collections::HashSet;
use std::rc::Rc;

use super::super::error::{Result, invalid, unsupported};
use super::super::python::{
    Args, Dict, Flavor, Generator, Key, Operator, Optional, SeqKind, Value, View, is_space, less,
    parse_int, python_attribute, sorted, string_method,
};
use super::super::runtime::{reserve, step};
use super::table::{Table, whole_number};
use crate::yaml::typed_argument;

pub(super) const FILTERS: Table = &[
    ("skip", |_, args| args.none().map(|()| "".into())),
    ("sequence", |value, args| match args.none().map(|()| &value)? {
        Value::Seq(seq) if seq.kind != SeqKind::Range => Ok(value),
        Value::Dict(_) => Ok(value),
        _ => Ok(Value::list(vec![value])),
    }),
    ("to_bool", |value, args| args.none().and_then(|()| to_bool(&value)).map(Value::Bool)),
    ("is_list", |value, args| args.none().map(|()| value.as_list().is_some().into())),
    ("is_iter", |value, args| args.none().and(is_collection(&value)).map(Value::Bool)),
    ("contains_whitespace", |value, args| {
        args.none()?;
        let text = value.text().map_err(|_| unsupported("a value other than a string"))?;
        Ok(text.peek().contains(is_space).into())
    }),
    ("is_hex", |value, args| match args.none().map(|()| &value)? {
        Value::Str(text) => Ok(parse_int(text.peek(), 16)?.is_some().into()),
        _ => Ok(false.into()),
    }),
    ("min", |value, args| args.none().and_then(|()| extreme(&value, less))),
    ("max", |value, args| args.none().and_then(|()| extreme(&value, |a, b| less(b, a)))),
    ("avg", |value, args| match args.none().map(|()| is_hashable(&value))? {
        true => value.to_float()?.map(Value::Float).ok_or_else(|| value.is_not("a number")),
        false => {
            let sum = super::lists::sum(value.clone(), Args::default())?;
            Operator::Divide.apply(&sum, &value.len()?.into())
        }
    }),
    ("unique", |value, args| {
        args.none().and_then(|()| distinct(value.to_vec()?, is_hashable(&value)))
    }),
    ("union", |value, args| {
        let [other] = args.required(["lst2"])?;
        match is_hashable(&value) && is_hashable(&other) {
            true => distinct([value.to_vec()?, other.to_vec()?].concat(), true),
            false => distinct(Operator::Add.apply(&value, &other)?.to_vec()?, false),
        }
    }),
    ("intersect", |value, args| compare(&value, args, true)),
    ("difference", |value, args| compare(&value, args, false)),
    ("symmetric_difference", symmetric_difference),
    ("sorted_ignorecase", |value, args| {
        let key = |item: &Value| string_method(item.text()?, "lower", Args::default());
        args.none().and_then(|()| sorted(value.to_vec()?, false, key)).map(Value::list)
    }),
    ("substring_in_list", |value, args| {
        let [items] = args.required(["list_to_search"])?;
        let mut found = items.iter()?.map(|item| item?.contains(&value));
        found.find(|found| !matches!(found, Ok(false))).unwrap_or(Ok(false)).map(Value::Bool)
    }),
    ("flatten", |value, args| {
        let [levels, keeps_nulls] = args.optional(["levels", "preserve_nulls"])?;
        let (levels, mut flat) = (levels.given().map(whole_number).transpose()?, Vec::new());
        flatten(&value, levels, keeps_nulls.flag(false)?, &mut flat).map(|()| Value::list(flat))
    }),
    ("zip", zip),
    ("method_call", |value, mut args| {
        let name = args.shift().ok_or_else(|| invalid("the method's name is missing"))?;
        python_attribute(&value, name.read()?)?.map_or(Ok(Value::None), |method| method.call(args))
    }),
    ("traverse", |value, args| {
        let ([key], [default, delimiter]) = args.bind(["key"], ["default", "delimiter"])?;
        Ok(traverse(&value, &key, delimiter.as_ref())?.or(default).into())
    }),
    ("set_dict_key_value", |value, args| change_at_key(value, args, None)),
    ("update_dict_key_value", |value, args| change_at_key(value, args, Some("update"))),
    ("append_dict_key_value", |value, args| change_at_key(value, args, Some("append"))),
    ("extend_dict_key_value", |value, args| change_at_key(value, args, Some("extend"))),
];

/// Judged by the type alone. Salt's filters give a set for a hashable value, and otherwise a list.
fn is_hashable(value: &Value) -> bool {
    match value {
        Value::Seq(seq) => !matches!(seq.kind, SeqKind::List | SeqKind::Set),
        _ => !matches!(value, Value::Dict(_) | Value::View(_, View::Keys | View::Items)),
    }
}

fn is_collection(value: &Value) -> Result<bool> {
    Ok(!matches!(value, Value::Str(_)) && value.is_iterable()?)
}

fn to_bool(value: &Value) -> Result<bool> {
    Ok(match value {
        Value::Str(text) => ["yes", "1", "true"].contains(&text.peek().to_lowercase().as_str()),
        Value::Object(object) => return Err(object.refuse("testing")),
        _ if !is_hashable(value) => value.len()? > 0,
        _ => value.as_int().is_some_and(|number| number > 0),
    })
}

fn extreme(items: &Value, beats: fn(&Value, &Value) -> Result<bool>) -> Result<Value> {
    let mut items = items.iter_in_any_order()?;
    let first = items.next().ok_or_else(|| invalid("the collection is empty"))??;
    items.try_fold(first, |best, item| {
        item.and_then(|it| Ok(if beats(&it, &best)? { it } else { best }))
    })
}

fn distinct(items: Vec<Value>, as_set: bool) -> Result<Value> {
    let (mut keys, mut unhashable, mut kept) = (HashSet::new(), Vec::<Value>::new(), Vec::new());
    for item in items {
        let is_new = match if as_set { Some(Key::of(&item)?) } else { Key::if_hashable(&item)? } {
            Some(key) => keys.insert(key),
            None => {
                let mut matches = unhashable.iter().map(|known| known.matches_item(&item));
                let is_new =
                    matches.find(|found| !matches!(found, Ok(false))).transpose()?.is_none();
                unhashable.extend(is_new.then(|| item.clone()));
                is_new
            }
        };
        kept.extend(is_new.then_some(item));
    }
    Ok(Value::seq(if as_set { SeqKind::Set } else { SeqKind::List }, kept))
}

/// The items that `other` has, or those that it has not.
fn compare(value: &Value, args: Args, shared: bool) -> Result<Value> {
    let [mut other] = args.required(["lst2"])?;
    let as_set = is_hashable(value) && is_hashable(&other);
    let has_keys = |list: &Value| {
        list.to_vec().is_ok_and(|items| {
            items.iter().all(|item| matches!(item, Value::Str(_) | Value::Int(_)))
        })
    };
    // A dictionary finds an item at once, where a long list would use up the fuel.
    if as_set
        || (value.as_list().and(other.as_list()).is_some() && has_keys(value) && has_keys(&other))
    {
        other = Dict::plain(other.to_vec()?.into_iter().map(|item| (item, Value::None)))?;
    }
    let mut kept = Vec::new();
    for item in value.to_vec()? {
        kept.extend((other.contains(&item)? == shared).then_some(item));
    }
    distinct(kept, as_set)
}

fn symmetric_difference(value: Value, args: Args) -> Result<Value> {
    let [other] = args.required(["lst2"])?;
    if value.as_list().and(other.as_list()).is_none() {
        return Err(unsupported("a value other than a list"));
    }
    let only_in = |a: &Value, b: &Value| compare(a, Args::of([b.clone()]), false);
    Operator::Add.apply(&only_in(&value, &other)?, &only_in(&other, &value)?)
}

fn flatten(
    items: &Value,
    levels: Option<i64>,
    keeps_nulls: bool,
    flat: &mut Vec<Value>,
) -> Result<()> {
    step()?;
    for item in items.iter()? {
        let item = item?;
        let is_null =
            item.usable()?.is_none() || item.read().is_ok_and(|it| it == "None" || it == "null");
        if is_collection(&item)? && levels.is_none_or(|levels| levels >= 1) {
            flatten(&item, levels.map(|levels| levels - 1), keeps_nulls, flat)?;
        } else if keeps_nulls || !is_null {
            flat.push(item);
        }
    }
    Ok(())
}

fn zip(value: Value, args: Args) -> Result<Value> {
    if !args.named.is_empty() {
        return Err(unsupported("a named argument"));
    }
    let mut sources =
        [value].iter().chain(&args.positional).map(Value::iter).collect::<Result<Vec<_>>>()?;
    let next = move || {
        let row: Option<Result<_>> = sources.iter_mut().map(Iterator::next).collect();
        Some(row?.map(Value::tuple))
    };
    Ok(Value::Generator(Generator::new(std::iter::from_fn(next))))
}

/// Follows a path such as `a:b:0` through dictionaries and lists.
pub(crate) fn traverse(
    start: &Value,
    path: &Value,
    delimiter: Option<&Value>,
) -> Result<Option<Value>> {
    let steps = match path {
        Value::Str(text) => {
            let delimiter = delimiter.cloned().unwrap_or_else(|| ":".into());
            string_method(text, "split", Args::of([delimiter]))?.to_vec()?
        }
        _ if path.as_int().is_some() => vec![path.clone()],
        _ => path.to_vec()?,
    };
    let mut reached = start.clone();
    for step in steps {
        let Some(next) = descend(&reached, &step)? else { return Ok(None) };
        reached = next;
    }
    Ok(Some(reached))
}

fn descend(from: &Value, step: &Value) -> Result<Option<Value>> {
    if let Some(list) = from.as_list() {
        let index = match step {
            Value::Str(text) => parse_int(text.peek(), 10)?,
            _ => Some(step.truncated()?),
        };
        let key = index.map_or_else(|| step.clone(), Value::Int);
        for item in list.to_vec()? {
            if let Value::Dict(dict) = item
                && let Some(found) = dict.get(&key)?
            {
                return Ok(Some(found));
            }
        }
        return from.python_item(&key);
    }
    match (from.python_item(step)?, from, step) {
        // The key may be a number or a boolean.
        (None, Value::Dict(_), Value::Str(text)) => {
            reserve(text.peek().len() * size_of::<salt_proto::Value>())?;
            let key = typed_argument(text.peek());
            from.python_item(&Value::from_data(&key, Flavor::Plain, &|_| text.taint())?)
        }
        (None, Value::Str(_) | Value::Seq(_), _) if step.as_int().is_some() => {
            Err(invalid("the index is out of range"))
        }
        (found, ..) => Ok(found),
    }
}

/// Sets the value at a path, or calls a method of what is there. Dictionaries are made on the way.
fn change_at_key(root: Value, args: Args, method: Option<&str>) -> Result<Value> {
    let ([path, value], [delimiter, ordered]) =
        args.bind(["keys", "value"], ["delimiter", "ordered_dict"])?;
    let flavor = if ordered.flag(false)? { Flavor::Ordered } else { Flavor::Plain };
    let delimiter = delimiter.unwrap_or_else(|| ":".into());
    let mut steps = string_method(path.text()?, "split", Args::of([delimiter]))?.to_vec()?;
    let (last, mut dict) = (steps.pop().unwrap_or_default(), Rc::clone(root.dict()?));
    for step in steps {
        let inner = dict
            .get(&step)?
            .and_then(|it| it.dict().ok().cloned())
            .unwrap_or_else(|| Dict::new(flavor));
        dict.insert(step, Value::Dict(Rc::clone(&inner)))?;
        dict = inner;
    }
    let Some(method) = method else { return dict.insert(last, value).map(|()| root) };
    let empty = || {
        if method == "update" { Value::Dict(Dict::new(flavor)) } else { Value::list(Vec::new()) }
    };
    let target = dict.get(&last)?.given().cloned().unwrap_or_else(empty);
    dict.insert(last, target.clone())?;
    let method =
        python_attribute(&target, method)?.ok_or_else(|| target.is_not("a fitting collection"))?;
    method.call(Args::of([value])).map(|_| root)
}
