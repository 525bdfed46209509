//! The state of a translation, and the steps that all of its rules share.

use std::collections::BTreeSet;

use crate::Excerpt;
use crate::target::TargetError;

/// A class that no character is in. Negating all of Unicode would have its case folded first.
pub(super) const NOTHING: &str = "[a&&b]";

/// `.` becomes the states that decode one character of UTF-8.
pub(super) const ANY_SIZE: usize = 20;

pub(super) type Parsed<T = Piece> = Result<T, TargetError>;

#[derive(Clone, Copy, Default)]
pub(super) struct Flags {
    pub(super) ascii: bool,
    pub(super) ignore_case: bool,
    pub(super) multiline: bool,
    pub(super) dot_all: bool,
    pub(super) verbose: bool,
}

/// A translated part of the expression.
pub(super) struct Piece {
    pub(super) text: String,
    pub(super) size: usize,
    /// The number of characters that it matches, if that is fixed. A look-behind needs it.
    pub(super) width: Option<usize>,
    pub(super) repeatable: bool,
}

impl Piece {
    pub(super) fn one_character(text: impl Into<String>, size: usize) -> Self {
        Self { text: text.into(), size, width: Some(1), repeatable: true }
    }

    pub(super) fn anchor(text: impl Into<String>, size: usize) -> Self {
        Self { text: text.into(), size, width: Some(0), repeatable: false }
    }

    pub(super) fn or(&mut self, other: Self) {
        self.text.push('|');
        self.text += &other.text;
        self.size = self.size.saturating_add(other.size);
        self.width = self.width.filter(|_| self.width == other.width);
    }
}

pub(super) struct Parser<'a> {
    pub(super) pattern: &'a str,
    pub(super) rest: &'a str,
    pub(super) flags: Flags,
    pub(super) groups: Vec<Group<'a>>,
    /// The groups that conditions name, which may come later in the pattern.
    pub(super) conditions: BTreeSet<usize>,
    /// Inside a look-behind, the number of groups that came before it.
    pub(super) before_look_behind: Option<usize>,
    /// Code points in classes that ignore case. The engine visits each when it compiles.
    pub(super) folded: usize,
}

pub(super) struct Group<'a> {
    pub(super) name: Option<&'a str>,
    pub(super) closed: bool,
    pub(super) width: Option<usize>,
}

impl<'a> Parser<'a> {
    pub(super) fn invalid(&self, reason: &'static str) -> TargetError {
        TargetError::InvalidRegex(Excerpt::of(self.pattern), reason)
    }

    pub(super) fn unsupported(&self, reason: &str) -> TargetError {
        TargetError::Unsupported(Excerpt::of(self.pattern), reason.to_owned())
    }

    pub(super) fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    pub(super) fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// Takes up to `most` ASCII characters of a kind.
    pub(super) fn take(&mut self, most: usize, wanted: fn(&u8) -> bool) -> &'a str {
        let (taken, rest) =
            self.rest.split_at(self.rest.bytes().take(most).take_while(wanted).count());
        self.rest = rest;
        taken
    }

    pub(super) fn backreference(&self, number: usize) -> Parsed {
        if self.before_look_behind.is_some_and(|count| number > count) {
            return Err(self.invalid("a look-behind can only refer to groups before it"));
        }
        match number.checked_sub(1).and_then(|index| self.groups.get(index)) {
            Some(Group { closed: true, width, .. }) => Ok(Piece {
                text: format!(r"(?:\{number})"),
                size: 1,
                width: *width,
                repeatable: true,
            }),
            _ => Err(self.invalid("a back-reference names no finished group")),
        }
    }
}
