//! Hashes of files, under the names that Salt's `hash_type` takes.

use std::io::{self, BufRead, BufReader, Read};

use sha2::Digest;

/// Large enough that system calls cost little beside the hashing.
const READ_BYTES: usize = 128 << 10;

/// An algorithm for the hashes by which minions tell whether a file has changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HashType {
    /// MD5, for which collisions can be made.
    Md5,
    /// SHA-1, for which collisions can be made.
    Sha1,
    /// SHA-224.
    Sha224,
    /// SHA-256, Salt's default.
    #[default]
    Sha256,
    /// SHA-384.
    Sha384,
    /// SHA-512.
    Sha512,
}

impl HashType {
    pub(crate) fn named(name: &str) -> Option<Self> {
        let all = [Self::Md5, Self::Sha1, Self::Sha224, Self::Sha256, Self::Sha384, Self::Sha512];
        all.into_iter().find(|known| known.name().eq_ignore_ascii_case(name))
    }

    /// Its name in Salt's `hash_type`, such as `sha256`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Md5 => "md5",
            Self::Sha1 => "sha1",
            Self::Sha224 => "sha224",
            Self::Sha256 => "sha256",
            Self::Sha384 => "sha384",
            Self::Sha512 => "sha512",
        }
    }

    pub(crate) fn hasher(self) -> Hasher {
        match self {
            Self::Md5 => Hasher::Md5(Digest::new()),
            Self::Sha1 => Hasher::Sha1(Digest::new()),
            Self::Sha224 => Hasher::Sha224(Digest::new()),
            Self::Sha256 => Hasher::Sha256(Digest::new()),
            Self::Sha384 => Hasher::Sha384(Digest::new()),
            Self::Sha512 => Hasher::Sha512(Digest::new()),
        }
    }

    /// The hash of all that is left to read, in hexadecimal. Blocks.
    pub(crate) fn of(self, source: impl Read) -> io::Result<String> {
        let (mut source, mut hasher) =
            (BufReader::with_capacity(READ_BYTES, source), self.hasher());
        loop {
            let piece = source.fill_buf()?;
            if piece.is_empty() {
                return Ok(hasher.finish());
            }
            hasher.update(piece);
            let length = piece.len();
            source.consume(length);
        }
    }
}

macro_rules! hashers {
    ($($name:ident($state:ty)),*) => {
        #[derive(Clone)]
        pub(crate) enum Hasher {
            $($name($state)),*
        }

        impl Hasher {
            pub(crate) fn update(&mut self, data: &[u8]) {
                match self {
                    $(Self::$name(state) => state.update(data)),*
                }
            }

            /// The hash in hexadecimal.
            pub(crate) fn finish(self) -> String {
                match self {
                    $(Self::$name(state) => hex::encode(state.finalize())),*
                }
            }
        }
    };
}

hashers!(
    Md5(md5::Md5),
    Sha1(sha1::Sha1),
    Sha224(sha2::Sha224),
    Sha256(sha2::Sha256),
    Sha384(sha2::Sha384),
    Sha512(sha2::Sha512)
);
