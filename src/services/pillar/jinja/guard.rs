//! Keeps a minion's words from becoming YAML syntax.
//!
//! A template is first rendered as Salt would render it, while we note which of YAML's special
//! characters occur in the grains that it reads. If any do, it is rendered again, and whatever its
//! expressions print has those characters replaced by stand-ins that mean nothing to YAML. Both
//! texts must give the same data. So the template's logic sees true grains, it does not matter by
//! which filters or slices a character got to the output, and the result is Salt's or an error.
//!
//! A grain can also spell the key `include`, so the second rendering marks each that the author wrote.

use std::borrow::Cow;
use std::sync::Arc;

use parking_lot::Mutex;
use salt_proto::Value;

/// What YAML or a filter can take for the end of a line. One may be turned into another.
const BREAKS: &str = "\n\r\u{b}\u{c}\u{1c}\u{1d}\u{1e}\u{85}\u{2028}\u{2029}";
const INDICATORS: &str = "\"'\\,[]{}#:*&!|<>?";
/// Common in text, and special only where a line or a value starts.
const LEADING: &str = " \t-";
/// Unicode keeps the 32 code points from here for a program's internal use.
const FIRST_STAND_IN: u32 = 0xfdd0;
const AUTHORS_MARK: char = '\u{fdef}';
const INCLUDE: &str = "include";

fn specials() -> impl Iterator<Item = char> {
    BREAKS.chars().chain(INDICATORS.chars()).chain(LEADING.chars())
}

fn index(c: char) -> Option<u32> {
    if c.is_ascii_alphanumeric() {
        return None;
    }
    (0..).zip(specials()).find_map(|(index, special)| (special == c).then_some(index))
}

fn original(stand_in: char) -> Option<char> {
    specials().nth(u32::from(stand_in).checked_sub(FIRST_STAND_IN)? as usize)
}

/// Whether a template has read a minion's words, and which special characters were in them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Exposure {
    has_read: bool,
    specials: u32,
}

impl Exposure {
    const EVERYTHING: Self = Self { has_read: true, specials: u32::MAX };

    pub(super) fn of(value: &Value) -> Self {
        let clean = Self { has_read: true, specials: 0 };
        match value {
            Value::List(items) => items.iter().map(Self::of).fold(clean, Self::and),
            Value::Map(map) => {
                map.iter().flat_map(|(key, item)| [key, item]).map(Self::of).fold(clean, Self::and)
            }
            Value::String(text) => Self::of_text(text),
            Value::Bytes(raw) | Value::Ext(_, raw) => Self::of_text(&String::from_utf8_lossy(raw)),
            _ => clean,
        }
    }

    pub(super) fn of_text(text: &str) -> Self {
        let breaks = (1 << BREAKS.chars().count()) - 1;
        // Wherever it is, a slice or a `split` can bring it to where it counts.
        let found = text.chars().filter_map(index).fold(0, |all, index| all | 1 << index);
        Self { has_read: true, specials: if found & breaks == 0 { found } else { found | breaks } }
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self { has_read: self.has_read || other.has_read, specials: self.specials | other.specials }
    }

    fn has(self, index: u32) -> bool {
        self.specials & 1 << index != 0
    }
}

/// Each character, with its index among the specials if YAML could take it for syntax there.
fn syntax(text: &str) -> impl Iterator<Item = (char, Option<u32>)> {
    let following = text.chars().skip(1).map(Some).chain([None]);
    text.chars().zip(following).enumerate().map(|(position, (c, next))| {
        let stands_alone =
            next.is_none_or(|next| next != '-' && next != ':' && index(next).is_some());
        let is_syntax = match c {
            ' ' | '\t' => position == 0,
            '-' => position == 0 && stands_alone,
            ':' => position == 0 || stands_alone,
            _ => true,
        };
        (c, index(c).filter(|_| is_syntax))
    })
}

/// One rendering's part in the comparison. Clones share it.
#[derive(Clone, Debug)]
pub(super) enum Guard {
    Watching(Arc<Mutex<Exposure>>),
    /// With whether the first rendering had an `include`. Marks can break a template's look-ups.
    Shielding(Exposure, bool),
}

impl Guard {
    pub(super) fn watching(inherited: Exposure) -> Self {
        Self::Watching(Arc::new(Mutex::new(inherited)))
    }

    /// The guard for a second rendering, if the first one's data needs checking.
    pub(super) fn shielding(exposure: Exposure, data: &Value) -> Option<Self> {
        let may_include = exposure.has_read && data.get(INCLUDE).is_some();
        (exposure.specials != 0 || may_include).then_some(Self::Shielding(exposure, may_include))
    }

    pub(super) fn is_shielding(&self) -> bool {
        matches!(self, Self::Shielding(..))
    }

    pub(super) fn exposure(&self) -> Exposure {
        match self {
            Self::Watching(seen) => *seen.lock(),
            Self::Shielding(exposure, _) => *exposure,
        }
    }

    pub(super) fn note(&self, exposure: Exposure) {
        if let Self::Watching(seen) = self {
            let mut seen = seen.lock();
            *seen = seen.and(exposure);
        }
    }

    /// Call before decoding text, in which an escape or a tag can stand for any character.
    pub(super) fn note_decoding(&self) {
        let exposure = self.exposure();
        if ['\\', '!'].into_iter().filter_map(index).any(|index| exposure.has(index)) {
            self.note(Exposure::EVERYTHING);
        }
    }

    /// Call before formatting, where `%c` or `{:c}` can make any character of a number.
    pub(super) fn note_formatting(&self, format: &str) {
        let is_flag = |c: char| !c.is_ascii_alphabetic();
        let mut conversions = format.split('%').skip(1).map(|rest| {
            let unnamed = rest.strip_prefix('(').and_then(|named| named.split_once(')'));
            let rest = unnamed.map_or(rest, |(_, rest)| rest);
            rest.trim_start_matches(is_flag).trim_start_matches(['h', 'l', 'L'])
        });
        let makes_characters =
            format.contains("c}") || conversions.any(|rest| rest.starts_with('c'));
        if makes_characters && self.exposure().has_read {
            self.note(Exposure::EVERYTHING);
        }
    }

    /// Text that an expression prints bare.
    pub(super) fn shield(&self, text: &str) -> String {
        let Self::Shielding(exposure, _) = self else { return text.to_owned() };
        syntax(text).map(|(c, index)| stand_in(*exposure, index).unwrap_or(c)).collect()
    }

    /// A list or map as Python or a serializer spells it, with any minion's words inside quotes.
    pub(super) fn shield_within_quotes(&self, text: &str) -> String {
        let Self::Shielding(exposure, _) = self else { return text.to_owned() };
        let (mut quote, mut is_escaped) = (None, false);
        let shield = |c: char| {
            match (quote, c) {
                _ if is_escaped => is_escaped = false,
                (None, '"' | '\'') => quote = Some(c),
                (None, _) => {}
                (Some(_), '\\') => is_escaped = true,
                (Some(open), _) if open == c => quote = None,
                (Some(_), _) => return stand_in(*exposure, index(c)).unwrap_or(c),
            }
            c
        };
        text.chars().map(shield).collect()
    }

    /// In a file that another loads, only a key at the start of a line can be the document's own.
    pub(super) fn mark_includes<'a>(&self, source: &'a str, is_document: bool) -> Cow<'a, str> {
        if !matches!(self, Self::Shielding(_, true)) {
            return source.into();
        }
        let (mut marked, mut rest) = (String::new(), source);
        while let Some((before, after)) = rest.split_once(INCLUDE) {
            marked.push_str(before);
            let is_placed = (is_document && !marked.ends_with('_'))
                || marked.is_empty()
                || marked.ends_with('\n');
            marked.push_str(INCLUDE);
            let is_key = after.trim_start_matches(['"', '\'', ' ']).starts_with(':');
            marked.extend((is_placed && is_key).then_some(AUTHORS_MARK));
            rest = after;
        }
        (marked + rest).into()
    }
}

fn stand_in(exposure: Exposure, index: Option<u32>) -> Option<char> {
    char::from_u32(FIRST_STAND_IN + index.filter(|index| exposure.has(*index))?)
}

/// Puts the true characters back into what was parsed from shielded text.
pub(super) fn restore(value: Value) -> Value {
    map_text(value, &restore_text)
}

pub(super) fn restore_text(text: &str) -> String {
    text.chars().map(|c| original(c).unwrap_or(c)).collect()
}

/// Whether the second rendering gave the data of the first, with no `include` but the author's.
pub(super) fn agrees(shielded: Value, data: &Value) -> bool {
    let unmarked = |value| map_text(restore(value), &|text| text.replace(AUTHORS_MARK, ""));
    // Compared as text, so that NaN equals itself and large maps cost no more than their size.
    shielded.get(INCLUDE).is_none() && unmarked(shielded).to_string() == data.to_string()
}

pub(super) fn first_shielded_line(text: &str) -> usize {
    let is_suspect = |line: &str| {
        line.chars().any(|c| original(c).is_some())
            || (line.starts_with(INCLUDE) && !line.contains(AUTHORS_MARK))
    };
    text.lines().position(is_suspect).map_or(1, |index| index + 1)
}

fn map_text(value: Value, change: &impl Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => change(&text).into(),
        Value::List(items) => items.into_iter().map(|item| map_text(item, change)).collect(),
        Value::Map(map) => Value::Map(
            map.into_iter()
                .map(|(key, item)| (map_text(key, change), map_text(item, change)))
                .collect(),
        ),
        other => other,
    }
}
