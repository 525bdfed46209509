//! Salt's `regex_*` filters.

use fancy_regex::{Captures, Regex, RegexBuilder};
use minijinja::value::Tuple;
use minijinja::{Error, State, Value};

use salt_proto::target;

use super::refuse;
use super::values::{bind, charge, text};

/// As many as a target may take.
const MAX_BACKTRACKS: usize = 100_000;
/// What compiling or running a pattern is charged besides its text, in bytes' worth of fuel.
const REGEX_COST: usize = 64 << 10;

/// The expression, and the names of its groups.
fn regex(
    state: &State<'_, '_>,
    [pattern, ignorecase, multiline]: [&Value; 3],
) -> Result<(Regex, Vec<Option<String>>), Error> {
    charge(state, REGEX_COST)?;
    let flags = [(ignorecase, "(?i)"), (multiline, "(?m)")]
        .map(|(on, flag)| if on.is_true() { flag } else { "" });
    let (pattern, invalid) =
        (flags.concat() + text(pattern)?, || refuse("invalid regular expression"));
    let (pattern, names) = target::Regex::translate(&pattern).map_err(|_| invalid())?;
    let regex = RegexBuilder::new(&pattern).backtrack_limit(MAX_BACKTRACKS).build();
    Ok((
        regex.map_err(|_| invalid())?,
        names.into_iter().map(|name| name.map(Into::into)).collect(),
    ))
}

fn too_costly(_: fancy_regex::Error) -> Error {
    refuse("a regular expression backtracks too much")
}

pub(super) fn find(
    state: &State<'_, '_>,
    value: &Value,
    args: &[Value],
    at_start: bool,
) -> Result<Value, Error> {
    let [pattern, ignorecase, multiline] = bind(args, ["rgx", "ignorecase", "multiline"])?;
    let found = regex(state, [&pattern, &ignorecase, &multiline])?
        .0
        .captures(text(value)?)
        .map_err(too_costly)?;
    let starts_right =
        |found: &Captures<'_, str>| !at_start || found.get(0).is_some_and(|all| all.start() == 0);
    let groups = found.filter(starts_right).map(|found| {
        let groups = found.iter().skip(usize::from(found.len() > 1));
        Tuple::new(groups.map(|group| group.map(|group| group.as_str()).into()).collect())
    });
    Ok(groups.map(Value::from).into())
}

pub(super) fn replace(
    state: &State<'_, '_>,
    value: &Value,
    args: &[Value],
) -> Result<Value, Error> {
    let [pattern, replacement, ignorecase, multiline] =
        bind(args, ["rgx", "val", "ignorecase", "multiline"])?;
    let ((regex, names), replacement) =
        (regex(state, [&pattern, &ignorecase, &multiline])?, text(&replacement)?);
    // The expander knows Python's references to groups, but not its other escapes.
    let escapes = replacement.replace("\\\\", "");
    if escapes
        .split('\\')
        .skip(1)
        .any(|rest| !rest.starts_with(|c: char| c == 'g' || c.is_ascii_digit()))
    {
        return Err(refuse("a replacement may hold no escapes but references to groups"));
    }
    let by_number = |piece: &str| {
        let named = (1..).zip(&names).filter_map(|(number, name)| Some((number, name.as_ref()?)));
        named.fold(piece.to_owned(), |piece, (number, name): (usize, _)| {
            piece.replace(&format!("\\g<{name}>"), &format!("\\g<{number}>"))
        })
    };
    let replacement = &replacement.split("\\\\").map(by_number).collect::<Vec<_>>().join("\\\\");
    let (subject, mut result, mut end) = (text(value)?, String::new(), 0);
    for found in regex.captures_iter(subject) {
        let found = found.map_err(too_costly)?;
        let Some(all) = found.get(0) else { continue };
        charge(state, replacement.len().saturating_mul(1 + all.range().len()))?;
        result.push_str(subject.get(end..all.start()).unwrap_or_default());
        fancy_regex::Expander::python().append_expansion(&mut result, replacement, &found);
        end = all.end();
    }
    Ok((result + subject.get(end..).unwrap_or_default()).into())
}
