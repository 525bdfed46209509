//! The modules `grains` and `pillar`. While pillar is compiled, the pillar is empty.

use std::rc::Rc;

use salt_proto::target::Glob;

use super::super::error::{Result, invalid, unsupported};
use super::super::filters::traverse;
use super::super::python::{Args, Dict, Flavor, Optional, Value, sorted};
use super::super::runtime::{dialect, reserve};
use super::minion::{Minion, Table};
use super::slsutil::{update, with_merged};
use crate::services::release::SaltRelease;

pub(super) const FUNCTIONS: Table = &[
    ("grains.get", get),
    ("grains.fetch", get),
    ("grains.has_value", |minion, args| {
        let [key] = args.required(["key"])?;
        Ok(traverse(&minion.grains()?, &key, None)?.is_some().into())
    }),
    ("grains.equals", |minion, args| {
        let [key, value] = args.required(["key", "value"])?;
        let found = or_empty(traverse(&minion.grains()?, &key, None)?);
        Ok((found.to_text()?.peek() == value.to_text()?.peek()).into())
    }),
    ("grains.items", |minion, mut args| {
        refuse_options(&mut args, &["sanitize"])?;
        args.none().map_err(|_| unsupported("`sanitize`"))?;
        Dict::plain(minion.grains()?.dict()?.entries()?)
    }),
    ("grains.item", |minion, mut args| {
        refuse_options(&mut args, &["sanitize"])?;
        let default = or_empty(args.take("default"));
        items(&minion.grains()?, args, &default)
    }),
    ("grains.ls", |minion, args| {
        args.none()?;
        sorted(minion.grains()?.to_vec()?, false, |key| Ok(key.clone())).map(Value::list)
    }),
    ("grains.filter_by", |minion, args| {
        let ([choices], [key, merge, default, base]) =
            args.bind(["lookup_dict"], ["grain", "merge", "default", "base"])?;
        let found = traverse(&minion.grains()?, &key.unwrap_or_else(|| "os_family".into()), None)?;
        filter_by(&choices, found, [merge, default, base])
    }),
    ("pillar.get", pillar_get),
    ("pillar.fetch", pillar_get),
    ("pillar.item", |_, mut args| {
        refuse_options(&mut args, &["pillarenv", "saltenv"])?;
        let default = or_empty(args.take("default").given().cloned());
        items(&Dict::plain([])?, args, &default)
    }),
    ("pillar.raw", |_, args| {
        args.optional(["key"]).map(|_| Value::Dict(Dict::new(Flavor::ReadOnly)))
    }),
    ("pillar.keys", |_, _| Err(invalid("the pillar is empty while it is compiled"))),
    ("pillar.filter_by", |_, args| {
        let ([choices, _], options) =
            args.bind(["lookup_dict", "pillar"], ["merge", "default", "base"])?;
        filter_by(&choices, None, options)
    }),
];

fn get(minion: &Rc<Minion>, args: Args) -> Result<Value> {
    let ([key], [default, delimiter, ordered]) =
        args.bind(["key"], ["default", "delimiter", "ordered"])?;
    if !matches!(ordered, None | Some(Value::Bool(true))) {
        return Err(unsupported("`ordered`"));
    }
    Ok(or_empty(traverse(&minion.grains()?, &key, delimiter.as_ref())?.or(default)))
}

fn or_empty(value: Option<Value>) -> Value {
    value.unwrap_or_else(|| "".into())
}

/// Fails if one of these is on.
fn refuse_options(args: &mut Args, names: &[&str]) -> Result<()> {
    for name in names {
        if args.take(name).flag(false)? {
            return Err(unsupported(format!("`{name}`")));
        }
    }
    Ok(())
}

fn items(data: &Value, mut args: Args, default: &Value) -> Result<Value> {
    let delimiter = args.take("delimiter");
    let entry = |key: Value| {
        let found = traverse(data, &key, delimiter.given())?;
        Ok((key, found.unwrap_or_else(|| default.clone())))
    };
    Dict::plain(args.positional.into_iter().map(entry).collect::<Result<Vec<_>>>()?)
}

fn pillar_get(minion: &Rc<Minion>, args: Args) -> Result<Value> {
    let ([key], [default, merge, _, delimiter, pillarenv, saltenv, _]) = args.bind(
        ["key"],
        ["default", "merge", "merge_nested_lists", "delimiter", "pillarenv", "saltenv", "unmask"],
    )?;
    if pillarenv.given().or(saltenv.given()).is_some() {
        return Err(unsupported("the pillar of another environment"));
    }
    match traverse(&Dict::plain([])?, &key, delimiter.as_ref())?.or(default) {
        Some(default) if merge.flag(false)? => default.usable()?.deep_copy(),
        Some(default) => default.usable().cloned(),
        None if minion.settings.raise_on_missing => Err(invalid("the key is not in the pillar")),
        None => Ok("".into()),
    }
}

fn filter_by(choices: &Value, found: Option<Value>, options: [Option<Value>; 3]) -> Result<Value> {
    let (choices, [merge, default, base]) = (choices.dict()?, options);
    let candidates = match found {
        Some(list) if list.as_list().is_some() => list.to_vec()?,
        one => Vec::from_iter(one),
    };
    let mut chosen = Value::None;
    for candidate in candidates {
        if chosen.is_none() {
            chosen = first_fit(choices, candidate.to_text()?.peek())?;
        }
    }
    if chosen.is_none() {
        chosen = choices.get(&default.unwrap_or_else(|| "default".into()))?.into();
    }
    let base = if base.flag(false)? { choices.get(&base.unwrap_or_default())? } else { None };
    match base {
        Some(base) if chosen.is_none() => chosen = base,
        Some(base @ Value::Dict(_)) => chosen = update(base.deep_copy()?, &chosen, false)?,
        _ => {}
    }
    with_merged(chosen, merge, false)
}

fn first_fit(choices: &Dict, candidate: &str) -> Result<Value> {
    for (pattern, choice) in choices.entries()? {
        let pattern = pattern.to_text()?;
        reserve(pattern.peek().len().saturating_mul(size_of::<Value>()) + candidate.len())?;
        // Before 3008, a key with brackets also matches itself.
        let is_itself = dialect().release != SaltRelease::V3008 && pattern.peek() == candidate;
        if is_itself || Glob::new(pattern.peek()).matches(candidate) {
            return Ok(choice);
        }
    }
    Ok(Value::None)
}
