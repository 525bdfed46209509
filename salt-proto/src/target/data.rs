//! Grain and pillar expressions.
//!
//! Nothing marks where the path ends and the pattern begins, so Salt tries every delimiter. Each
//! pattern that it can arrive at is a tail of the expression, and all are compiled up front.

use super::limits::{MAX_DELIMITERS, SizeBudget, StepBudget, Undecided, Verdict, any};
use super::path::{entry, member};
use super::regex::Anchor;
use super::{DEFAULT_DELIMITER, Glob, Regex, TargetError, python};
use crate::{Excerpt, Map, Value};

#[derive(Clone, Copy)]
pub(super) enum Style {
    Glob,
    Regex,
    Exact,
}

#[derive(Clone, Debug)]
pub(super) struct DataPattern {
    expression: String,
    delimiter: String,
    /// By the length of the tail that each was made from.
    tails: Vec<(usize, Pattern)>,
}

#[derive(Clone, Debug)]
enum Pattern {
    Glob(Glob),
    Regex(Box<Regex>),
    Exact(String),
    /// Matches nothing, but another tail may be valid: `os:(?:a|b)` also has the tail `a|b)`.
    Invalid(TargetError),
}

impl DataPattern {
    pub(super) fn new(
        expression: &str,
        delimiter: &str,
        style: Style,
        budget: &mut SizeBudget,
    ) -> Result<Self, TargetError> {
        if delimiter.is_empty() {
            return Err(TargetError::EmptyDelimiter);
        }
        let whole = expression.starts_with('*').then_some(expression);
        let mut tails: Vec<(usize, Pattern)> = Vec::new();
        // Inside a map, Salt goes back to the default delimiter.
        let splits = splits(expression, delimiter).chain(splits(expression, DEFAULT_DELIMITER));
        for tail in splits.map(|(_, tail)| tail).chain(whole) {
            if tails.iter().any(|(length, _)| *length == tail.len()) {
                continue;
            }
            if tails.len() == MAX_DELIMITERS {
                return Err(TargetError::TooComplex("it has too many delimiters"));
            }
            budget.take(tail.len() + 1)?;
            let lowercase = tail.to_lowercase();
            let pattern = match style {
                Style::Glob => Pattern::Glob(Glob::new(&lowercase)),
                Style::Exact => Pattern::Exact(lowercase),
                Style::Regex => match Regex::new(&lowercase, Anchor::Start, budget) {
                    Ok(regex) => Pattern::Regex(Box::new(regex)),
                    Err(error @ TargetError::InvalidRegex(..)) => Pattern::Invalid(error),
                    Err(error) => return Err(error),
                },
            };
            tails.push((tail.len(), pattern));
        }
        Ok(Self { expression: expression.to_owned(), delimiter: delimiter.to_owned(), tails })
    }

    /// Fails if no valid pattern is left. In a compound target, such an operand is just false.
    pub(super) fn check(&self) -> Result<(), TargetError> {
        if !self.expression.contains(&self.delimiter) {
            return Err(TargetError::MissingDelimiter(Excerpt::of(&self.expression)));
        }
        let all_invalid = self.tails.iter().all(|(_, tail)| matches!(tail, Pattern::Invalid(_)));
        // A lone `*` is no regular expression, but matches any map all the same.
        let any_map = splits(&self.expression, &self.delimiter).any(|(_, tail)| tail == "*");
        match self.tails.first() {
            Some((_, Pattern::Invalid(error))) if all_invalid && !any_map => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// The first step of every path that it tries, or `*` if one of them is that.
    pub(super) fn first_step(&self) -> &str {
        if splits(&self.expression, &self.delimiter).any(|(path, _)| path == "*") {
            return "*";
        }
        self.expression.split(&self.delimiter).next().unwrap_or_default()
    }

    pub(super) fn test(&self, data: &Map, budget: &mut StepBudget) -> Verdict {
        Search { tails: &self.tails, budget }.paths(data, &self.expression, &self.delimiter)
    }
}

/// Each way to cut the text in two at a delimiter.
fn splits<'a>(text: &'a str, delimiter: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    text.match_indices(delimiter)
        .filter_map(|(at, found)| Some((text.get(..at)?, text.get(at + found.len()..)?)))
}

struct Search<'a> {
    tails: &'a [(usize, Pattern)],
    budget: &'a mut StepBudget,
}

impl Search<'_> {
    /// Tries each split of the expression into a path and a pattern.
    fn paths(&mut self, data: &Map, expression: &str, delimiter: &str) -> Verdict {
        self.budget.spend(expression.len())?;
        any(splits(expression, delimiter), |(path, tail)| {
            if path == "*" {
                return Ok(!data.is_empty() && self.map(data, expression)?);
            }
            match self.follow(data, path, delimiter)? {
                None => Ok(false),
                Some(Value::Map(map)) => Ok(!map.is_empty() && self.map(map, tail)?),
                Some(Value::List(members)) => any(members, |member| match member {
                    Value::Map(map) if self.map(map, tail)? => Ok(true),
                    _ => self.value(member, tail),
                }),
                Some(scalar) => self.value(scalar, tail),
            }
        })
    }

    /// A map matches by a key or a path, and after `*:` by anything that it holds.
    fn map(&mut self, map: &Map, tail: &str) -> Verdict {
        self.budget.spend(map.len() + 1)?;
        let (anywhere, tail) = tail.strip_prefix("*:").map_or((false, tail), |rest| (true, rest));
        if tail == "*"
            || map.get(tail).is_some()
            || any(map.iter(), |(key, _)| self.value(key, tail))?
            || self.paths(map, tail, DEFAULT_DELIMITER)?
        {
            return Ok(true);
        }
        Ok(anywhere
            && any(map.iter(), |(_, value)| match value {
                Value::Map(inner) => self.map(inner, tail),
                Value::List(items) => any(items, |item| self.value(item, tail)),
                scalar => self.value(scalar, tail),
            })?)
    }

    fn value(&mut self, value: &Value, tail: &str) -> Verdict {
        let text = python::lower(python::str(value));
        self.budget.spend(text.len() + self.tails.len())?;
        let (_, pattern) =
            self.tails.iter().find(|(length, _)| *length == tail.len()).ok_or(Undecided)?;
        match pattern {
            Pattern::Glob(glob) => glob.test(&text, self.budget),
            Pattern::Regex(regex) => regex.test(&text, self.budget),
            Pattern::Exact(exact) => Ok(*exact == text),
            Pattern::Invalid(_) => Ok(false),
        }
    }

    fn follow<'v>(
        &mut self,
        data: &'v Map,
        path: &str,
        delimiter: &str,
    ) -> Result<Option<&'v Value>, Undecided> {
        self.budget.spend(data.len() + path.len())?;
        let mut steps = path.split(delimiter);
        let mut found = steps.next().and_then(|step| entry(data, step));
        for step in steps {
            found = match found {
                Some(Value::Map(map)) => {
                    self.budget.spend(map.len())?;
                    entry(map, step)
                }
                Some(Value::List(items)) => {
                    let size = |item: &Value| 1 + item.as_map().map_or(0, Map::len);
                    self.budget.spend(items.iter().map(size).sum())?;
                    member(items, step)
                }
                _ => return Ok(None),
            };
        }
        Ok(found)
    }
}
