//! Salt's filters for regular expressions.

use fancy_regex::{Captures, Regex, RegexBuilder};
use salt_proto::target::{self, TargetError};

use super::super::super::error::PillarErrorKind;
use super::super::error::{Error, Result, invalid, unsupported};
use super::super::guard::Taint;
use super::super::python::{Args, Optional, Value};
use super::super::runtime::{REGEX_COST, dialect, reserve};
use super::super::text::add_taint;
use super::table::Table;
use crate::services::release::SaltRelease;

/// As many as a target may take.
const MAX_BACKTRACKS: usize = 100_000;

pub(super) const FILTERS: Table = &[
    ("regex_search", |value, args| find(&value, args, false)),
    ("regex_match", |value, args| find(&value, args, true)),
    ("regex_replace", replace),
    ("regex_escape", |value, args| {
        let is_special = |c| matches!(c, '\t'..='\r') || "()[]{}?*+-|^$\\.&~# ".contains(c);
        let escape = |c| is_special(c).then_some('\\').into_iter().chain([c]);
        Ok(args.none().and(value.read())?.chars().flat_map(escape).collect::<String>().into())
    }),
];

/// A pattern of Python's in the syntax of `fancy-regex`, and the names of its groups.
fn translate(pattern: &Value, flags: [Option<Value>; 2]) -> Result<(String, Vec<Option<String>>)> {
    let mut written = String::new();
    for (flag, prefix) in flags.iter().zip(["(?i)", "(?m)"]) {
        written.push_str(if flag.flag(false)? { prefix } else { "" });
    }
    written.push_str(pattern.read()?);
    match target::Regex::translate(&written) {
        Ok((pattern, names)) => {
            Ok((pattern, names.into_iter().map(|it| it.map(Into::into)).collect()))
        }
        Err(TargetError::InvalidRegex(..)) => Err(invalid("the regular expression is invalid")),
        Err(_) => Err(unsupported("this regular expression")),
    }
}

fn compile(pattern: &str) -> Result<Regex> {
    reserve(REGEX_COST)?;
    let regex = RegexBuilder::new(pattern).backtrack_limit(MAX_BACKTRACKS).build();
    regex.map_err(|_| unsupported("this regular expression"))
}

fn search<'t>(regex: &Regex, text: &'t str, from: usize) -> Result<Option<Captures<'t, str>>> {
    let too_costly =
        |_| Error::new(PillarErrorKind::Limit, "a regular expression backtracks too much");
    regex.captures_from_pos(text, from).map_err(too_costly)
}

pub(super) fn find(value: &Value, args: Args, at_start: bool) -> Result<Value> {
    let ([pattern], flags) = args.bind(["rgx"], ["ignorecase", "multiline"])?;
    let regex = compile(&translate(&pattern, flags)?.0)?;
    let is_placed =
        |found: &Captures<'_, str>| !at_start || found.get(0).is_some_and(|all| all.start() == 0);
    let Some(found) = search(&regex, value.read()?, 0)?.filter(is_placed) else {
        return Ok(Value::None);
    };
    // Later releases give the whole match if the pattern has no group.
    let skipped = usize::from(found.len() > 1 || dialect().release == SaltRelease::V3006);
    let group = |group: Option<fancy_regex::Match<'_>>| {
        reserve(0).map(|()| group.map(|group| group.as_str()).into())
    };
    found.iter().skip(skipped).map(group).collect::<Result<_>>().map(Value::tuple)
}

enum Piece {
    Char(char),
    Group(usize),
}

fn replacement(text: &str, names: &[Option<String>]) -> Result<Vec<Piece>> {
    reserve(text.len() * size_of::<Piece>())?;
    let malformed = || invalid("the replacement has a bad escape or names no group");
    let (mut pieces, mut chars) = (Vec::new(), text.chars());
    while let Some(c) = chars.next() {
        if c != '\\' {
            pieces.push(Piece::Char(c));
            continue;
        }
        let rest = chars.as_str();
        let after_digits = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let (group, after) = match chars.next().ok_or_else(malformed)? {
            'g' => {
                rest.strip_prefix("g<").and_then(|it| it.split_once('>')).ok_or_else(malformed)?
            }
            '1'..='9' if rest.len() - after_digits.len() <= 2 => {
                (rest.strip_suffix(after_digits).unwrap_or(rest), after_digits)
            }
            '0'..='9' => return Err(unsupported("an octal escape in a replacement")),
            c => {
                let mut known = "abfnrtv\\".chars().zip("\x07\x08\x0c\n\r\t\x0b\\".chars());
                match known.find(|(name, _)| *name == c) {
                    Some((_, meant)) => pieces.push(Piece::Char(meant)),
                    None if c.is_ascii_alphabetic() => return Err(malformed()),
                    None => pieces.extend(['\\', c].map(Piece::Char)),
                }
                continue;
            }
        };
        let named = names.iter().position(|name| name.as_deref() == Some(group)).map(|at| at + 1);
        let number = named.or_else(|| group.parse().ok()).filter(|number| *number <= names.len());
        pieces.push(Piece::Group(number.ok_or_else(malformed)?));
        chars = after.chars();
    }
    Ok(pieces)
}

fn replace(value: Value, args: Args) -> Result<Value> {
    let ([pattern, new], flags) = args.bind(["rgx", "val"], ["ignorecase", "multiline"])?;
    if new.text()?.taint().has('\\') {
        add_taint(Taint::EVERYTHING);
    }
    let (pattern, names) = translate(&pattern, flags)?;
    let (pieces, text) = (replacement(new.read()?, &names)?, value.read()?);
    let (regex, mut advancing) = (compile(&pattern)?, None);
    let (mut replaced, mut end, mut was_empty) = (String::new(), 0, false);
    loop {
        // After an empty match, Python takes only one that ends further on.
        if was_empty && advancing.is_none() {
            advancing = Some(compile(&format!(r"(?:{pattern})(?!\G)"))?);
        }
        let regex = advancing.as_ref().filter(|_| was_empty).unwrap_or(&regex);
        let Some(found) = search(regex, text, end)? else { break };
        let Some(all) = found.get(0) else { break };
        reserve(pieces.len() * size_of::<Piece>() + size_of::<Value>())?;
        replaced.push_str(text.get(end..all.start()).unwrap_or_default());
        for piece in &pieces {
            match piece {
                Piece::Char(c) => replaced.push(*c),
                Piece::Group(number) => {
                    let group = found.get(*number).map_or("", |group| group.as_str());
                    reserve(group.len()).map(|()| replaced.push_str(group))?;
                }
            }
        }
        (end, was_empty) = (all.end(), all.range().is_empty());
    }
    Ok((replaced + text.get(end..).unwrap_or_default()).into())
}
