use std::ops::RangeInclusive;

use super::limits::{StepBudget, Verdict};

/// A shell pattern, as Python's `fnmatch` reads it on Unix.
///
/// `*`, `?`, `[a-z]` and `[!a-z]` are special. Case counts, `/` is an ordinary character, and
/// there are no braces or backslash escapes. Every string is a valid pattern.
///
/// ```
/// # use salt_proto::target::Glob;
/// assert!(Glob::new("web[!0]*").matches("web1.example.com"));
/// assert!(!Glob::new("web{1,2}").matches("web1"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob(Vec<Token>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Token {
    Star,
    Any,
    Literal(char),
    Set { negated: bool, ranges: Box<[RangeInclusive<char>]> },
}

impl Glob {
    /// Reads a pattern.
    pub fn new(pattern: &str) -> Self {
        let mut tokens = Vec::new();
        let mut chars = pattern.chars();
        // Without this, each `[` that nothing closes would cost a search to the end.
        let after_last_bracket = pattern.rsplit(']').next().map_or(0, str::len);
        while let Some(next) = chars.next() {
            tokens.push(match next {
                '*' if tokens.last() == Some(&Token::Star) => continue,
                '*' => Token::Star,
                '?' => Token::Any,
                '[' if chars.as_str().len() > after_last_bracket => match set(chars.as_str()) {
                    Some((set, rest)) => {
                        chars = rest.chars();
                        set
                    }
                    None => Token::Literal('['),
                },
                literal => Token::Literal(literal),
            });
        }
        Self(tokens)
    }

    /// Whether the whole text fits. At worst this takes the product of the two lengths.
    pub fn matches(&self, text: &str) -> bool {
        self.test(text, &mut StepBudget::unlimited()).unwrap_or(false)
    }

    pub(super) fn test(&self, text: &str, budget: &mut StepBudget) -> Verdict {
        let (mut tokens, mut chars) = (self.0.iter(), text.chars());
        // After a mismatch it is enough to let the latest `*` match one more character.
        let mut retry = None;
        loop {
            budget.spend(1)?;
            let fits = match tokens.next() {
                Some(Token::Star) if tokens.len() == 0 => return Ok(true),
                Some(Token::Star) => {
                    retry = Some((tokens.clone(), chars.clone()));
                    true
                }
                Some(Token::Any) => chars.next().is_some(),
                Some(Token::Literal(literal)) => chars.next() == Some(*literal),
                Some(Token::Set { negated, ranges }) => {
                    budget.spend(ranges.len())?;
                    let within = |next| ranges.iter().any(|range| range.contains(&next));
                    chars.next().is_some_and(|next| within(next) != *negated)
                }
                None if chars.as_str().is_empty() => return Ok(true),
                None => false,
            };
            if !fits {
                let Some((after_star, untaken)) = &mut retry else { return Ok(false) };
                if untaken.next().is_none() {
                    return Ok(false);
                }
                (tokens, chars) = (after_star.clone(), untaken.clone());
            }
        }
    }
}

/// Reads what follows a `[`, and returns the text after the closing `]`.
fn set(text: &str) -> Option<(Token, &str)> {
    let negated = text.starts_with('!');
    let mut chars = text.strip_prefix('!').unwrap_or(text).chars();
    // The first member can be `]` itself.
    let first = chars.next()?;
    let (others, rest) = chars.as_str().split_once(']')?;
    let members: Vec<char> = std::iter::once(first).chain(others.chars()).collect();
    let mut members = members.as_slice();
    let mut ranges = Vec::new();
    loop {
        let (range, later) = match members {
            [low, '-', high, later @ ..] => (*low..=*high, later),
            [single, later @ ..] => (*single..=*single, later),
            [] => return Some((Token::Set { negated, ranges: ranges.into() }, rest)),
        };
        ranges.push(range);
        members = later;
    }
}
