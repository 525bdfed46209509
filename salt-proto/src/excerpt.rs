use std::fmt::{self, Write};

/// Text from a peer, made safe for a log line or an error: quoted, escaped and cut short.
///
/// ```
/// # use salt_proto::Excerpt;
/// assert_eq!(Excerpt::of("web1\n\u{feff}").to_string(), r#""web1\n\u{feff}""#);
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Excerpt(String);

/// Enough for a host name or a sentence.
const MAX_BYTES: usize = 200;

impl Excerpt {
    /// An excerpt of text or bytes.
    pub fn of(raw: impl AsRef<[u8]>) -> Self {
        let raw = raw.as_ref();
        let mut text = String::new();
        for chunk in raw.get(..MAX_BYTES).unwrap_or(raw).utf8_chunks() {
            text.extend(chunk.valid().chars().flat_map(char::escape_debug));
            text.extend(chunk.invalid().escape_ascii().map(char::from));
        }
        if raw.len() > MAX_BYTES {
            let _ = write!(text, "... ({} bytes)", raw.len());
        }
        Self(text)
    }

    pub(crate) fn unquoted(self) -> String {
        self.0
    }
}

impl fmt::Display for Excerpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0)
    }
}

impl fmt::Debug for Excerpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
