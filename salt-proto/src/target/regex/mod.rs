mod escape;
mod parser;
mod translate;

use std::sync::OnceLock;

use fancy_regex::RegexBuilder;

use self::translate::{Translation, translate};
use super::TargetError;
use super::limits::{SizeBudget, StepBudget, Undecided, Verdict};
use crate::Excerpt;

/// Nearly every match ends within this many backtracks. The engine does not say how many it used,
/// so running it under two limits is how a costly match gets charged more than a cheap one.
const USUAL_BACKTRACKS: usize = 500;

/// Enough for a pattern that is quadratic in the longest id.
const MAX_BACKTRACKS: usize = 100_000;

/// Scanning is much faster than backtracking, and seldom goes to the end of the text.
const BYTES_PER_STEP: usize = 32;

/// What the smallest expression takes of a target's size budget, for the engine's tables and caches.
const BASE_SIZE: usize = 500;

/// A backstop for each automaton, should our estimate of its size be too low.
const MAX_AUTOMATON_BYTES: usize = 32 << 20;

/// A regular expression in Python's syntax, with limits on its size and on backtracking.
///
/// ```
/// # use salt_proto::target::Regex;
/// assert!(Regex::prefix(r"web\d")?.matches("web10"));
/// assert!(!Regex::whole(r"web\d")?.matches("web10"));
/// # Ok::<(), salt_proto::target::TargetError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Regex {
    size: usize,
    usual: fancy_regex::Regex,
    extended: OnceLock<Option<fancy_regex::Regex>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Anchor {
    Start,
    Both,
}

impl Regex {
    /// One that must match at the start of the text, like `re.match`.
    pub fn prefix(pattern: &str) -> Result<Self, TargetError> {
        Self::new(pattern, Anchor::Start, &mut SizeBudget::new())
    }

    /// One that must match all of the text, like `re.fullmatch`.
    pub fn whole(pattern: &str) -> Result<Self, TargetError> {
        Self::new(pattern, Anchor::Both, &mut SizeBudget::new())
    }

    /// Whether the text matches. Running into a limit counts as no, which suits rules that allow.
    pub fn matches(&self, text: &str) -> bool {
        self.try_matches(text) == Some(true)
    }

    /// As [`matches`](Self::matches), on a value as Python prints it.
    pub fn matches_value(&self, value: &crate::Value) -> bool {
        self.matches(&super::python::str(value))
    }

    /// Whether the text matches, or `None` at a limit. Rules that deny should take that as yes.
    pub fn try_matches(&self, text: &str) -> Option<bool> {
        self.test(text, &mut StepBudget::new()).ok()
    }

    /// Rewrites a Python pattern in the syntax of the `fancy-regex` crate, for callers that need
    /// more than a yes or no. Groups in the result have only numbers, so this also returns the name,
    /// if any, of each group from the first on.
    pub fn translate(pattern: &str) -> Result<(String, Vec<Option<&str>>), TargetError> {
        let mut budget = SizeBudget::new();
        budget.take(pattern.len())?;
        let Translation { text, size, group_names } = translate(pattern)?;
        budget.take(size).map(|()| (text, group_names))
    }

    pub(super) fn new(
        pattern: &str,
        anchor: Anchor,
        budget: &mut SizeBudget,
    ) -> Result<Self, TargetError> {
        budget.take(pattern.len())?;
        let Translation { text: body, size, .. } = translate(pattern)?;
        budget.take(size.saturating_add(BASE_SIZE))?;
        let end = if anchor == Anchor::Both { r"\z" } else { "" };
        let usual = build(&format!(r"\A(?:{body}){end}"), USUAL_BACKTRACKS).map_err(|error| {
            TargetError::Unsupported(Excerpt::of(pattern), Excerpt::of(error).unquoted())
        })?;
        Ok(Self { size, usual, extended: OnceLock::new() })
    }

    pub(super) fn test(&self, text: &str, budget: &mut StepBudget) -> Verdict {
        // A huge automaton can keep many states alive, and each backtrack can rescan the text.
        budget.spend(text.len().saturating_mul(1 + self.size / BYTES_PER_STEP.pow(2)))?;
        let rescan = 1 + text.len() / BYTES_PER_STEP;
        budget.spend(rescan.saturating_mul(USUAL_BACKTRACKS))?;
        self.usual.is_match(text).or_else(|_| {
            budget.spend(rescan.saturating_mul(MAX_BACKTRACKS))?;
            let extended =
                self.extended.get_or_init(|| build(self.usual.as_str(), MAX_BACKTRACKS).ok());
            extended.as_ref().and_then(|regex| regex.is_match(text).ok()).ok_or(Undecided)
        })
    }
}

fn build(pattern: &str, backtracks: usize) -> Result<fancy_regex::Regex, String> {
    RegexBuilder::new(pattern)
        .backtrack_limit(backtracks)
        .delegate_size_limit(MAX_AUTOMATON_BYTES)
        .build()
        .map_err(|error| error.to_string())
}
