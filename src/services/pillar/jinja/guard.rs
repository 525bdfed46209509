//! Keeps text that comes from a minion, such as a grain, from becoming YAML or JSON syntax.
//!
//! Such text is *tainted* (see [`super::text`]). Beside the document that Salt would render, we
//! build a *masked* copy, in which the special characters of tainted text are replaced by
//! placeholders that mean nothing to YAML or JSON. Both must parse to the same data. So the
//! template's logic sees the real grains, and the result is either Salt's or an error.
//!
//! A grain could also spell the key `include`, so that word is masked too.

use std::sync::LazyLock;

use salt_proto::Value as Data;

/// What YAML or a filter can take for the end of a line. A filter may turn one into another.
const BREAKS: &str = "\n\r\u{b}\u{c}\u{1c}\u{1d}\u{1e}\u{85}\u{2028}\u{2029}";
const INDICATORS: &str = "\"'\\,[]{}#:*&!|<>?";
/// Common in text, and special only where a line or a value starts.
const LEADING: &str = " \t-";
/// Unicode keeps the 32 code points from here for a program's internal use.
const FIRST_PLACEHOLDER: u32 = 0xfdd0;
pub(super) const INCLUDE: &str = "include";
/// The last placeholder is for the letter `i`.
pub(super) const MASKED_INCLUDE: &str = "\u{fdef}nclude";

fn specials() -> impl Iterator<Item = char> {
    BREAKS.chars().chain(INDICATORS.chars()).chain(LEADING.chars())
}

fn index(c: char) -> Option<u32> {
    static OF_ASCII: LazyLock<[Option<u32>; 128]> =
        LazyLock::new(|| std::array::from_fn(|code| search((code as u8).into())));
    OF_ASCII.get(c as usize).copied().unwrap_or_else(|| search(c))
}

fn search(c: char) -> Option<u32> {
    (0..).zip(specials()).find_map(|(index, special)| (special == c).then_some(index))
}

/// The character that a placeholder replaces. Any other stands for itself.
pub(super) fn original(c: char) -> char {
    match u32::from(c).checked_sub(FIRST_PLACEHOLDER) {
        Some(31) => 'i',
        Some(index @ ..31) => specials().nth(index as usize).unwrap_or(c),
        _ => c,
    }
}

/// Whether text from a minion has gone into a value, and which special characters that text had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Taint(Option<u32>);

impl Taint {
    pub(super) const NONE: Self = Self(None);
    pub(super) const EVERYTHING: Self = Self(Some(u32::MAX));

    /// A character counts wherever it is, since a slice or a `split` can bring it to a position
    /// where it is syntax.
    pub(super) fn of(words: &str) -> Self {
        let bits = |text: &str| text.chars().filter_map(index).fold(0, |all, bit| all | 1 << bit);
        let mut found = bits(words);
        for alike in [BREAKS, " \t"] {
            if words.contains(|c: char| !c.is_ascii_graphic() && alike.contains(c)) {
                found |= bits(alike);
            }
        }
        Self(Some(found))
    }

    pub(crate) fn and(self, other: Self) -> Self {
        Self(self.0.into_iter().chain(other.0).reduce(|all, bits| all | bits))
    }

    pub(super) fn is_none(self) -> bool {
        self.0.is_none()
    }

    pub(super) fn has(self, c: char) -> bool {
        self.placeholder(c) != c
    }

    fn placeholder(self, c: char) -> char {
        let index = index(c).filter(|index| self.0.unwrap_or(0) & 1 << index != 0);
        index.and_then(|index| char::from_u32(FIRST_PLACEHOLDER + index)).unwrap_or(c)
    }

    /// Masks text that is printed without quotes.
    pub(super) fn mask(self, text: &str) -> String {
        let following = text.chars().skip(1).map(Some).chain([None]);
        let mask = |(position, (c, next)): (usize, (char, Option<char>))| {
            let stands_alone =
                || next.is_none_or(|next| next != '-' && next != ':' && index(next).is_some());
            let is_syntax = match c {
                ' ' | '\t' => position == 0,
                '-' => position == 0 && stands_alone(),
                ':' => position == 0 || stands_alone(),
                _ => true,
            };
            if is_syntax { self.placeholder(c) } else { c }
        };
        let masked: String = text.chars().zip(following).enumerate().map(mask).collect();
        masked.replace(INCLUDE, MASKED_INCLUDE)
    }

    /// Masks a string that a serializer has written. Its quotes, escapes and folds stay syntax.
    pub(super) fn mask_spelled(self, spelled: &str, quoting: Quoting) -> String {
        let mut masked = String::with_capacity(spelled.len());
        let inside = match quoting {
            Quoting::Plain => 0..spelled.len(),
            Quoting::Doubled | Quoting::Escaped => 1..spelled.len().saturating_sub(1),
        };
        masked.push_str(spelled.get(..inside.start).unwrap_or_default());
        let is_fold =
            |c| c == '\n' || (quoting == Quoting::Doubled && matches!(c, '\u{2028}' | '\u{2029}'));
        let lines = spelled.get(inside.clone()).unwrap_or_default().split_inclusive(is_fold);
        for (number, line) in lines.enumerate() {
            let indented = line.strip_suffix(is_fold).unwrap_or(line);
            let words = if number == 0 { indented } else { indented.trim_start_matches(' ') };
            masked.push_str(indented.strip_suffix(words).unwrap_or_default());
            let mut is_escaped = false;
            let mask = |c: char| {
                let is_syntax = is_escaped || c == quoting.escape();
                is_escaped = !is_escaped && is_syntax && c == '\\';
                if is_syntax { c } else { self.placeholder(c) }
            };
            match quoting {
                Quoting::Plain => masked.push_str(&self.mask(words)),
                _ => masked.extend(words.chars().map(mask)),
            }
            masked.push_str(line.strip_prefix(indented).unwrap_or_default());
        }
        masked.push_str(spelled.get(inside.end..).unwrap_or_default());
        masked.replace(INCLUDE, MASKED_INCLUDE)
    }
}

/// How a serializer has quoted a string.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Quoting {
    Plain,
    /// In YAML's single quotes.
    Doubled,
    /// In quotes, with backslashes.
    Escaped,
}

impl Quoting {
    fn escape(self) -> char {
        if self == Self::Doubled { '\'' } else { '\\' }
    }
}

/// Whether the masked copy gave the data of the true document.
pub(super) fn agrees(masked: &Data, data: &Data) -> bool {
    match (masked, data) {
        (Data::String(a), Data::String(b)) => a.chars().map(original).eq(b.chars().map(original)),
        (Data::Float(a), Data::Float(b)) => a.to_bits() == b.to_bits(),
        (Data::List(a), Data::List(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| agrees(a, b))
        }
        (Data::Map(a), Data::Map(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| agrees(a.0, b.0) && agrees(a.1, b.1))
        }
        (a, b) => a == b,
    }
}

pub(super) fn first_masked_line(text: &str) -> usize {
    text.lines().position(|line| line.chars().any(|c| original(c) != c)).map_or(1, |at| at + 1)
}
