use salt_proto::{Excerpt, msgpack};

use super::Refusal;
use crate::{EncryptionAlgorithm, Fingerprint, InvalidKey, SigningAlgorithm};

/// Why a minion does not believe, or cannot use, the reply to its sign-in.
///
/// Anyone on the path can cause each of these, so none is a reason to stop trying. The caller adds
/// which master it was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The reply does not unpack.
    #[error("the sign-in reply is unreadable: {0}")]
    Unreadable(#[from] msgpack::Error),
    /// The reply lacks this field, or has nonsense in it.
    #[error("the sign-in reply has no valid `{0}`")]
    Field(&'static str),
    /// The master answered with an unsigned error, such as `bad load`.
    #[error("the master could not handle the sign-in: {0}")]
    Failed(Excerpt),
    /// The master says that it lacks our encryption algorithm.
    #[error("the master does not support the encryption_algorithm {0}")]
    UnsupportedEncryption(EncryptionAlgorithm),
    /// The master says that it lacks our signing algorithm.
    #[error("the master does not support the signing_algorithm {0}")]
    UnsupportedSigning(SigningAlgorithm),
    /// The reply is a replay, or meant for another attempt.
    #[error("the sign-in reply belongs to another attempt")]
    WrongNonce,
    /// A refusal that the pinned key did not sign.
    #[error(
        "ignoring a \"{0}\" reply that no known key of the master signed: it is forged, or the \
         master has a new key"
    )]
    ForgedRefusal(Refusal),
    /// The key in the reply is not usable.
    #[error("the master's public key is unusable: {0}")]
    MasterKey(#[from] InvalidKey),
    /// The key in the reply did not sign the reply, or the publish key in it.
    #[error("the sign-in reply's signature does not match the master key in it")]
    BadSignature,
    /// The master's key is not the pinned one.
    #[error(
        "the master presented the key {presented}, but {pinned} is pinned: if its key was replaced \
         on purpose, delete the pinned key (minion_master.pub); otherwise it is an impostor"
    )]
    KeyChanged {
        /// The key that we trust.
        pinned: Fingerprint,
        /// The key in the reply.
        presented: Fingerprint,
    },
    /// The master's key is not the one that `master_finger` names.
    #[error(
        "the master presented the key {presented}, but master_finger is {expected}: compare both \
         with `salt-key -F` on the master"
    )]
    FingerMismatch {
        /// The configured fingerprint.
        expected: Fingerprint,
        /// The key in the reply.
        presented: Fingerprint,
    },
    /// We demand a signed master key, and the reply has none.
    #[error(
        "verify_master_pubkey_sign is set, but the master sent no signature of its key \
         {presented}: set master_sign_pubkey on the master"
    )]
    KeyNotSigned {
        /// The key in the reply.
        presented: Fingerprint,
    },
    /// Our signing key did not sign the master's key.
    #[error(
        "the master's key {presented} is not signed by the signing key {signing_key}: check that \
         master_sign.pub and signing_algorithm are the same on both sides"
    )]
    KeySignatureMismatch {
        /// The signing key that we trust.
        signing_key: Fingerprint,
        /// The key in the reply.
        presented: Fingerprint,
    },
    /// The named key in the reply was not wrapped for us.
    #[error("the sign-in reply's `{0}` does not decrypt with this minion's key and algorithm")]
    Undecryptable(&'static str),
    /// The master did not prove that it can decrypt with the pinned key.
    #[error("the master did not return the token that was encrypted for it")]
    TokenMismatch,
    /// The master is older than the policy allows.
    #[error(
        "the master speaks protocol {version}, but minimum_auth_version is {minimum}: upgrade the \
         master to Salt 3006.12, 3007.4 or newer, or set `minimum_auth_version: {version}`"
    )]
    OldProtocol {
        /// What the master speaks.
        version: u32,
        /// What the policy demands.
        minimum: u32,
    },
}
