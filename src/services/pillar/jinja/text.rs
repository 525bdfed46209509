//! Strings that know whether they are tainted: whether they hold text from a minion.
//!
//! An operation that [reads](Text::read) tainted text taints all the text that it
//! [makes](Text::new), so no filter or method can remove the taint. Only a [`Builder`] is more
//! exact: it keeps the template's own text apart from the minion's as it joins them.

use std::borrow::Cow;
use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use super::super::error::PillarErrorKind;
use super::error::{Error, Result};
use super::guard::{self, INCLUDE, MASKED_INCLUDE, Quoting, Taint};
use super::runtime::{charge, reserve};

/// Ten times the largest real pillar file.
const MAX_OUTPUT_BYTES: usize = 16 << 20;

thread_local! {
    /// The taint of all that the current operation has read.
    static READ: Cell<Taint> = const { Cell::new(Taint::NONE) };
}

/// Runs one filter, method or operator, which starts out untainted.
pub(super) fn operation<T>(run: impl FnOnce() -> T) -> T {
    let outer = READ.replace(Taint::NONE);
    let result = run();
    READ.set(outer);
    result
}

/// Charges fuel for a text before it is made.
pub(super) fn reserve_text(bytes: usize) -> Result<()> {
    if bytes > MAX_OUTPUT_BYTES { Err(too_long()) } else { reserve(bytes) }
}

pub(super) fn repeat(text: &str, count: usize) -> Result<String> {
    reserve_text(text.len().saturating_mul(count))?;
    Ok(text.repeat(count))
}

fn too_long() -> Error {
    Error::new(PillarErrorKind::Limit, format!("a text is over {} MiB", MAX_OUTPUT_BYTES >> 20))
}

/// Taints whatever text the current operation makes from now on.
pub(super) fn add_taint(taint: Taint) {
    READ.set(READ.get().and(taint));
}

#[derive(Clone, Default)]
pub(super) struct Text {
    text: Arc<str>,
    taint: Taint,
    /// The masked copy, if only a part of the text is the minion's.
    mixed: Option<Rc<String>>,
    /// Whether Python would hold it as `Markup`, which escapes what is added to it.
    pub(super) is_markup: bool,
}

impl Text {
    /// Text that the current operation has made.
    pub(super) fn new(text: &str) -> Self {
        Self::tainted(text, READ.get())
    }

    /// Text that the author wrote.
    pub(super) fn literal(text: Arc<str>) -> Self {
        Self { text, taint: Taint::NONE, mixed: None, is_markup: false }
    }

    pub(super) fn tainted(text: &str, taint: Taint) -> Self {
        // Nothing longer could be printed, and working on it could take many times its size.
        charge(if text.len() > MAX_OUTPUT_BYTES { usize::MAX } else { text.len() });
        Self { text: text.into(), taint, mixed: None, is_markup: false }
    }

    /// A part of this text, of the same origin and type.
    pub(super) fn part(&self, part: &str) -> Self {
        Self::tainted(part, self.taint).markup(self.is_markup)
    }

    pub(super) fn markup(self, is_markup: bool) -> Self {
        Self { is_markup, ..self }
    }

    pub(super) fn read(&self) -> &str {
        add_taint(self.taint);
        self.peek()
    }

    /// As [`read`](Self::read), but without tainting the operation. The caller must make text of it
    /// only through [`Self::part`].
    pub(super) fn peek(&self) -> &str {
        charge(self.text.len());
        &self.text
    }

    pub(super) fn shared(&self) -> Arc<str> {
        Arc::clone(&self.text)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub(super) fn taint(&self) -> Taint {
        self.taint
    }

    /// The masked copy, if the author's text and the minion's were joined to make this.
    pub(super) fn mixed(&self) -> Option<&str> {
        self.mixed.as_deref().map(String::as_str)
    }

    fn masked(&self) -> Cow<'_, str> {
        match self.mixed() {
            Some(mixed) => mixed.into(),
            None if self.taint.is_none() => (*self.text).into(),
            None => self.taint.mask(&self.text).into(),
        }
    }

    /// Adds or removes white space, in the text and in its masked copy alike.
    pub(super) fn map(&self, change: impl Fn(&str) -> Result<String>) -> Result<Self> {
        let mut changed = self.part(&change(self.peek())?);
        if !self.taint.is_none() {
            let masked = change(&self.masked())?;
            charge(masked.len());
            changed.mixed = Some(Rc::new(masked));
        }
        Ok(changed)
    }
}

/// Joins texts, and their masked copies beside them.
#[derive(Default)]
pub(super) struct Builder {
    text: String,
    taint: Taint,
    /// Empty until the first tainted piece is added.
    masked: String,
    /// Where in `masked` the last piece has a `#` that could start a comment.
    comment: Option<usize>,
}

impl Builder {
    /// Adds the author's text or a serializer's syntax, never anything read from a [`Text`].
    pub(super) fn syntax(&mut self, syntax: &str) -> Result<()> {
        if self.comment.is_some() {
            let rest = syntax.trim_start_matches([' ', '\t']);
            if rest.starts_with('\n') || (rest.starts_with('#') && rest.len() < syntax.len()) {
                self.end_line();
            }
        }
        self.append(syntax, syntax, Taint::NONE)
    }

    pub(super) fn push(&mut self, piece: &Text) -> Result<()> {
        if piece.taint.is_none() {
            return self.syntax(&piece.text);
        }
        if let Some(mixed) = piece.mixed() {
            return self.append(&piece.text, mixed, piece.taint);
        }
        // After a key, more spaces change nothing.
        let is_value = self.text.ends_with(": ");
        let words = if is_value { piece.text.trim_start_matches(' ') } else { &piece.text };
        self.syntax(piece.text.strip_suffix(words).unwrap_or_default())?;
        let masked = piece.taint.mask(words);
        self.append(words, &masked, piece.taint)?;
        let starts_comment = |&(at, c): &(usize, char)| {
            guard::original(c) == '#'
                && masked.get(..at).is_some_and(|s| at == 0 || s.ends_with(' '))
        };
        if let Some((at, _)) = masked.char_indices().find(starts_comment) {
            self.comment = self.masked.len().checked_sub(masked.len() - at);
        }
        Ok(())
    }

    /// Adds `original` as a serializer has spelled it.
    pub(super) fn spelled(&mut self, original: &Text, spelled: &str, how: Quoting) -> Result<()> {
        match original.taint {
            Taint::NONE => self.syntax(spelled),
            taint => self.append(spelled, &taint.mask_spelled(spelled, how), taint),
        }
    }

    /// Unmasks a `#` that comments out only the minion's own text, as in `#1 SMP`. That is
    /// harmless, since a shorter grain would have the same effect.
    pub(super) fn end_line(&mut self) {
        if let Some(at) = self.comment.take()
            && let Some(placeholder) = self.masked.get(at..).and_then(|rest| rest.chars().next())
        {
            self.masked.replace_range(at..at + placeholder.len_utf8(), "#");
        }
    }

    fn append(&mut self, text: &str, masked: &str, taint: Taint) -> Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        if self.text.len() + text.len() > MAX_OUTPUT_BYTES {
            return Err(too_long());
        }
        reserve(masked.len())?;
        if self.taint.is_none() && !taint.is_none() {
            self.masked.clone_from(&self.text);
        }
        (self.taint, self.comment) = (self.taint.and(taint), None);
        self.text.push_str(text);
        if !self.taint.is_none() {
            self.mask_split_include(masked);
            self.masked.push_str(masked);
        }
        Ok(())
    }

    /// Pieces that are harmless one by one can spell `include` together.
    fn mask_split_include(&mut self, next: &str) {
        for (start, end) in (1..INCLUDE.len()).filter_map(|at| INCLUDE.split_at_checked(at)) {
            if next.starts_with(end) && self.masked.ends_with(start) {
                self.masked.truncate(self.masked.len() - start.len());
                self.masked.push_str(MASKED_INCLUDE.strip_suffix(end).unwrap_or(start));
            }
        }
    }

    pub(super) fn finish(self) -> Text {
        let mixed = (!self.taint.is_none()).then(|| Rc::new(self.masked));
        charge(mixed.as_ref().map_or(0, |mixed| mixed.capacity()));
        Text { text: self.text.into(), taint: self.taint, mixed, is_markup: false }
    }
}
