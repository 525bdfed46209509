//! The filters and tests that templates have besides the engine's own.

use std::collections::HashSet;

use base64::Engine;
use minijinja::value::{ValueIter, ValueKind};
use minijinja::{Environment, Error, State, Value};
use salt_proto::Value as Data;

use super::guard::{self, Guard};
use super::mutable::{self, thaw};
use super::serialize::{self, Json};
use super::values::{Arguments, bind, charge, from_data, or, text, to_data, traverse};
use super::{python, refuse, regex};
use crate::config::parse_yaml;
use crate::digest::HashType;

/// Wider than anyone indents.
const MAX_INDENT: usize = 16;

type Filter = fn(&Guard, &mut State<'_, '_>, &Value, &[Value]) -> Result<Value, Error>;

const FILTERS: &[(&str, Filter)] = &[
    ("json", json),
    ("tojson", tojson),
    ("yaml", yaml),
    ("yaml_encode", yaml_encode),
    ("yaml_dquote", |guard, _, value, _| {
        Ok(quoted(guard, &serialize::double_quoted(&value.to_string())))
    }),
    ("yaml_squote", yaml_squote),
    ("load_yaml", |guard, state, value, _| {
        load(guard, state, value, |text| {
            parse_yaml(text).map_err(|error| refuse(format!("in the loaded YAML, {error}")))
        })
    }),
    ("load_json", |guard, state, value, _| {
        load(guard, state, value, |text| {
            serde_json::from_str(text).map_err(|_| refuse("the loaded text is not JSON"))
        })
    }),
    ("load_text", load_text),
    ("format", format),
    // Nothing but the author's own text may count as safe.
    ("safe", |_, _, value, _| Ok(value.clone())),
    ("to_bool", |_, _, value, _| Ok(to_bool(value).into())),
    ("is_list", |_, _, value, _| Ok(is_list(value).into())),
    ("traverse", |_, state, value, args| {
        let [key, default, delimiter] = bind(args, ["key", "default", "delimiter"])?;
        Ok(traverse(state, value, &key, &delimiter)?.unwrap_or_else(|| or(default, ())))
    }),
    ("unique", |_, state, value, args| {
        bind(args, []).and_then(|[]| distinct(state, value.try_iter()?))
    }),
    ("union", |_, state, value, args| {
        let [other] = bind(args, ["lst2"])?;
        distinct(state, value.try_iter()?.chain(other.try_iter()?))
    }),
    ("intersect", |_, state, value, args| select(state, value, args, true)),
    ("difference", |_, state, value, args| select(state, value, args, false)),
    ("regex_search", |_, state, value, args| regex::find(state, value, args, false)),
    ("regex_match", |_, state, value, args| regex::find(state, value, args, true)),
    ("regex_replace", |_, state, value, args| regex::replace(state, value, args)),
    ("base64_encode", |guard, _, value, _| {
        Ok(base64::engine::general_purpose::STANDARD.encode(true_text(guard, value)?).into())
    }),
    ("md5", |guard, _, value, _| hash(guard, HashType::Md5, value)),
    ("sha1", |guard, _, value, _| hash(guard, HashType::Sha1, value)),
    ("sha256", |guard, _, value, _| hash(guard, HashType::Sha256, value)),
    ("sha512", |guard, _, value, _| hash(guard, HashType::Sha512, value)),
    ("int", |_, state, value, args| python::int(state, value, args)),
    ("float", |_, _, value, args| python::float(value, args)),
    ("indent", indent),
    ("min", |_, state, value, args| extreme(state, value, args, Iterator::min)),
    ("max", |_, state, value, args| extreme(state, value, args, Iterator::max)),
];

pub(super) fn add(environment: &mut Environment<'_>, guard: &Guard) {
    // These would make syntax that no grain holds, or give what the user of Salt does not expect.
    ["bool", "e", "escape", "pprint"].into_iter().for_each(|name| environment.remove_filter(name));
    environment.remove_global("debug");
    for &(name, filter) in FILTERS {
        let guard = guard.clone();
        environment.add_filter(
            name,
            move |state: &mut State<'_, '_>, value: Value, args: Arguments| {
                if value.is_undefined() {
                    return Err(minijinja::ErrorKind::UndefinedError.into());
                }
                let result = filter(&guard, state, &value, &args.into_values())?;
                charge(
                    state,
                    [&value, &result].into_iter().filter_map(Value::as_str).map(str::len).sum(),
                )?;
                Ok(result)
            },
        );
    }
    environment.add_filter(mutable::THAW, thaw);
    environment.add_filter(mutable::SETTLE, mutable::settle);
    environment.add_test("list", |value: &Value| is_list(value));
    environment.add_test("sequence", |value: &Value| {
        matches!(value.kind(), ValueKind::Seq | ValueKind::Map | ValueKind::String)
            || is_list(value)
    });
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("match", |state: &State<'_, '_>, value: Value, args: Arguments| {
        regex::find(state, &value, &args.into_values(), true).map(|found| !found.is_none())
    });
    let guard = guard.clone();
    environment.set_unknown_method_callback(move |state, value, method, args| {
        python::method(&guard, state, value, method, args)
    });
}

/// The engine's sums and slices of lists are lazy.
fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable) && !value.is_tuple()
}

/// A serializer's output, which is meant to be read as syntax.
fn quoted(guard: &Guard, text: &str) -> Value {
    Value::from_safe_string(guard.shield_within_quotes(text))
}

/// Text that a macro printed has stand-ins in it, which a serializer would escape.
fn data(guard: &Guard, state: &State<'_, '_>, value: &Value) -> Result<Data, Error> {
    to_data(state, value).map(|data| if guard.is_shielding() { guard::restore(data) } else { data })
}

fn layout(sort_keys: &Value, indent: &Value) -> Result<Json, Error> {
    match indent.as_usize() {
        Some(width) if width > MAX_INDENT => Err(refuse("the indent is too wide")),
        indent => Ok(Json { sort_keys: sort_keys.is_true(), indent, ascii: false }),
    }
}

fn json(
    guard: &Guard,
    state: &mut State<'_, '_>,
    value: &Value,
    args: &[Value],
) -> Result<Value, Error> {
    let [sort_keys, indent] = bind(args, ["sort_keys", "indent"])?;
    Ok(quoted(guard, &layout(&or(sort_keys, true), &indent)?.text(&data(guard, state, value)?)))
}

fn tojson(
    guard: &Guard,
    state: &mut State<'_, '_>,
    value: &Value,
    args: &[Value],
) -> Result<Value, Error> {
    let [indent, sort_keys] = bind(args, ["indent", "sort_keys"])?;
    let text =
        Json { ascii: true, ..layout(&sort_keys, &indent)? }.text(&data(guard, state, value)?);
    let escape = |text: String, c| text.replace(c, &format!("\\u{:04x}", u32::from(c)));
    Ok(quoted(guard, &['<', '>', '&', '\''].into_iter().fold(text, escape)))
}

fn yaml(
    guard: &Guard,
    state: &mut State<'_, '_>,
    value: &Value,
    args: &[Value],
) -> Result<Value, Error> {
    let [flow_style] = bind(args, ["flow_style"])?;
    let write = if or(flow_style, true).is_true() { serialize::flow } else { serialize::block };
    Ok(quoted(guard, &write(&data(guard, state, value)?)))
}

fn yaml_encode(
    guard: &Guard,
    state: &mut State<'_, '_>,
    value: &Value,
    _: &[Value],
) -> Result<Value, Error> {
    match data(guard, state, value)? {
        Data::String(text) => Ok(quoted(guard, &serialize::double_quoted(&text))),
        Data::List(_) | Data::Map(_) => Err(refuse("`yaml_encode` takes no lists or dictionaries")),
        scalar => Ok(serialize::flow(&scalar).into()),
    }
}

/// Single quotes cannot keep a line break without starting a line, so such text gets double ones.
fn yaml_squote(
    guard: &Guard,
    _: &mut State<'_, '_>,
    value: &Value,
    _: &[Value],
) -> Result<Value, Error> {
    let text = value.to_string();
    if text.contains(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}')) {
        return Ok(quoted(guard, &serialize::double_quoted(&text)));
    }
    let pieces: Vec<_> = text.split('\'').map(|piece| guard.shield(piece)).collect();
    Ok(Value::from_safe_string(format!("'{}'", pieces.join("''"))))
}

fn load(
    guard: &Guard,
    state: &State<'_, '_>,
    value: &Value,
    parse: impl FnOnce(&str) -> Result<Data, Error>,
) -> Result<Value, Error> {
    guard.note_decoding();
    let text = value.to_string();
    // Parsing costs about an instruction for every few bytes.
    charge(state, text.len().saturating_mul(8))?;
    let data = parse(&text)?;
    thaw(state, &from_data(&if guard.is_shielding() { guard::restore(data) } else { data }))
}

fn load_text(_: &Guard, _: &mut State<'_, '_>, value: &Value, _: &[Value]) -> Result<Value, Error> {
    let is_authors = super::values::is_module(value);
    Ok(if is_authors { Value::from_safe_string(value.to_string()) } else { value.clone() })
}

fn format(
    guard: &Guard,
    state: &mut State<'_, '_>,
    value: &Value,
    args: &[Value],
) -> Result<Value, Error> {
    guard.note_formatting(text(value)?);
    let args = minijinja::value::Rest(args.iter().cloned().map(Into::into).collect());
    minijinja::filters::format(state, &text(value)?.into(), args)
}

fn to_bool(value: &Value) -> bool {
    match value.as_str() {
        Some(text) => ["yes", "1", "true"].contains(&text.to_lowercase().as_str()),
        None if value.is_number() => value.is_integer() && *value > Value::from(0),
        None => value.is_true(),
    }
}

/// Unlike Jinja's `min` and `max`, Salt's tell upper case from lower.
fn extreme(
    state: &State<'_, '_>,
    items: &Value,
    args: &[Value],
    pick: fn(ValueIter) -> Option<Value>,
) -> Result<Value, Error> {
    let [] = bind(args, [])?;
    charge(state, items.len().unwrap_or(0).saturating_mul(size_of::<Value>()))?;
    pick(items.try_iter()?).ok_or_else(|| refuse("the list is empty"))
}

/// As [`data`], for a filter that would encode the stand-ins.
fn true_text(guard: &Guard, value: &Value) -> Result<String, Error> {
    text(value)
        .map(|text| if guard.is_shielding() { guard::restore_text(text) } else { text.into() })
}

/// The indent is the author's, so only the text before it is disarmed.
fn indent(
    guard: &Guard,
    state: &mut State<'_, '_>,
    value: &Value,
    args: &[Value],
) -> Result<Value, Error> {
    if guard.is_shielding() && !value.is_safe() && value.kind() == ValueKind::String {
        return python::indent(state, &Value::from_safe_string(guard.shield(text(value)?)), args);
    }
    python::indent(state, value, args)
}

fn hash(guard: &Guard, kind: HashType, value: &Value) -> Result<Value, Error> {
    kind.of(true_text(guard, value)?.as_bytes()).map(Value::from).map_err(refuse)
}

/// Unlike Jinja's `unique`, Salt's tells upper case from lower.
fn distinct(state: &State<'_, '_>, items: impl Iterator<Item = Value>) -> Result<Value, Error> {
    let (mut seen, mut kept) = (HashSet::new(), Vec::new());
    for item in items {
        if seen.insert(to_data(state, &item)?.to_string()) {
            kept.push(item);
        }
    }
    thaw(state, &kept.into())
}

fn select(
    state: &State<'_, '_>,
    value: &Value,
    args: &[Value],
    shared: bool,
) -> Result<Value, Error> {
    let [other] = bind(args, ["lst2"])?;
    let spell = |item: &Value| to_data(state, item).map(|data| data.to_string());
    let others: HashSet<_> =
        other.try_iter()?.map(|item| spell(&item)).collect::<Result<_, _>>()?;
    let mut kept = Vec::new();
    for item in value.try_iter()? {
        if others.contains(&spell(&item)?) == shared {
            kept.push(item);
        }
    }
    distinct(state, kept.into_iter())
}
