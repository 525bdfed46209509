//! Strings that know whether a minion's words are in them.
//!
//! An operation that [reads](Text::read) such words passes that on to all the text that it
//! [makes](Text::new), so no filter or method can launder a grain. Only a [`Builder`] is more
//! exact: it keeps the author's text apart from the minion's as it joins them.

use std::borrow::Cow;
use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use super::super::error::PillarErrorKind;
use super::error::{Error, Result};
use super::guard::{self, DISARMED_INCLUDE, Exposure, INCLUDE, Quoting};
use super::runtime::{charge, reserve};

/// Ten times the largest real pillar file.
const MAX_OUTPUT_BYTES: usize = 16 << 20;

thread_local! {
    /// What the current operation has read.
    static READ: Cell<Exposure> = const { Cell::new(Exposure::NONE) };
}

/// Runs one filter, method or operator, which starts out having read nothing.
pub(super) fn operation<T>(run: impl FnOnce() -> T) -> T {
    let outer = READ.replace(Exposure::NONE);
    let result = run();
    READ.set(outer);
    result
}

/// Pays for a text before it is made.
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

/// Has the current operation count as having read this.
pub(super) fn expose(exposure: Exposure) {
    READ.set(READ.get().and(exposure));
}

#[derive(Clone, Default)]
pub(super) struct Text {
    text: Arc<str>,
    exposure: Exposure,
    /// The disarmed copy, if only a part of the text is the minion's.
    mixed: Option<Rc<String>>,
    /// Whether Python would hold it as `Markup`, which escapes what is added to it.
    pub(super) is_markup: bool,
}

impl Text {
    /// Text that the current operation has made.
    pub(super) fn new(text: &str) -> Self {
        Self::exposed(text, READ.get())
    }

    /// Text that the author wrote.
    pub(super) fn literal(text: Arc<str>) -> Self {
        Self { text, exposure: Exposure::NONE, mixed: None, is_markup: false }
    }

    pub(super) fn exposed(text: &str, exposure: Exposure) -> Self {
        // Nothing longer could be printed, and working on it could take many times its size.
        charge(if text.len() > MAX_OUTPUT_BYTES { usize::MAX } else { text.len() });
        Self { text: text.into(), exposure, mixed: None, is_markup: false }
    }

    /// A part of this text, of the same origin and type.
    pub(super) fn part(&self, part: &str) -> Self {
        Self::exposed(part, self.exposure).markup(self.is_markup)
    }

    pub(super) fn markup(self, is_markup: bool) -> Self {
        Self { is_markup, ..self }
    }

    pub(super) fn read(&self) -> &str {
        expose(self.exposure);
        self.peek()
    }

    /// As [`read`](Self::read), for a caller that makes no text of it but through [`Self::part`].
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

    pub(super) fn exposure(&self) -> Exposure {
        self.exposure
    }

    /// The disarmed copy, if the author's text and the minion's were joined to make this.
    pub(super) fn mixed(&self) -> Option<&str> {
        self.mixed.as_deref().map(String::as_str)
    }

    fn disarmed(&self) -> Cow<'_, str> {
        match self.mixed() {
            Some(mixed) => mixed.into(),
            None if self.exposure.is_none() => (*self.text).into(),
            None => self.exposure.disarm(&self.text).into(),
        }
    }

    /// Adds or removes white space, in the text and in its disarmed copy alike.
    pub(super) fn map(&self, change: impl Fn(&str) -> Result<String>) -> Result<Self> {
        let mut changed = self.part(&change(self.peek())?);
        if !self.exposure.is_none() {
            let disarmed = change(&self.disarmed())?;
            charge(disarmed.len());
            changed.mixed = Some(Rc::new(disarmed));
        }
        Ok(changed)
    }
}

/// Joins texts, and their disarmed copies beside them.
#[derive(Default)]
pub(super) struct Builder {
    text: String,
    exposure: Exposure,
    /// Kept from the first of the minion's words on.
    disarmed: String,
    /// Where in `disarmed` the last piece has a `#` that could start a comment.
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
        self.append(syntax, syntax, Exposure::NONE)
    }

    pub(super) fn push(&mut self, piece: &Text) -> Result<()> {
        if piece.exposure.is_none() {
            return self.syntax(&piece.text);
        }
        if let Some(mixed) = piece.mixed() {
            return self.append(&piece.text, mixed, piece.exposure);
        }
        // After a key, more spaces change nothing.
        let is_value = self.text.ends_with(": ");
        let words = if is_value { piece.text.trim_start_matches(' ') } else { &piece.text };
        self.syntax(piece.text.strip_suffix(words).unwrap_or_default())?;
        let disarmed = piece.exposure.disarm(words);
        self.append(words, &disarmed, piece.exposure)?;
        let starts_comment = |&(at, c): &(usize, char)| {
            guard::original(c) == '#'
                && disarmed.get(..at).is_some_and(|s| at == 0 || s.ends_with(' '))
        };
        if let Some((at, _)) = disarmed.char_indices().find(starts_comment) {
            self.comment = self.disarmed.len().checked_sub(disarmed.len() - at);
        }
        Ok(())
    }

    /// Adds `original` as a serializer has spelled it.
    pub(super) fn spelled(&mut self, original: &Text, spelled: &str, how: Quoting) -> Result<()> {
        match original.exposure {
            Exposure::NONE => self.syntax(spelled),
            exposure => self.append(spelled, &exposure.disarm_spelled(spelled, how), exposure),
        }
    }

    /// A comment that hides nothing but the minion's own words, as in `#1 SMP`, does no more than
    /// a shorter grain would. So it may be one in the disarmed copy too.
    pub(super) fn end_line(&mut self) {
        if let Some(at) = self.comment.take()
            && let Some(stand_in) = self.disarmed.get(at..).and_then(|rest| rest.chars().next())
        {
            self.disarmed.replace_range(at..at + stand_in.len_utf8(), "#");
        }
    }

    fn append(&mut self, text: &str, disarmed: &str, exposure: Exposure) -> Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        if self.text.len() + text.len() > MAX_OUTPUT_BYTES {
            return Err(too_long());
        }
        reserve(disarmed.len())?;
        if self.exposure.is_none() && !exposure.is_none() {
            self.disarmed.clone_from(&self.text);
        }
        (self.exposure, self.comment) = (self.exposure.and(exposure), None);
        self.text.push_str(text);
        if !self.exposure.is_none() {
            self.disarm_split_include(disarmed);
            self.disarmed.push_str(disarmed);
        }
        Ok(())
    }

    /// Pieces that are harmless one by one can spell the word together.
    fn disarm_split_include(&mut self, next: &str) {
        for (start, end) in (1..INCLUDE.len()).filter_map(|at| INCLUDE.split_at_checked(at)) {
            if next.starts_with(end) && self.disarmed.ends_with(start) {
                self.disarmed.truncate(self.disarmed.len() - start.len());
                self.disarmed.push_str(DISARMED_INCLUDE.strip_suffix(end).unwrap_or(start));
            }
        }
    }

    pub(super) fn finish(self) -> Text {
        let mixed = (!self.exposure.is_none()).then(|| Rc::new(self.disarmed));
        charge(mixed.as_ref().map_or(0, |mixed| mixed.capacity()));
        Text { text: self.text.into(), exposure: self.exposure, mixed, is_markup: false }
    }
}
