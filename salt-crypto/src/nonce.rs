use std::fmt;

use salt_proto::Value;

/// Ties a reply to one request: exactly 32 hexadecimal characters.
///
/// A master signs the nonces that anyone sends it, so their shape keeps a stranger from choosing
/// what is signed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Nonce([u8; Self::LEN]);

impl Nonce {
    pub(crate) const LEN: usize = 32;

    /// A fresh random nonce.
    pub fn generate() -> Self {
        let mut text = [0; Self::LEN];
        // Cannot fail: the text is twice as long as the bytes.
        _ = hex::encode_to_slice(crate::secret::random_bytes::<{ Self::LEN / 2 }>(), &mut text);
        Self(text)
    }

    /// The nonce, if the text has the right shape.
    pub fn parse(text: impl AsRef<[u8]>) -> Option<Self> {
        let text: [u8; Self::LEN] = text.as_ref().try_into().ok()?;
        text.iter().all(u8::is_ascii_hexdigit).then_some(Self(text))
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

impl From<Nonce> for Value {
    fn from(nonce: Nonce) -> Self {
        nonce.as_str().into()
    }
}

impl fmt::Debug for Nonce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Nonce({})", self.as_str())
    }
}
