//! Names that peers choose and that end up in paths, tags and logs.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Excerpt, Value};

/// The longest file name on common file systems, and above the longest host name.
const MAX_ID_BYTES: usize = 255;
/// Salt's own jids have 20 digits and at most a process id after them.
const MAX_JID_BYTES: usize = 64;

/// A minion's id, checked to be visible text that is safe as a file name and can be targeted. It is
/// kept exactly as typed.
///
/// ```
/// # use salt_proto::MinionId;
/// assert!(MinionId::new("žluťoučký.example.org").is_ok());
/// assert!(MinionId::new("\u{feff}web1").is_err());
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MinionId(Arc<str>);

/// A job's id. Salt's are the UTC time as `YYYYMMDDhhmmssffffff`, which overflows 64 bits.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Jid(Arc<str>);

/// Text that cannot be a [`MinionId`] or a [`Jid`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid {kind} {text}: {reason}")]
pub struct InvalidId {
    kind: &'static str,
    text: Excerpt,
    reason: &'static str,
}

impl MinionId {
    const KIND: &str = "minion id";

    fn flaw(id: &str) -> Option<&'static str> {
        Some(if id.is_empty() {
            "it is empty"
        } else if id.len() > MAX_ID_BYTES {
            "it is longer than 255 bytes"
        } else if id.contains('\0') {
            "it contains NUL, as text saved in UTF-16 does"
        } else if id.contains('\u{feff}') {
            "it contains a byte-order mark"
        } else if id.contains(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}')) {
            "it contains a line break or another control character"
        } else if id.contains(['/', '\\']) {
            "it contains a path separator"
        } else if id.starts_with('.') {
            "it starts with a dot, so its key file would be hidden or outside the key folder"
        } else if id.trim() != id {
            "it starts or ends with white space"
        } else if has_invisible(id) {
            "it contains an invisible character"
        } else {
            return None;
        })
    }
}

fn has_invisible(id: &str) -> bool {
    let mut previous = ' ';
    id.chars().any(|c| {
        // Persian, Indic and Mongolian spelling needs joiners and selectors after its letters.
        let shapes_previous = matches!(
            c,
            '\u{200c}' | '\u{200d}' | '\u{180b}'..='\u{180f}' | '\u{fe00}'..='\u{fe0f}'
        );
        let follows_ascii = std::mem::replace(&mut previous, c).is_ascii();
        is_ignorable(c) && (follows_ascii || !shapes_previous)
    })
}

/// Unicode's `Default_Ignorable_Code_Point`: what is drawn as nothing.
fn is_ignorable(c: char) -> bool {
    matches!(
        u32::from(c),
        0xad | 0x34f | 0x61c | 0x115f..=0x1160 | 0x17b4..=0x17b5 | 0x180b..=0x180f
            | 0x200b..=0x200f | 0x202a..=0x202e | 0x2060..=0x206f | 0x3164 | 0xfe00..=0xfe0f
            | 0xfeff | 0xffa0 | 0xfff0..=0xfff8 | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a
            | 0xe0000..=0xe0fff
    )
}

impl Jid {
    const KIND: &str = "jid";

    /// `req`, the jid of a return that no master asked for. The master then gives the job an id.
    pub fn unprompted() -> Self {
        Self("req".into())
    }

    fn flaw(jid: &str) -> Option<&'static str> {
        if jid.is_empty() || jid.len() > MAX_JID_BYTES {
            Some("it must have 1 to 64 characters")
        } else if !jid.bytes().all(|b| b.is_ascii_alphanumeric() || matches!(b, b'_' | b'-')) {
            Some("it may hold only ASCII letters, digits, `_` and `-`")
        } else {
            None
        }
    }
}

/// Any number is a valid jid.
impl From<u128> for Jid {
    fn from(number: u128) -> Self {
        Self(number.to_string().into())
    }
}

macro_rules! validated_text {
    ($name:ident) => {
        impl $name {
            /// Checks the text, and keeps it unchanged.
            pub fn new(text: impl AsRef<str>) -> Result<Self, InvalidId> {
                let text = text.as_ref();
                match Self::flaw(text) {
                    None => Ok(Self(text.into())),
                    Some(reason) => {
                        Err(InvalidId { kind: Self::KIND, text: Excerpt::of(text), reason })
                    }
                }
            }

            /// The text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        /// Takes text only, never a number.
        impl TryFrom<&Value> for $name {
            type Error = InvalidId;

            fn try_from(value: &Value) -> Result<Self, InvalidId> {
                let (text, reason) = match value {
                    Value::String(text) => return Self::new(text),
                    Value::Bytes(bytes) => (Excerpt::of(bytes), "it is not UTF-8"),
                    Value::List(_) | Value::Map(_) => (Excerpt::of("..."), "it is not a string"),
                    other => (Excerpt::of(other.to_string()), "it is not a string"),
                };
                Err(InvalidId { kind: Self::KIND, text, reason })
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                Self::new(text)
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl PartialEq<str> for $name {
            fn eq(&self, other: &str) -> bool {
                self.as_str() == other
            }
        }

        impl PartialEq<&str> for $name {
            fn eq(&self, other: &&str) -> bool {
                self.as_str() == *other
            }
        }

        impl From<&$name> for Value {
            fn from(name: &$name) -> Self {
                name.as_str().into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, f)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.0)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Self::new(String::deserialize(deserializer)?).map_err(de::Error::custom)
            }
        }
    };
}

validated_text!(MinionId);
validated_text!(Jid);
