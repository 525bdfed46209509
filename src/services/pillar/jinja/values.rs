//! Between Salt's values and the engine's.

use minijinja::value::{Kwargs, ValueKind, ValueOrKwargs};
use minijinja::{Error, ErrorKind, State, Value};
use salt_proto::Value as Data;

use super::refuse;

/// As deep as YAML may nest.
const MAX_DEPTH: usize = 64;

pub(super) fn from_data(data: &Data) -> Value {
    match data {
        Data::Bool(flag) => (*flag).into(),
        Data::Int(number) => (*number).into(),
        Data::UInt(number) => (*number).into(),
        Data::Float(number) => (*number).into(),
        Data::String(text) => text.into(),
        Data::Bytes(raw) | Data::Ext(_, raw) => Value::from_bytes(raw.clone()),
        Data::List(items) => items.iter().map(from_data).collect(),
        Data::Map(map) => {
            Value::from_pairs(map.iter().map(|(key, item)| (from_data(key), from_data(item))))
        }
        _ => ().into(),
    }
}

/// Walks a value, within the template's fuel: shared parts can make a small one vast.
pub(super) fn to_data(state: &State<'_, '_>, value: &Value) -> Result<Data, Error> {
    convert(state, value, 0)
}

fn convert(state: &State<'_, '_>, value: &Value, depth: usize) -> Result<Data, Error> {
    let depth = descend(state, value, depth)?;
    Ok(match value.kind() {
        ValueKind::Undefined => return Err(ErrorKind::UndefinedError.into()),
        ValueKind::None => Data::Nil,
        ValueKind::Bool => value.is_true().into(),
        ValueKind::Number if !value.is_integer() => f64::try_from(value.clone())?.into(),
        ValueKind::Number => match value.as_i64() {
            Some(number) => number.into(),
            None => u64::try_from(value.clone())?.into(),
        },
        ValueKind::String => value.as_str().into(),
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter()?.map(|item| convert(state, &item, depth)).collect::<Result<_, _>>()?
        }
        ValueKind::Map => {
            let entry =
                |(key, item)| Ok((convert(state, &key, depth)?, convert(state, &item, depth)?));
            Data::Map(entries(value)?.into_iter().map(entry).collect::<Result<_, Error>>()?)
        }
        _ => return Err(refuse("this value is not plain data")),
    })
}

/// Pays for visiting a value, and gives the depth of its parts.
pub(super) fn descend(state: &State<'_, '_>, value: &Value, depth: usize) -> Result<usize, Error> {
    charge(state, value.as_str().map_or(0, str::len))?;
    if depth > MAX_DEPTH {
        return Err(refuse(format!("a value nests over {MAX_DEPTH} deep")));
    }
    Ok(depth + 1)
}

/// Pays for handling so many bytes, at the engine's own rate.
pub(super) fn charge(state: &State<'_, '_>, bytes: usize) -> Result<(), Error> {
    state.consume_fuel(1 + bytes as u64 / 64)
}

pub(super) fn entries(map: &Value) -> Result<Vec<(Value, Value)>, Error> {
    if map.kind() != ValueKind::Map {
        return Err(refuse("a dictionary is needed here"));
    }
    map.try_iter()?.map(|key| map.get_item(&key).map(|item| (key, item))).collect()
}

/// Whether this is what `{% import %}` gives, which prints as the text of its file.
pub(super) fn is_module(value: &Value) -> bool {
    value.as_object().is_some_and(|object| object.type_name().ends_with("::Module"))
}

/// Arguments as Python binds them, by position or by name. Those not given are undefined.
pub(super) fn bind<const N: usize>(
    arguments: &[Value],
    names: [&str; N],
) -> Result<[Value; N], Error> {
    let (positional, named) = match arguments.split_last() {
        Some((last, others)) if last.is_kwargs() => (others, Some(Kwargs::try_from(last.clone())?)),
        _ => (arguments, None),
    };
    if positional.len() > N {
        return Err(ErrorKind::TooManyArguments.into());
    }
    let mut bound = [const { Value::UNDEFINED }; N];
    for (index, (slot, name)) in bound.iter_mut().zip(names).enumerate() {
        let by_name = || named.as_ref().filter(|named| named.has(name))?.get::<Value>(name).ok();
        if let Some(given) = positional.get(index).cloned().or_else(by_name) {
            if given.is_undefined() {
                return Err(ErrorKind::UndefinedError.into());
            }
            *slot = given;
        }
    }
    named.as_ref().map_or(Ok(()), Kwargs::assert_all_used)?;
    Ok(bound)
}

pub(super) type Arguments = minijinja::value::Rest<ValueOrKwargs>;

pub(super) fn or(value: Value, default: impl Into<Value>) -> Value {
    if value.is_undefined() { default.into() } else { value }
}

pub(super) fn text(value: &Value) -> Result<&str, Error> {
    match value.as_str() {
        Some(text) => Ok(text),
        None if value.is_undefined() => Err(ErrorKind::UndefinedError.into()),
        None => Err(refuse("text is needed here")),
    }
}

/// Follows a path such as `a:b:0`, as Salt's `traverse` does.
pub(super) fn traverse(
    state: &State<'_, '_>,
    start: &Value,
    path: &Value,
    delimiter: &Value,
) -> Result<Option<Value>, Error> {
    let step = |from: Value, step: &str| {
        let get =
            |map: &Value, key: Value| map.get_item(&key).ok().filter(|found| !found.is_undefined());
        let index = step.trim().parse::<i64>().ok();
        match from.kind() {
            ValueKind::Map => get(&from, step.into()).or_else(|| {
                let typed =
                    crate::config::parse_yaml_word(step).ok().filter(|_| !step.is_empty())?;
                get(&from, from_data(&typed))
            }),
            ValueKind::Seq => {
                let key = index.map_or_else(|| step.into(), Value::from);
                let mut maps = from.try_iter().ok()?.filter(|item| item.kind() == ValueKind::Map);
                maps.find_map(|map| get(&map, key.clone())).or_else(|| get(&from, index?.into()))
            }
            _ => None,
        }
    };
    let (path, mut reached) = (path.to_string(), start.clone());
    for name in path.split(delimiter.as_str().unwrap_or(":")) {
        // A list is searched for a map that has the name.
        let searched = reached.len().filter(|_| reached.kind() == ValueKind::Seq).unwrap_or(0);
        charge(state, (searched + 1).saturating_mul(size_of::<Value>() + name.len()))?;
        let Some(next) = step(reached, name) else { return Ok(None) };
        reached = next;
    }
    Ok(Some(reached))
}
