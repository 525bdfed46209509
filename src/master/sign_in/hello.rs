//! The hello by which a subscriber on Salt's TCP transport says who it is.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use salt_crypto::hello::Hello;
use salt_crypto::request::OpenError;
use salt_proto::Envelope;
use salt_transport::SubscriberIdentity;

use super::SignIns;
use crate::Failure;
use crate::master::Presence;
use crate::master::minions::MinionEntry;

/// A hello holds an id and one RSA block.
const MAX_HELLO_BYTES: usize = 8 << 10;

impl SignIns {
    /// `None` if the hello is refused.
    pub(in crate::master) fn identify(
        self: &Arc<Self>,
        hello: &Bytes,
        peer: SocketAddr,
    ) -> Option<SubscriberIdentity> {
        let entry = self.verify(hello);
        let entry = entry
            .inspect_err(|error| tracing::warn!(%peer, %error, "refused a subscriber"))
            .ok()?;
        self.core.node.minions.mark_seen(&entry, |state| state.links += 1);
        let id = entry.id.clone();
        Some(SubscriberIdentity::new(id, Subscribed { sign_ins: Arc::clone(self), entry }))
    }

    fn verify(&self, hello: &Bytes) -> Result<Arc<MinionEntry>, Failure> {
        if hello.len() > MAX_HELLO_BYTES {
            return Err(format!("its hello is over {MAX_HELLO_BYTES} bytes").into());
        }
        let (envelope, secrets) = (Envelope::unpack(hello)?, self.core.node.vault.secrets());
        let mut attempts = secrets.hello_keys().map(|key| Hello::open(&envelope, key));
        let hello = attempts.find(|opened| !matches!(opened, Err(OpenError::WrongKey)));
        let hello = hello.unwrap_or(Err(OpenError::WrongKey))?;
        let id = hello.claimed_id();
        let entry = self.core.accepted(id.as_str());
        let entry = entry.ok_or_else(|| format!("the key of {id} is not accepted"))?;
        hello.verify(&entry.key, &entry.cache)?;
        Ok(entry)
    }
}

/// Lives as long as an identified publish link.
struct Subscribed {
    sign_ins: Arc<SignIns>,
    entry: Arc<MinionEntry>,
}

impl Drop for Subscribed {
    fn drop(&mut self) {
        let SignIns { core, gate } = &*self.sign_ins;
        let presence = core.node.minions.mark_seen(&self.entry, |state| state.links -= 1);
        if presence != Presence::Connected {
            gate.release(self.entry.id.as_str());
        }
    }
}
