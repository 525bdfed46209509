//! The functions that every template has.

use std::cell::Cell;
use std::rc::Rc;

use super::super::error::{Result, invalid, lacking};
use super::super::python::{Args, Dict, Flavor, Function, Object, SeqKind, Value};
use super::super::runtime::{allocate, reserve};
use super::variables::{Namespace, Variables};

/// The most that Jinja's sandbox allows.
const MAX_RANGE: i128 = 100_000;

pub(super) fn builtin(name: &str) -> Result<Option<Value>> {
    Ok(Some(match name {
        "range" => Function::value("range", range),
        "dict" => Function::value("dict", |args| dict(Flavor::Plain, args).map(Value::Dict)),
        "odict" => Function::value("odict", |args| dict(Flavor::Ordered, args).map(Value::Dict)),
        "namespace" => Function::value("namespace", namespace),
        "cycler" => Function::value("cycler", cycler),
        "joiner" => Function::value("joiner", joiner),
        "raise" => Function::value("raise", |args| {
            let [message] = args.required(["msg"])?;
            Err(invalid("the template raised an error").with_detail(message.to_text()?.peek()))
        }),
        "self" | "lipsum" | "show_full_context" | "renderers" | "_pillar_rend" => {
            return Err(lacking(format!("`{name}`")));
        }
        _ => return Ok(None),
    }))
}

fn range(args: Args) -> Result<Value> {
    let ([first], [second, stride]) = args.bind([""], ["", ""])?;
    let number = |value: Value| value.index().map(i128::from);
    let (start, stop) = match second {
        Some(stop) => (number(first)?, number(stop)?),
        None => (0, number(first)?),
    };
    let stride = stride.map_or(Ok(1), number)?;
    let length = (stop - start + stride - stride.signum()).checked_div(stride);
    let length = length.ok_or_else(|| invalid("the step is zero"))?.max(0);
    if length > MAX_RANGE {
        return Err(invalid(format!("Jinja allows {MAX_RANGE} items at most")));
    }
    reserve(length as usize)?;
    Ok(Value::seq(SeqKind::Range, (0..length).map(|at| Value::Int(start + at * stride)).collect()))
}

fn dict(flavor: Flavor, args: Args) -> Result<Rc<Dict>> {
    let dict = Dict::new(flavor);
    dict.update(args).map(|()| dict)
}

fn namespace(args: Args) -> Result<Value> {
    let attributes = allocate(Variables::default());
    for (name, value) in dict(Flavor::Plain, args)?.entries()? {
        reserve(0)?;
        if let Value::Str(name) = name {
            attributes.set(&name.shared(), value);
        }
    }
    Ok(Value::object(Namespace(attributes)))
}

#[derive(Clone)]
struct Cycler {
    items: Value,
    position: Rc<Cell<usize>>,
}

fn cycler(args: Args) -> Result<Value> {
    if args.positional.is_empty() || !args.named.is_empty() {
        return Err(invalid("items are needed"));
    }
    Ok(Value::object(Cycler { items: Value::tuple(args.positional), position: Rc::default() }))
}

impl Object for Cycler {
    fn type_name(&self) -> &'static str {
        "a cycler"
    }

    fn attribute(&self, name: &str) -> Result<Option<Value>> {
        let Self { items, position } = self.clone();
        Ok(Some(match name {
            "current" => items.item(&position.get().into())?,
            "items" => items,
            "pos" => position.get().into(),
            "next" => Function::value("next", move |args| {
                args.none()?;
                items.item(&position.replace((position.get() + 1) % items.len()?).into())
            }),
            "reset" => Function::value("reset", move |args| {
                args.none().map(|()| position.set(0)).map(|()| Value::None)
            }),
            _ => return Ok(None),
        }))
    }
}

fn joiner(args: Args) -> Result<Value> {
    let [separator] = args.optional(["sep"])?;
    // The separator goes into a tuple, because the runtime can break reference cycles only in
    // containers.
    let texts = Value::tuple(vec!["".into(), separator.unwrap_or_else(|| ", ".into())]);
    let is_used = Cell::new(false);
    Ok(Function::value("joiner", move |args| {
        args.none().and_then(|()| texts.item(&is_used.replace(true).into()))
    }))
}
