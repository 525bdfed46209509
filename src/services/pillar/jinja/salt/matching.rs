//! The module `match`, which judges the minion that asks for its pillar.

use std::rc::Rc;

use salt_proto::target::{Subject, TargetError};
use salt_proto::{Target, Value as Data};

use super::super::super::error::PillarErrorKind;
use super::super::super::top::is_malformed;
use super::super::error::{Error, Result, invalid, unsupported};
use super::super::python::{Args, Dict, Optional, Value};
use super::super::runtime::{REGEX_COST, reserve};
use super::minion::{Minion, Table};
use super::slsutil::with_merged;

/// The fuel for a target that cannot hold a regular expression.
const TARGET_COST: usize = 1 << 10;

pub(super) const FUNCTIONS: Table = &[
    ("match.glob", |minion, args| judge(minion, "glob", args)),
    ("match.list", |minion, args| judge(minion, "list_", args)),
    ("match.pcre", |minion, args| judge(minion, "pcre", args)),
    ("match.compound", |minion, args| judge(minion, "compound", args)),
    ("match.ipcidr", |minion, args| judge(minion, "ipcidr", args)),
    ("match.grain", |minion, args| judge(minion, "grain", args)),
    ("match.grain_pcre", |minion, args| judge(minion, "grain_pcre", args)),
    ("match.pillar", |minion, args| judge(minion, "pillar", args)),
    ("match.pillar_pcre", |minion, args| judge(minion, "pillar_pcre", args)),
    ("match.filter_by", |minion, args| {
        let ([choices], [kind, id, merge, merge_lists, default]) =
            args.bind(["lookup"], ["tgt_type", "minion_id", "merge", "merge_lists", "default"])?;
        let choices = choices.dict()?;
        match choose(minion, choices.entries()?, [kind, id, merge, merge_lists])? {
            Some(chosen) => Ok(chosen),
            None => Ok(choices.get(&default.unwrap_or_else(|| "default".into()))?.into()),
        }
    }),
    ("match.search_by", search_by),
    ("match.ifelse", if_else),
];

/// Runs the function that has this name in Salt's source.
fn judge(minion: &Minion, function: &str, args: Args) -> Result<Value> {
    let (target, id, delimiter) = match function {
        "glob" | "list_" | "pcre" | "compound" => {
            args.bind(["tgt"], ["minion_id"]).map(|([target], [id])| (target, id, None))?
        }
        "grain" | "grain_pcre" | "pillar" | "pillar_pcre" => args
            .bind(["tgt"], ["delimiter"])
            .map(|([target], [delimiter])| (target, None, delimiter))?,
        "ipcidr" => args.required(["tgt"]).map(|[target]| (target, None, None))?,
        _ => return Err(unsupported("this `tgt_type`")),
    };
    let word = |word: &Value| Ok(Data::from(word.read()?));
    let target = match &target {
        Value::Str(_) => word(&target)?,
        Value::Seq(words) => words.to_vec()?.iter().map(word).collect::<Result<_>>()?,
        _ => return Err(unsupported(format!("{} as a target", target.type_name()))),
    };
    let has_regex =
        function.ends_with("pcre") || target.as_str().is_none_or(|text| text.contains('@'));
    reserve(if has_regex { REGEX_COST } else { TARGET_COST })?;
    let id = id.given().map(Value::to_text).transpose()?.filter(|id| !id.is_empty());
    let id = id.as_ref().map_or(minion.facts.id.as_str(), |id| id.peek());
    let delimiter = delimiter.as_ref().map(Value::read).transpose()?;
    let is_one_word =
        target.as_str().is_some_and(|text| !text.contains(salt_proto::python::is_space));
    let target = Target::from_wire(&target, function.trim_end_matches('_'), delimiter);
    match target.and_then(|target| target.compile(&minion.settings.nodegroups)) {
        Ok(matcher) => match matcher.try_matches(&Subject::new(id).grains(&minion.facts.grains)) {
            Some(matches) => Ok(matches.into()),
            None => Err(Error::new(PillarErrorKind::Limit, "the target takes too much work")),
        },
        Err(TargetError::InvalidNetwork(..)) if function == "ipcidr" => Ok(Value::list(Vec::new())),
        // Salt leaves such a group out, and what remains may match.
        Err(TargetError::UnknownNodegroup(_) | TargetError::CircularNodegroup(_))
            if !is_one_word =>
        {
            Err(unsupported("a nodegroup that cannot be expanded, among other words,"))
        }
        Err(error) if is_malformed(&error) => Ok(false.into()),
        Err(_) => Err(unsupported("this target")),
    }
}

fn matches(
    minion: &Minion,
    target: Value,
    kind: &Option<Value>,
    id: &Option<Value>,
) -> Result<bool> {
    let id = if id.flag(false)? { id.clone() } else { None };
    let function = kind.as_ref().map_or(Ok("compound"), Value::read)?;
    judge(minion, function, Args::of([target].into_iter().chain(id)))?.is_true()
}

/// The value of the first target that matches.
fn choose(
    minion: &Minion,
    choices: Vec<(Value, Value)>,
    options: [Option<Value>; 4],
) -> Result<Option<Value>> {
    let [kind, id, merge, merge_lists] = options;
    for (target, choice) in choices {
        if matches(minion, target, &kind, &id)? {
            return with_merged(choice, merge, merge_lists.flag(false)?).map(Some);
        }
    }
    Ok(None)
}

fn search_by(minion: &Rc<Minion>, args: Args) -> Result<Value> {
    let ([lookup], [kind, id]) = args.bind(["lookup"], ["tgt_type", "minion_id"])?;
    let mut found = Vec::new();
    for (name, targets) in lookup.dict()?.entries()? {
        for target in targets.to_vec()? {
            found.extend(matches(minion, target, &kind, &id)?.then(|| name.clone()));
        }
    }
    Ok((!found.is_empty()).then(|| Value::list(found)).into())
}

fn if_else(minion: &Rc<Minion>, mut args: Args) -> Result<Value> {
    let values = std::mem::take(&mut args.positional);
    let options = args.optional(["tgt_type", "minion_id", "merge", "merge_lists"])?;
    let (pairs, [default]) = values.as_chunks() else {
        return Err(invalid("an odd number of arguments is needed"));
    };
    let choice = |[target, choice]: &[Value; 2]| match target {
        Value::Bool(false) => None,
        Value::Bool(true) => Some(("*".into(), choice.clone())),
        _ => Some((target.clone(), choice.clone())),
    };
    let choices = Dict::plain(pairs.iter().filter_map(choice))?.dict()?.entries()?;
    Ok(choose(minion, choices, options)?.unwrap_or_else(|| default.clone()))
}
