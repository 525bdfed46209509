//! Salt's filters that write YAML.

mod emitter;
mod scalar;

use super::super::error::{Result, unsupported};
use super::super::guard::Quoting;
use super::super::python::{Args, Dict, Value};
use super::super::text::{Builder, Text};
use super::table::Table;
use emitter::Emitter;
pub(crate) use scalar::double_quoted;

pub(super) const FILTERS: Table = &[
    ("yaml", |value, args| dump(&value, args, true)),
    ("dict_to_sls_yaml_params", |value, args| {
        let entries = value.dict()?.entries()?.into_iter().map(|entry| Dict::plain([entry]));
        dump(&Value::list(entries.collect::<Result<_>>()?), args, false)
    }),
    ("yaml_dquote", |value, args| args.none().and_then(|()| in_double_quotes(&value.to_text()?))),
    ("yaml_squote", |value, args| {
        let text = args.none().and(value.to_text())?;
        spelled(&text, &scalar::single_quoted(text.peek()), Quoting::Doubled)
    }),
    ("yaml_encode", |value, args| match args.none().map(|()| &value)? {
        Value::Str(text) if !text.is_markup => in_double_quotes(text),
        _ => scalar::other_than_string(&value)
            .map(Value::from)
            .ok_or_else(|| value.is_not("a scalar")),
    }),
];

fn dump(value: &Value, args: Args, default_flow: bool) -> Result<Value> {
    let flow = match args.optional(["flow_style"])? {
        [None] => Some(default_flow),
        [Some(Value::Bool(flow))] => Some(flow),
        [Some(Value::None)] => None,
        _ => return Err(unsupported("a `flow_style` that is not a boolean")),
    };
    Ok(Emitter::document(value, flow)?.markup(true).into())
}

fn in_double_quotes(text: &Text) -> Result<Value> {
    spelled(text, &scalar::double_quoted_ascii(text.peek()), Quoting::Escaped)
}

fn spelled(text: &Text, spelling: &str, quoting: Quoting) -> Result<Value> {
    let mut out = Builder::default();
    out.spelled(text, spelling, quoting).map(|()| out.finish().into())
}
