//! Sign-in: a minion presents its key, and a master that accepts it sends back the publish key and
//! a session key.
//!
//! ```
//! use salt_crypto::sign_in::{Attempt, Outcome, Request, Trust};
//! use salt_crypto::*;
//! use salt_proto::{Envelope, MinionId};
//!
//! let minion = Credentials::new(MinionId::new("web1")?, PrivateKey::generate(2048)?)?;
//! let master = MasterIdentity::new(PrivateKey::generate(2048)?);
//! let (publish_key, epoch) = (SymmetricKey::generate(), EpochSecret::generate());
//!
//! let (packed, attempt) = Attempt::start(&minion, &Trust::new())?;
//!
//! let request = Request::parse(Envelope::unpack(&packed)?)?;
//! // Here the master decides whether `request.key()` is the accepted key of the claimed id.
//! let reply = request.accept(&master, &publish_key, &epoch, 4505, &MinionCache::new())?;
//!
//! let Outcome::Accepted(accepted) = attempt.finish(&reply)? else { unreachable!() };
//! assert_eq!(accepted.master_key(), master.key().public_key());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod accepted;
mod error;
mod master;
mod minion;
mod trust;

use std::fmt;

use salt_proto::Value;

pub use accepted::Accepted;
pub use error::Error;
pub use master::{BadRequest, Flaw, Request, is_sign_in};
pub use minion::{Attempt, Outcome};
pub use trust::Trust;

const COMMAND: &str = "_auth";
const BAD_ENCRYPTION: &str = "bad enc algo";
const BAD_SIGNING: &str = "bad sig algo";

/// Why a master does not let a minion in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// The key awaits a decision.
    Pending,
    /// The key is rejected, another key holds the id, or the id or key is invalid.
    Rejected,
    /// The master has reached `max_minions`.
    Full,
}

impl Refusal {
    fn ret(self) -> Value {
        match self {
            Self::Pending => true.into(),
            Self::Rejected => false.into(),
            Self::Full => "full".into(),
        }
    }

    fn from_ret(ret: &Value) -> Option<Self> {
        [Self::Pending, Self::Rejected, Self::Full].into_iter().find(|known| known.ret() == *ret)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pending => "pending",
            Self::Rejected => "rejected",
            Self::Full => "full",
        })
    }
}
