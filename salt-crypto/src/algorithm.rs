use std::fmt;
use std::str::FromStr;

use salt_proto::Excerpt;
use sha1::Sha1;
use sha2::{Digest, Sha224};

/// How keys are wrapped with RSA: Salt's `encryption_algorithm`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EncryptionAlgorithm {
    /// `OAEP-SHA1`.
    #[default]
    OaepSha1,
    /// `OAEP-SHA224`, for hosts in FIPS mode.
    OaepSha224,
}

/// How messages are signed with RSA: Salt's `signing_algorithm`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SigningAlgorithm {
    /// `PKCS1v15-SHA1`.
    #[default]
    Pkcs1v15Sha1,
    /// `PKCS1v15-SHA224`, for hosts in FIPS mode.
    Pkcs1v15Sha224,
}

/// A name that is none of Salt's algorithms.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown algorithm {name}: expected {expected}")]
pub struct UnknownAlgorithm {
    name: Excerpt,
    expected: &'static str,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Hash {
    Sha1,
    Sha224,
}

impl Hash {
    pub(crate) fn digest(self, message: &[u8]) -> Vec<u8> {
        match self {
            Self::Sha1 => Sha1::digest(message).to_vec(),
            Self::Sha224 => Sha224::digest(message).to_vec(),
        }
    }
}

macro_rules! named {
    ($algorithm:ident: $sha1:ident = $sha1_name:literal, $sha224:ident = $sha224_name:literal) => {
        impl $algorithm {
            /// Salt's name for it.
            pub fn as_str(self) -> &'static str {
                match self {
                    Self::$sha1 => $sha1_name,
                    Self::$sha224 => $sha224_name,
                }
            }

            pub(crate) fn hash(self) -> Hash {
                match self {
                    Self::$sha1 => Hash::Sha1,
                    Self::$sha224 => Hash::Sha224,
                }
            }
        }

        impl FromStr for $algorithm {
            type Err = UnknownAlgorithm;

            fn from_str(name: &str) -> Result<Self, UnknownAlgorithm> {
                match name {
                    $sha1_name => Ok(Self::$sha1),
                    $sha224_name => Ok(Self::$sha224),
                    _ => Err(UnknownAlgorithm {
                        name: Excerpt::of(name),
                        expected: concat!($sha1_name, " or ", $sha224_name),
                    }),
                }
            }
        }

        impl fmt::Display for $algorithm {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.as_str())
            }
        }
    };
}

named!(EncryptionAlgorithm: OaepSha1 = "OAEP-SHA1", OaepSha224 = "OAEP-SHA224");
named!(SigningAlgorithm: Pkcs1v15Sha1 = "PKCS1v15-SHA1", Pkcs1v15Sha224 = "PKCS1v15-SHA224");
