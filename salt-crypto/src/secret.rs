use std::fmt;
use std::ops::Deref;

use getrandom::SysRng;
use getrandom::rand_core::{Rng, UnwrapErr};
use zeroize::Zeroizing;

/// An exported key, as text. It is zeroed on drop and hidden from `Debug`.
#[derive(Clone)]
pub struct Secret(Zeroizing<String>);

impl Secret {
    pub(crate) fn new(text: String) -> Self {
        Self(Zeroizing::new(text))
    }
}

impl Deref for Secret {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<[u8]> for Secret {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Straight from the system, so that no generator state in our memory can reproduce an erased key.
pub(crate) fn random_key<const N: usize>() -> Zeroizing<[u8; N]> {
    let mut key = Zeroizing::new([0; N]);
    UnwrapErr(SysRng).fill_bytes(key.as_mut_slice());
    key
}

/// Unpredictable bytes that will be public, such as an IV.
pub(crate) fn random_bytes<const N: usize>() -> [u8; N] {
    #[cfg(feature = "fast-random")]
    return rand::random();
    #[cfg(not(feature = "fast-random"))]
    *random_key()
}
