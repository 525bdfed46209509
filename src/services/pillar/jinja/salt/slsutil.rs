//! The modules `slsutil` and `defaults`: merging and serializing dictionaries, and a banner.

use std::rc::Rc;

use salt_proto::Excerpt;

use super::super::error::{Result, invalid, unsupported};
use super::super::filters::{self, wrap};
use super::super::python::{Args, Dict, Optional, Value, repeat, string_method};
use super::super::runtime::step;
use super::super::text::Text;
use super::minion::{Minion, Table};

const BANNER_TITLE: &str = "THIS FILE IS MANAGED BY SALT - DO NOT EDIT";
const BANNER_TEXT: &str = "The contents of this file are managed by Salt. Any changes to this file \
    may be overwritten automatically and without warning.";

pub(super) const FUNCTIONS: Table = &[
    ("slsutil.update", |_, args| {
        let ([base, over], [recursive, merge_lists]) =
            args.bind(["dest", "upd"], ["recursive_update", "merge_lists"])?;
        match recursive.flag(true)? {
            true => update(base, &over, merge_lists.flag(false)?),
            false => {
                base.dict()?.update(Args::of([Value::Dict(Rc::clone(over.dict()?))])).map(|()| base)
            }
        }
    }),
    ("slsutil.merge", |_, args| {
        let ([base, over], options) =
            args.bind(["obj_a", "obj_b"], ["strategy", "renderer", "merge_lists"])?;
        merge(&base, &over, &options)
    }),
    ("slsutil.merge_all", |_, args| {
        let ([all], options) = args.bind(["lst"], ["strategy", "renderer", "merge_lists"])?;
        all.iter()?.try_fold(Dict::plain([])?, |base, over| merge(&base, &over?, &options))
    }),
    ("slsutil.boolstr", |_, args| {
        let ([value], [yes, no]) = args.bind(["value"], ["true", "false"])?;
        let is_true = value.is_true()?;
        Ok((if is_true { yes } else { no }).unwrap_or_else(|| is_true.to_string().into()))
    }),
    ("slsutil.banner", banner),
    ("slsutil.serialize", serialize),
    ("slsutil.deserialize", |_, args| {
        let [format, text] = args.required(["serializer", "stream_or_string"])?;
        match format.read()? {
            "json" => filters::apply("load_json", text.text()?.clone().into(), Args::default()),
            other => Err(unsupported(format!("the serializer {}", Excerpt::of(other)))),
        }
    }),
    ("defaults.deepcopy", |_, args| {
        args.required(["source"]).and_then(|[value]| value.deep_copy())
    }),
    ("defaults.merge", |_, args| {
        let ([base, over], [merge_lists, in_place, converts]) =
            args.bind(["dest", "src"], ["merge_lists", "in_place", "convert_none"])?;
        let base =
            if in_place.flag(true)? { base } else { or_empty(base, &converts)?.deep_copy()? };
        update(base, &or_empty(over, &converts)?, merge_lists.flag(false)?)
    }),
    ("defaults.update", |_, args| {
        let ([nodes, defaults], [merge_lists, in_place, converts]) =
            args.bind(["dest", "defaults"], ["merge_lists", "in_place", "convert_none"])?;
        let nodes =
            if in_place.flag(true)? { nodes } else { or_empty(nodes, &converts)?.deep_copy()? };
        for (name, own) in nodes.dict()?.entries()? {
            let base = or_empty(defaults.clone(), &converts)?.deep_copy()?;
            nodes
                .dict()?
                .insert(name, update(base, &or_empty(own, &converts)?, merge_lists.flag(true)?)?)?;
        }
        Ok(nodes)
    }),
];

fn or_empty(value: Value, converts_none: &Option<Value>) -> Result<Value> {
    if value.is_none() && converts_none.flag(true)? { Dict::plain([]) } else { Ok(value) }
}

/// Merges `over` into `base` at every level, and gives `base`.
pub(super) fn update(base: Value, over: &Value, merge_lists: bool) -> Result<Value> {
    step()?;
    let dict = base.dict()?;
    for (key, later) in over.dict()?.entries()? {
        let merged = match (dict.get(&key)?, &later) {
            (Some(earlier @ Value::Dict(_)), Value::Dict(_)) => {
                update(earlier, &later, merge_lists)?
            }
            (Some(earlier), _)
                if merge_lists && earlier.as_list().and(later.as_list()).is_some() =>
            {
                let mut items = earlier.deep_copy()?.to_vec()?;
                for item in later.to_vec()? {
                    items.extend((!earlier.contains(&item)?).then_some(item));
                }
                Value::list(items)
            }
            _ => later,
        };
        dict.insert(key, merged)?;
    }
    Ok(base)
}

/// Applies the `merge` argument of a `filter_by` function to the value that it chose.
pub(super) fn with_merged(chosen: Value, merge: Option<Value>, merge_lists: bool) -> Result<Value> {
    match merge {
        Some(merge) if merge.is_true()? && chosen.is_none() => {
            merge.dict().cloned().map(Value::Dict)
        }
        Some(merge) if merge.is_true()? => update(chosen, &merge.deep_copy()?, merge_lists),
        _ => Ok(chosen),
    }
}

fn merge(base: &Value, over: &Value, options: &[Option<Value>; 3]) -> Result<Value> {
    let [strategy, renderer, merge_lists] = options;
    let is_yamlex = renderer.as_ref().map_or(Ok(""), Value::read)?.contains("yamlex");
    let mut merge_lists = merge_lists.flag(false)?;
    match strategy.as_ref().map_or("smart", |strategy| strategy.read().unwrap_or("none")) {
        "smart" if !is_yamlex => {}
        "smart" | "aggregate" => return Err(unsupported("the strategy `aggregate`")),
        "recurse" => {}
        "list" => {
            let pair = |(key, earlier): (Value, Value)| {
                let both =
                    over.dict()?.get(&key)?.map(|later| Value::list(vec![earlier.clone(), later]));
                Ok((key, both.unwrap_or(earlier)))
            };
            return Dict::plain(
                base.dict()?.entries()?.into_iter().map(pair).collect::<Result<Vec<_>>>()?,
            );
        }
        // As in Salt, this changes `base` itself.
        "overwrite" => {
            for (key, later) in over.dict()?.entries()? {
                if base.contains(&key)? {
                    base.dict()?.insert(key, later)?;
                }
            }
        }
        _ => merge_lists = false,
    }
    update(base.deep_copy()?, over, merge_lists)
}

fn serialize(_: &Rc<Minion>, mut args: Args) -> Result<Value> {
    let (sort_keys, indent) = (args.take("sort_keys"), args.take("indent"));
    let flow_style = args.take("default_flow_style");
    let [format, value] =
        args.required(["serializer", "obj"]).map_err(|_| unsupported("this option"))?;
    let text = match (format.read()?, &flow_style) {
        ("json", None) => {
            filters::apply("json", value, Args::of([sort_keys.flag(false)?.into(), indent.into()]))?
        }
        ("yaml", _) if sort_keys.is_none() && indent.is_none() => {
            let text = filters::apply("yaml", value.plain_copy()?, Args::of([flow_style.into()]))?;
            // Unlike the filter, this serializer sorts every dictionary and escapes such text.
            if !text.text()?.peek().is_ascii() {
                return Err(unsupported("non-ASCII text"));
            }
            text
        }
        (other, _) => {
            return Err(unsupported(format!(
                "the serializer {} with these options",
                Excerpt::of(other)
            )));
        }
    };
    Ok(text.text()?.clone().markup(false).into())
}

fn banner(_: &Rc<Minion>, args: Args) -> Result<Value> {
    let [width, comment, border, start, end, title, text, newline] = args.optional([
        "width",
        "commentchar",
        "borderchar",
        "blockstart",
        "blockend",
        "title",
        "text",
        "newline",
    ])?;
    let width = width.map_or(Ok(72), |width| width.size())?;
    let [comment, border] = [&comment, &border].map(|it| it.as_ref().map_or(Ok("#"), Value::read));
    let (comment, border) = (comment?, border?.chars().take(1).collect::<String>());
    let (left, right) = (comment.trim_end(), comment.trim());
    let inner = width.saturating_sub(left.chars().count() + right.chars().count());
    let text_width = inner
        .checked_sub(2)
        .filter(|text_width| *text_width > 0)
        .ok_or_else(|| invalid("the width is too small"))?;
    let rule = [comment, &repeat(&border, inner)?, right].concat();
    let spacer =
        [comment, &repeat(" ", width.saturating_sub(2 * comment.chars().count()))?, comment]
            .concat();
    let paragraph = |text: &str, method| {
        if text.contains(|c: char| c.is_control() && c != '\n') {
            return Err(unsupported("text with tabs"));
        }
        let line = |line: String| {
            let padded = string_method(&Text::new(&line), method, Args::of([text_width.into()]))?;
            Ok(format!("{left} {} {right}", padded.read()?))
        };
        wrap(&text.replace('\n', " "), text_width, true, text != BANNER_TITLE)?
            .into_iter()
            .map(line)
            .collect::<Result<Vec<_>>>()
    };
    let [start, end] =
        [&start, &end].map(|it| it.given().map(|it| it.read().map(String::from)).transpose());
    let mut lines = Vec::from_iter(start?);
    lines.extend([rule.clone(), spacer.clone()]);
    lines.extend(paragraph(title.given().map_or(Ok(BANNER_TITLE), Value::read)?, "center")?);
    lines.push(spacer);
    lines.extend(paragraph(text.given().map_or(Ok(BANNER_TEXT), Value::read)?, "ljust")?);
    lines.extend([rule].into_iter().chain(end?).chain(newline.flag(false)?.then(String::new)));
    Ok(lines.join("\n").into())
}
