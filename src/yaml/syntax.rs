//! The syntax of YAML, read by a port of libyaml, which is the parser that Salt uses.
//!
//! The port panics on two kinds of text: one that ends inside a line, and a tag that a comma
//! follows. [`Source`] rewrites both before the parser sees them, and [`Events`] undoes that.

use std::io::BufReader;

use libyaml_safer::{Encoding, ErrorKind, EventData, Mark, Parser, ScalarStyle};

use super::YamlError;

/// Appended to text that has no final line end. A block scalar keeps this character unchanged, so
/// it can be recognised and removed again.
const ADDED_LINE_END: char = '\u{2028}';
const LINE_ENDS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];
/// Follows each `!` that could start such a tag. In a tag it is a syntax error, and anywhere else a
/// letter. Unicode keeps it for a program's internal use.
const TAG_STOP: char = '\u{10ffff}';
const STOPPED_TAG: &str = "!\u{10ffff}";

/// A text that the parser can be given.
pub(super) struct Source {
    text: String,
    has_added_line_end: bool,
    has_tag_stops: bool,
}

impl Source {
    pub(super) fn new(original: &str) -> Self {
        let mut text = String::with_capacity(original.len() + ADDED_LINE_END.len_utf8());
        // Without a `!` there is no tag, and the whole text can count as one word.
        let has_tags = original.contains('!');
        for word in original.split_inclusive(|c| has_tags && matches!(c, ' ' | '\t' | '\n' | '\r'))
        {
            // The commas in `!<tag:yaml.org,2002:str>` are part of the tag.
            let uri = word.trim_start_matches(['[', '{']).strip_prefix("!<");
            let is_one_tag =
                uri.is_some_and(|uri| !uri.contains('!') && uri.find('>') > uri.rfind(','));
            let end = word.rfind([',', TAG_STOP]).filter(|_| !is_one_tag).unwrap_or(0);
            let (head, tail) = word.split_at(end);
            text.push_str(&head.replace('!', STOPPED_TAG));
            text.push_str(tail);
        }
        let has_tag_stops = text.len() > original.len();
        let has_added_line_end = !text.ends_with(LINE_ENDS);
        if has_added_line_end {
            text.push(ADDED_LINE_END);
        }
        Self { text, has_added_line_end, has_tag_stops }
    }

    pub(super) fn events(&self) -> Events<'_> {
        let mut parser = Parser::new();
        // If it has to detect the encoding, the parser mistakes any first character from U+F000 on
        // for a broken byte-order mark.
        if !self.text.starts_with('\u{feff}') {
            parser.set_encoding(Encoding::Utf8);
        }
        // In pieces, since the parser holds four bytes for each character that it is given.
        parser.set_input(BufReader::new(self.text.as_bytes()));
        Events { source: self, parser }
    }

    /// The text from a position on.
    fn rest(&self, mark: Mark) -> &str {
        // The parser does not count a byte-order mark.
        let text = self.text.strip_prefix('\u{feff}').unwrap_or(&self.text);
        text.get(mark.index as usize..).unwrap_or_default()
    }
}

pub(super) struct Events<'a> {
    source: &'a Source,
    parser: Parser<BufReader<&'a [u8]>>,
}

impl Events<'_> {
    /// The next event, and the line on which it starts.
    pub(super) fn next(&mut self) -> Result<(EventData, usize), YamlError> {
        let mut event = self.parser.parse().map_err(|error| self.explain(&error))?;
        if let EventData::Scalar { value, style, .. } = &mut event.data {
            if self.source.has_tag_stops {
                *value = value.replace(STOPPED_TAG, "!");
            }
            let is_block = matches!(style, ScalarStyle::Literal | ScalarStyle::Folded);
            let is_last = self.source.rest(event.end_mark).is_empty();
            if self.source.has_added_line_end
                && is_block
                && is_last
                && value.ends_with(ADDED_LINE_END)
            {
                value.pop();
            }
        }
        Ok((event.data, line(event.start_mark)))
    }

    fn explain(&self, error: &libyaml_safer::Error) -> YamlError {
        let at = error.problem_mark().unwrap_or_default();
        let rest = self.source.rest(at);
        // The parser reports the end of the text on a line of its own.
        let at = error.context_mark().filter(|_| rest.is_empty()).unwrap_or(at);
        // The text from the start of the token that the scanner failed on.
        let token = error.context_mark().filter(|_| error.kind() == ErrorKind::Scanner);
        let token = token.map_or("", |start| self.source.rest(start));
        if rest.starts_with(TAG_STOP) && token.starts_with('!') {
            return YamlError::unsupported(line(at), "a tag needs a space before a comma");
        }
        let cause = match (error.problem(), error.context(), error.context_mark()) {
            _ if rest.starts_with('\t') => "a tab cannot indent or stand here; use spaces".into(),
            _ if token.len() == rest.len() && token.starts_with(['%', '@', '`']) => {
                "a value that starts with %, @ or ` needs quotes".into()
            }
            (problem, Some(context), Some(start)) => {
                format!("{problem} {context} that starts on line {}", line(start))
            }
            (problem, ..) => problem.to_owned(),
        };
        YamlError::new(line(at), cause)
    }
}

fn line(mark: Mark) -> usize {
    mark.line as usize + 1
}
