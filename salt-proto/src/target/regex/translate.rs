//! Rewrites Python's syntax for the engine.
//!
//! The two read much of the same text differently (`$`, `\Z`, `\<`, `\w`, `a{,2}`, `[[:alpha:]]`,
//! `[a&&b]`), and each accepts things that the other refuses. So nothing passes through unparsed.

use std::collections::BTreeSet;

use super::parser::{ANY_SIZE, Flags, Group, NOTHING, Parsed, Parser, Piece};
use crate::target::TargetError;
use crate::target::limits::MAX_NESTING;

pub(super) struct Translation<'a> {
    /// The expression for the engine, in which groups have only numbers.
    pub(super) text: String,
    /// An estimate of its compiled size.
    pub(super) size: usize,
    pub(super) group_names: Vec<Option<&'a str>>,
}

pub(super) fn translate(pattern: &str) -> Result<Translation<'_>, TargetError> {
    let flags = Flags::default();
    let mut parser = Parser {
        pattern,
        rest: pattern,
        flags,
        groups: vec![],
        conditions: BTreeSet::new(),
        before_look_behind: None,
        folded: 0,
    };
    parser.leading_flags()?;
    let piece = parser.alternatives(0)?;
    if !parser.rest.is_empty() {
        return Err(parser.invalid("`)` has no `(`"));
    }
    if parser.conditions.last().is_some_and(|last| *last > parser.groups.len()) {
        return Err(parser.invalid("a condition names no group"));
    }
    let case = if parser.flags.ignore_case { "i" } else { "" };
    // The engine backtracks out of a group only if a back-reference names it. These never run.
    let named: String =
        parser.conditions.iter().map(|group| format!(r"(?:\{group}){{0}}")).collect();
    let group_names = parser.groups.iter().map(|group| group.name).collect();
    Ok(Translation {
        text: format!("(?{case}:{}){named}", piece.text),
        size: piece.size.saturating_add(parser.folded / FOLDED_PER_UNIT),
        group_names,
    })
}

/// Far above real use. It keeps the scan for a name short.
const MAX_GROUPS: usize = 1000;

/// The engine compiles the inside of each look-around as an expression of its own.
const LOOK_SIZE: usize = 100;

/// With this, a target's size budget allows about thirty classes such as `[\s\S]` that ignore case.
const FOLDED_PER_UNIT: usize = 64;

impl<'a> Parser<'a> {
    fn until(&mut self, end: char) -> Parsed<&'a str> {
        let (taken, rest) =
            self.rest.split_once(end).ok_or_else(|| self.invalid("`(` has no `)`"))?;
        self.rest = rest;
        Ok(taken)
    }

    /// Skips comments, and the spacing of verbose mode.
    fn skip_ignored(&mut self) -> Parsed<()> {
        loop {
            if self.eat("(?#") {
                self.until(')')?;
            } else if self.flags.verbose && self.eat("#") {
                self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest);
            } else if !self.flags.verbose
                || self.take(1, |c| b" \t\n\r\x0b\x0c".contains(c)).is_empty()
            {
                return Ok(());
            }
        }
    }

    /// Flags for the whole expression, which may only stand at its start.
    fn leading_flags(&mut self) -> Parsed<()> {
        loop {
            self.skip_ignored()?;
            let before = (self.rest, self.flags);
            if !(self.eat("(?") && self.set_flags(true)? && self.eat(")")) {
                (self.rest, self.flags) = before;
                return Ok(());
            }
        }
    }

    /// Reads flag letters, and says whether there were any.
    fn set_flags(&mut self, on: bool) -> Parsed<bool> {
        let letters = self.take(usize::MAX, u8::is_ascii_lowercase);
        for letter in letters.chars() {
            match letter {
                'i' => self.flags.ignore_case = on,
                'm' => self.flags.multiline = on,
                's' => self.flags.dot_all = on,
                'x' => self.flags.verbose = on,
                'a' if on && !letters.contains('u') => self.flags.ascii = true,
                'u' if on => self.flags.ascii = false,
                _ => return Err(self.invalid("unknown flag or kind of group")),
            }
        }
        Ok(!letters.is_empty())
    }

    fn alternatives(&mut self, depth: usize) -> Parsed {
        let mut all = self.sequence(depth)?;
        while self.eat("|") {
            all.or(self.sequence(depth)?);
        }
        Ok(all)
    }

    fn sequence(&mut self, depth: usize) -> Parsed {
        let mut all = Piece::anchor("", 1);
        self.skip_ignored()?;
        while !self.rest.starts_with(['|', ')']) {
            if self.bounds()?.is_some() {
                return Err(self.invalid("there is nothing to repeat"));
            }
            let Some(first) = self.next() else { break };
            let atom = self.atom(first, depth)?;
            self.skip_ignored()?;
            let piece = self.repeated(atom)?;
            self.skip_ignored()?;
            all.text += &piece.text;
            all.size = all.size.saturating_add(piece.size);
            all.width = all.width.zip(piece.width).map(|(a, b)| a.saturating_add(b));
        }
        Ok(all)
    }

    fn atom(&mut self, first: char, depth: usize) -> Parsed {
        Ok(match first {
            '(' => self.group(depth + 1)?,
            '[' => self.class()?,
            '\\' => self.escape()?,
            '.' if self.flags.dot_all => Piece::one_character("(?s:.)", ANY_SIZE),
            '.' => Piece::one_character(".", ANY_SIZE),
            '^' if self.flags.multiline => Piece::anchor("(?m:^)", 1),
            '^' => Piece::anchor(r"\A", 1),
            '$' if self.flags.multiline => Piece::anchor("(?m:$)", 1),
            '$' => Piece::anchor(r"(?=\n?\z)", ANY_SIZE),
            literal => self.literal(literal.into()),
        })
    }

    /// Reads a quantifier, if one is next. A `{` that starts none is an ordinary character.
    fn bounds(&mut self) -> Parsed<Option<(usize, Option<usize>)>> {
        let before = self.rest;
        match self.next() {
            Some('*') => return Ok(Some((0, None))),
            Some('+') => return Ok(Some((1, None))),
            Some('?') => return Ok(Some((0, Some(1)))),
            Some('{') if !self.rest.starts_with('}') => {
                let low = self.take(usize::MAX, u8::is_ascii_digit);
                let high =
                    if self.eat(",") { self.take(usize::MAX, u8::is_ascii_digit) } else { low };
                if self.eat("}") {
                    let count =
                        |text: &str| (!text.is_empty()).then(|| text.parse().unwrap_or(usize::MAX));
                    let (low, high) = (count(low).unwrap_or(0), count(high));
                    if high.is_some_and(|high| high < low) {
                        return Err(self.invalid("a repeat's minimum is above its maximum"));
                    }
                    return Ok(Some((low, high)));
                }
            }
            _ => {}
        }
        self.rest = before;
        Ok(None)
    }

    fn repeated(&mut self, atom: Piece) -> Parsed {
        let Some((low, high)) = self.bounds()? else { return Ok(atom) };
        if !atom.repeatable {
            return Err(self.invalid("there is nothing to repeat"));
        }
        let manner = self.take(1, |c| b"?+".contains(c));
        let text = match (atom.width, high) {
            // The engine refuses to repeat a zero-width atom. Matching it once has the same effect.
            (Some(0), _) if low > 0 => atom.text,
            (Some(0), Some(0)) => format!("(?:|(?!){})", atom.text),
            (Some(0), _) if manner == "?" => format!("(?:|{})", atom.text),
            (Some(0), _) if manner == "+" => format!("(?>{}|)", atom.text),
            (Some(0), _) => format!("(?:{}|)", atom.text),
            (_, Some(high)) => format!("{}{{{low},{high}}}{manner}", atom.text),
            (_, None) => format!("{}{{{low},}}{manner}", atom.text),
        };
        let fixed = atom.width.filter(|width| *width == 0 || high == Some(low));
        Ok(Piece {
            text,
            size: atom.size.saturating_mul(high.unwrap_or(low).max(1)),
            width: fixed.map(|width| width.saturating_mul(low)),
            repeatable: false,
        })
    }

    /// Reads what follows a `(`.
    fn group(&mut self, depth: usize) -> Parsed {
        if depth > MAX_NESTING {
            return Err(TargetError::TooComplex("its groups are nested too deeply"));
        }
        if !self.eat("?") {
            return self.capture(None, depth);
        }
        if self.eat("P<") {
            let name = self.until('>')?;
            let is_word = name.chars().all(|c| c == '_' || c.is_alphanumeric());
            if !is_word
                || name.chars().next().is_none_or(char::is_numeric)
                || self.named(name).is_some()
            {
                return Err(self.invalid("a group's name is malformed or used twice"));
            }
            return self.capture(Some(name), depth);
        }
        if self.eat("P=") {
            let name = self.until(')')?;
            return self.backreference(self.named(name).unwrap_or(0));
        }
        if self.eat("(") {
            return self.conditional(depth);
        }
        if let Some(look) = ["=", "!", "<=", "<!"].into_iter().find(|look| self.eat(look)) {
            let outer = self.before_look_behind;
            self.before_look_behind = outer.or(look.starts_with('<').then_some(self.groups.len()));
            let mut inner = self.enclosed(&format!("?{look}"), depth)?;
            self.before_look_behind = outer;
            if look.ends_with('=') {
                // The engine counts only backtracks. This always costs one, so that a loop of
                // look-arounds that succeed cannot read the text over and over for free.
                inner.text = format!("(?:{}(?!{NOTHING}))", inner.text);
            }
            if look.starts_with('<') && inner.width.is_none() {
                return Err(self.invalid("a look-behind must have a fixed width"));
            }
            return Ok(Piece {
                width: Some(0),
                size: inner.size.saturating_add(LOOK_SIZE),
                ..inner
            });
        }
        if self.eat(">") {
            return self.enclosed("?>", depth);
        }
        let outer = self.flags;
        self.set_flags(true)?;
        if (self.eat("-") && !self.set_flags(false)?) || !self.eat(":") {
            return Err(self.invalid("unknown kind of group, or flags that are not at the start"));
        }
        let inner = self.enclosed(if self.flags.ignore_case { "?i:" } else { "?-i:" }, depth);
        self.flags = outer;
        inner
    }

    fn enclosed(&mut self, kind: &str, depth: usize) -> Parsed {
        let inner = self.alternatives(depth)?;
        self.close(kind, inner)
    }

    fn close(&mut self, kind: &str, inner: Piece) -> Parsed {
        if !self.eat(")") {
            return Err(self.invalid("`(` has no `)`"));
        }
        Ok(Piece { text: format!("({kind}{})", inner.text), repeatable: true, ..inner })
    }

    fn capture(&mut self, name: Option<&'a str>, depth: usize) -> Parsed {
        let index = self.groups.len();
        if index == MAX_GROUPS {
            return Err(TargetError::TooComplex("it has too many capturing groups"));
        }
        self.groups.push(Group { name, closed: false, width: None });
        let inner = self.enclosed("", depth)?;
        if let Some(group) = self.groups.get_mut(index) {
            (group.closed, group.width) = (true, inner.width);
        }
        Ok(inner)
    }

    /// Reads what follows the `(?(` of `(?(group)yes|no)`.
    fn conditional(&mut self, depth: usize) -> Parsed {
        let condition = self.until(')')?;
        let number = self.named(condition).or_else(|| condition.parse().ok().filter(|n| *n > 0));
        let number = number.ok_or_else(|| self.invalid("a condition names no group"))?;
        if self.before_look_behind.is_some() {
            self.backreference(number)?;
        }
        self.conditions.insert(number);
        let mut branches = self.sequence(depth)?;
        branches.or(if self.eat("|") { self.sequence(depth)? } else { Piece::anchor("", 1) });
        self.close(&format!("?({number})"), branches)
    }

    fn named(&self, name: &str) -> Option<usize> {
        self.groups.iter().position(|group| group.name == Some(name)).map(|index| index + 1)
    }
}
