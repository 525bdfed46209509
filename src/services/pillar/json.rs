//! JSON as Python reads it, which takes `NaN` and never turns an integer into a float.

use salt_proto::{Map, Value};

use super::error::{PillarErrorKind as Kind, Problem};

/// As deep as YAML may nest.
const MAX_DEPTH: usize = 64;

type Fault = (Kind, &'static str);
const MALFORMED: Fault = (Kind::Invalid, "this is not JSON");

pub(super) fn parse(file: &str, text: &str) -> Result<Value, Problem> {
    let mut reader = Reader(text);
    let value = reader.value(0).and_then(|value| reader.at_end().then_some(value).ok_or(MALFORMED));
    value.map_err(|(kind, cause)| {
        let line = text.strip_suffix(reader.0).unwrap_or(text).split('\n').count();
        Problem::of_kind(kind, file, format!("line {line}: {cause}"))
    })
}

/// Holds what is left of the text.
struct Reader<'t>(&'t str);

impl Reader<'_> {
    fn at_end(&mut self) -> bool {
        self.0 = self.0.trim_start_matches([' ', '\t', '\n', '\r']);
        self.0.is_empty()
    }

    fn skip(&mut self, word: &str) -> bool {
        !self.at_end() && self.0.strip_prefix(word).map(|rest| self.0 = rest).is_some()
    }

    fn value(&mut self, depth: usize) -> Result<Value, Fault> {
        if depth > MAX_DEPTH {
            return Err((Kind::Limit, "the data nests too deeply"));
        }
        if self.skip("\"") {
            return self.string();
        }
        if self.skip("[") {
            return self.items("]", |reader| reader.value(depth + 1)).map(Value::List);
        }
        if self.skip("{") {
            let entries = self.items("}", |reader| {
                let key = if reader.skip("\"") { reader.string()? } else { return Err(MALFORMED) };
                if reader.skip(":") { Ok((key, reader.value(depth + 1)?)) } else { Err(MALFORMED) }
            })?;
            return Ok(Map::from_iter(entries).into());
        }
        let words = [
            ("null", Value::Nil),
            ("true", true.into()),
            ("false", false.into()),
            ("NaN", f64::NAN.into()),
            ("Infinity", f64::INFINITY.into()),
            ("-Infinity", f64::NEG_INFINITY.into()),
        ];
        match words.into_iter().find(|(word, _)| self.skip(word)) {
            Some((_, value)) => Ok(value),
            None => self.number(),
        }
    }

    fn items<T>(
        &mut self,
        close: &str,
        item: impl Fn(&mut Self) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        let mut items = Vec::new();
        while !self.skip(close) {
            if !items.is_empty() && !self.skip(",") {
                return Err(MALFORMED);
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn number(&mut self) -> Result<Value, Fault> {
        let rest = self.0.trim_start_matches(|c: char| c.is_ascii_digit() || "+-.eE".contains(c));
        let text = std::mem::replace(&mut self.0, rest).strip_suffix(rest).unwrap_or_default();
        let digits = text.strip_prefix('-').unwrap_or(text);
        let starts_with_digit = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
        let has_leading_zero = digits.strip_prefix('0').is_some_and(starts_with_digit);
        if has_leading_zero || !digits.split('.').all(starts_with_digit) {
            return Err(MALFORMED);
        }
        if digits.contains(|c: char| !c.is_ascii_digit()) {
            return text.parse().map(Value::Float).map_err(|_| MALFORMED);
        }
        let number = text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::UInt));
        number.map_err(|_| (Kind::Unsupported, "an integer of this size is not supported"))
    }

    /// What follows an opening quote.
    fn string(&mut self) -> Result<Value, Fault> {
        let (mut chars, mut units) = (self.0.chars(), Vec::new());
        loop {
            let c = match chars.next().filter(|c| *c >= ' ').ok_or(MALFORMED)? {
                '"' => break,
                '\\' if let Some(rest) = chars.as_str().strip_prefix('u') => {
                    let (code, rest) = rest
                        .split_at_checked(4)
                        .filter(|_| !rest.starts_with('+'))
                        .ok_or(MALFORMED)?;
                    units.push(u16::from_str_radix(code, 16).map_err(|_| MALFORMED)?);
                    chars = rest.chars();
                    continue;
                }
                '\\' => {
                    let (name, mut known) =
                        (chars.next(), "\"\\/bfnrt".chars().zip("\"\\/\x08\x0c\n\r\t".chars()));
                    known.find(|(known, _)| Some(*known) == name).ok_or(MALFORMED)?.1
                }
                c => c,
            };
            units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
        }
        self.0 = chars.as_str();
        String::from_utf16(&units)
            .map(Value::String)
            .map_err(|_| (Kind::Invalid, "an escape is half a character"))
    }
}
