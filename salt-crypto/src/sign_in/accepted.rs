use std::sync::Arc;

use crate::{Credentials, PublicKey, SymmetricKey};

/// What one verified sign-in gave a minion. Clones are cheap.
///
/// It holds the key of the master that answered, so pillar is checked against that master whatever
/// other masters the minion has.
#[derive(Clone, Debug)]
pub struct Accepted(pub(super) Arc<Grant>);

#[derive(Debug)]
pub(super) struct Grant {
    pub(super) credentials: Credentials,
    pub(super) master_key: PublicKey,
    pub(super) publish_key: SymmetricKey,
    pub(super) session_key: Option<SymmetricKey>,
    pub(super) publish_port: u16,
}

impl Accepted {
    /// Who signed in.
    pub fn credentials(&self) -> &Credentials {
        &self.0.credentials
    }

    /// The key that signed the reply and passed the trust policy. Pin it.
    pub fn master_key(&self) -> &PublicKey {
        &self.0.master_key
    }

    /// The key that all of this master's minions share.
    pub fn publish_key(&self) -> &SymmetricKey {
        &self.0.publish_key
    }

    /// The key of this minion's requests. Protocol 2 has none, and uses the publish key.
    pub fn session_key(&self) -> Option<&SymmetricKey> {
        self.0.session_key.as_ref()
    }

    /// The port that the master says it publishes on.
    pub fn publish_port(&self) -> u16 {
        self.0.publish_port
    }

    /// The protocol version: 2 or 3.
    pub fn protocol(&self) -> u32 {
        if self.0.session_key.is_some() { 3 } else { 2 }
    }

    pub(crate) fn request_key(&self) -> &SymmetricKey {
        self.session_key().unwrap_or(self.publish_key())
    }
}
