//! Why a minion did not start, a sign-in failed, or a request has no result.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use salt_crypto::sign_in::{self, Refusal};

use crate::config::{ConfigError, MasterAddress};
use crate::keys::KeyError;
use crate::runtime::failure::write_chain;

type Cause = Arc<dyn Error + Send + Sync>;

/// Why a [`Minion`](super::Minion) or a [`Session`](super::Session) did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The configuration cannot be used.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The minion's key, the pinned key or the signing key cannot be used.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The outbox's folder exists, but the messages in it cannot be listed.
    #[error("cannot use the outbox in {}", path.display())]
    #[non_exhaustive]
    Outbox {
        /// The folder.
        path: std::path::PathBuf,
        /// What the system answered.
        source: std::io::Error,
    },
    /// No master let a `Session` in. A `Minion` keeps trying instead.
    #[error(transparent)]
    SignIn(#[from] SignInError),
}

/// Why a sign-in to one master failed.
#[derive(Clone, Debug)]
pub struct SignInError {
    master: MasterAddress,
    kind: SignInErrorKind,
    cause: Cause,
}

/// The kinds of [`SignInError`]. Someone on the path can cause any of them but `Local`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SignInErrorKind {
    /// No connection, or no reply within `auth_timeout`.
    Unreachable,
    /// The master has yet to accept this minion's key.
    Pending,
    /// The master has rejected the key, or knows the id by another key.
    Rejected,
    /// The master has reached `max_minions`.
    Full,
    /// The master's key is not one that this minion trusts.
    Untrusted,
    /// The two have no protocol version or algorithm in common.
    Incompatible,
    /// The reply is damaged, forged or meant for another attempt.
    BadReply,
    /// This minion could not use its own key or `pki_dir`.
    Local,
}

impl SignInError {
    pub(super) fn new(
        master: &MasterAddress,
        kind: SignInErrorKind,
        cause: impl Into<Box<dyn Error + Send + Sync>>,
    ) -> Self {
        Self { master: master.clone(), kind, cause: cause.into().into() }
    }

    pub(super) fn refused(master: &MasterAddress, refusal: Refusal) -> Self {
        let (kind, text) = match refusal {
            Refusal::Pending => (
                SignInErrorKind::Pending,
                "this minion's key is pending: accept it on the master, as with `salt-key -a`",
            ),
            Refusal::Full => (SignInErrorKind::Full, "the master has reached its max_minions"),
            _ => (
                SignInErrorKind::Rejected,
                "the master has rejected this minion's key, or knows its id by another key: see \
                 `salt-key -L` there",
            ),
        };
        Self::new(master, kind, text)
    }

    pub(super) fn unverified(master: &MasterAddress, error: sign_in::Error) -> Self {
        use sign_in::Error::*;
        let kind = match error {
            KeyChanged { .. }
            | FingerMismatch { .. }
            | KeyNotSigned { .. }
            | KeySignatureMismatch { .. } => SignInErrorKind::Untrusted,
            OldProtocol { .. } | UnsupportedEncryption(_) | UnsupportedSigning(_) => {
                SignInErrorKind::Incompatible
            }
            _ => SignInErrorKind::BadReply,
        };
        Self::new(master, kind, error)
    }

    /// The master.
    pub fn master(&self) -> &MasterAddress {
        &self.master
    }

    /// What kind of failure it was.
    pub fn kind(&self) -> SignInErrorKind {
        self.kind
    }

    /// Whether somebody has to act before another attempt can succeed.
    pub(super) fn is_lasting(&self) -> bool {
        !matches!(self.kind, SignInErrorKind::Unreachable | SignInErrorKind::BadReply)
    }
}

impl fmt::Display for SignInError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot sign in to {}: ", self.master)?;
        write_chain(&*self.cause, f)
    }
}

impl Error for SignInError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.cause)
    }
}

/// Why a request to a master failed.
#[derive(Clone, Debug)]
pub struct CallError {
    pub(super) master: MasterAddress,
    pub(super) command: Arc<str>,
    pub(super) kind: CallErrorKind,
    pub(super) may_have_been_carried_out: bool,
    pub(super) cause: Cause,
}

/// The kinds of [`CallError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CallErrorKind {
    /// The request cannot be encoded, or is over either side's `max_message_size`, or over the
    /// 4 MiB that a stock WebSocket master takes.
    Unsendable,
    /// The request needed a new sign-in, which failed. See [`CallError::sign_in`].
    SignIn,
    /// No connection could be made.
    Unreachable,
    /// The time ran out or the link was lost before the reply came.
    NoReply,
    /// The reply was an unencrypted error, a replayed message or noise. It may not be the master's.
    BadReply,
    /// The master's handler failed.
    Failed,
    /// The master does not know the command.
    UnknownCommand,
    /// The reply does not fit the reply type, or is over `max_message_size`.
    UnexpectedReply,
    /// The outbox gave the request up: the minion stopped, the file is gone, or there were too
    /// many returns of built-in functions.
    Abandoned,
}

impl CallError {
    pub(super) fn new(
        master: &MasterAddress,
        command: impl Into<Arc<str>>,
        kind: CallErrorKind,
        cause: impl Into<Box<dyn Error + Send + Sync>>,
    ) -> Self {
        use CallErrorKind::{Failed, UnexpectedReply};
        Self {
            master: master.clone(),
            command: command.into(),
            kind,
            may_have_been_carried_out: matches!(kind, Failed | UnexpectedReply),
            cause: cause.into().into(),
        }
    }

    /// The master that was asked.
    pub fn master(&self) -> &MasterAddress {
        &self.master
    }

    /// The command's name.
    pub fn command(&self) -> &str {
        &self.command
    }

    /// How the last attempt failed.
    pub fn kind(&self) -> CallErrorKind {
        self.kind
    }

    /// Whether any attempt may have reached the master's handler. If not, calling again is safe.
    ///
    /// An attempt that the master refused with `bad load` does not count. That reply is not
    /// authenticated, so someone on the path can make this false for a request that did arrive.
    pub fn may_have_been_carried_out(&self) -> bool {
        self.may_have_been_carried_out
    }

    /// The sign-in that failed, for [`CallErrorKind::SignIn`].
    pub fn sign_in(&self) -> Option<&SignInError> {
        self.cause.downcast_ref()
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the request `{}` to {} failed: ", self.command, self.master)?;
        write_chain(&*self.cause, f)
    }
}

impl Error for CallError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.cause)
    }
}
