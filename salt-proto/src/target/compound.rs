//! The grammar of compound targets: `not` binds tightest, then `and`, then `or`.

use std::iter::Peekable;

use super::TargetError;
use super::limits::{MAX_NESTING, Verdict, any};

#[derive(Clone, Debug)]
pub(super) enum Tree<T> {
    Leaf(T),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
}

impl<T> Tree<T> {
    pub(super) fn parse(
        words: &[String],
        leaf: impl FnMut(&str) -> Result<T, TargetError>,
    ) -> Result<Self, TargetError> {
        let mut parser = Parser { words: words.iter().peekable(), leaf };
        let tree = parser.alternatives(0)?;
        match parser.words.next().map(String::as_str) {
            None => Ok(tree),
            Some(")") => Err(TargetError::Syntax("`)` has no `(` with spaces around it")),
            Some(_) => Err(MISSING_OPERATOR),
        }
    }

    pub(super) fn test(&self, leaf: &mut impl FnMut(&T) -> Verdict) -> Verdict {
        match self {
            Self::Leaf(term) => leaf(term),
            Self::Not(inner) => Ok(!inner.test(leaf)?),
            Self::All(parts) => Ok(!any(parts, |part| Ok(!part.test(leaf)?))?),
            Self::Any(parts) => any(parts, |part| part.test(leaf)),
        }
    }

    /// The result, unless it depends on an operand for which `leaf` gives `None`.
    pub(super) fn decide(&self, leaf: &mut impl FnMut(&T) -> Option<bool>) -> Option<bool> {
        let (parts, decisive) = match self {
            Self::Leaf(term) => return leaf(term),
            Self::Not(inner) => return inner.decide(leaf).map(|result| !result),
            Self::All(parts) => (parts, false),
            Self::Any(parts) => (parts, true),
        };
        let mut result = Some(!decisive);
        for part in parts {
            match part.decide(leaf) {
                Some(value) if value == decisive => return Some(decisive),
                Some(_) => {}
                None => result = None,
            }
        }
        result
    }

    /// The operands that are not under a `not`.
    pub(super) fn positive_leaves(&self) -> Vec<&T> {
        match self {
            Self::Leaf(term) => vec![term],
            Self::Not(_) => Vec::new(),
            Self::All(parts) | Self::Any(parts) => {
                parts.iter().flat_map(Self::positive_leaves).collect()
            }
        }
    }
}

pub(super) fn is_operator(word: &str) -> bool {
    matches!(word, "and" | "or" | "not" | "(" | ")")
}

const MISSING_OPERATOR: TargetError =
    TargetError::Syntax("two operands need a lowercase `and` or `or` between them");

struct Parser<'a, F> {
    words: Peekable<std::slice::Iter<'a, String>>,
    leaf: F,
}

impl<T, F: FnMut(&str) -> Result<T, TargetError>> Parser<'_, F> {
    fn alternatives(&mut self, depth: usize) -> Result<Tree<T>, TargetError> {
        let mut parts = vec![self.conjunction(depth)?];
        while self.eat("or") {
            parts.push(self.conjunction(depth)?);
        }
        Ok(join(parts, Tree::Any))
    }

    fn conjunction(&mut self, depth: usize) -> Result<Tree<T>, TargetError> {
        let mut parts = Vec::new();
        loop {
            let negated = self.eat("not");
            let operand = self.operand(depth)?;
            parts.push(if negated { Tree::Not(Box::new(operand)) } else { operand });
            // `a not b` is short for `a and not b`.
            if !self.eat("and") && self.words.peek().is_none_or(|word| *word != "not") {
                return Ok(join(parts, Tree::All));
            }
        }
    }

    fn operand(&mut self, depth: usize) -> Result<Tree<T>, TargetError> {
        match self.words.next().map(String::as_str) {
            Some("(") if depth == MAX_NESTING => {
                Err(TargetError::TooComplex("its parentheses are nested too deeply"))
            }
            Some("(") => {
                let inner = self.alternatives(depth + 1)?;
                match self.words.next().map(String::as_str) {
                    Some(")") => Ok(inner),
                    Some(_) => Err(MISSING_OPERATOR),
                    None => Err(TargetError::Syntax("`(` has no `)` with spaces around it")),
                }
            }
            Some(word) if is_operator(word) => {
                Err(TargetError::Syntax("an operator stands where an operand belongs"))
            }
            Some(word) => (self.leaf)(word).map(Tree::Leaf),
            None => Err(TargetError::Syntax("it ends where an operand belongs")),
        }
    }

    fn eat(&mut self, operator: &str) -> bool {
        self.words.next_if(|word| *word == operator).is_some()
    }
}

fn join<T>(parts: Vec<Tree<T>>, several: fn(Vec<Tree<T>>) -> Tree<T>) -> Tree<T> {
    <[_; 1]>::try_from(parts).map_or_else(several, |[only]| only)
}
