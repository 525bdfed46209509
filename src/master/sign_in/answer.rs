//! Answering a sign-in.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use salt_crypto::request::bad_load;
use salt_crypto::sign_in::{Refusal, Request};
use salt_proto::{Envelope, Map};
use salt_transport::Responder;
use tokio::time::Instant;
use tracing::{Instrument, debug, info, warn, warn_span};

use crate::keys::{AcceptHook, Admission, Gate};
use crate::master::core::Core;
use crate::master::metrics::{self, Stopwatch};
use crate::master::secrets::Secrets;
use crate::master::{MasterEvent, SignInOutcome};
use crate::runtime::pool::Class;

pub(in crate::master) struct SignIns {
    pub(super) core: Arc<Core>,
    pub(super) gate: Gate,
}

impl SignIns {
    pub(in crate::master) fn new(core: Arc<Core>, accept_hook: Option<AcceptHook>) -> Self {
        let (keys, context) = (core.node.keys.clone(), &core.node.context);
        let gate = Gate::new(keys, &context.config, accept_hook, context.pool.clone());
        Self { core, gate }
    }

    /// Returns `None` if the sender has disconnected, which saves the RSA operations.
    pub(in crate::master) async fn answer(
        &self,
        envelope: Envelope,
        responder: &Responder,
        publish_port: u16,
    ) -> Option<Bytes> {
        let (node, peer) = (&self.core.node, responder.peer());
        if !responder.is_connected() {
            return None;
        }
        let request = match Request::parse(envelope) {
            Ok(request) => request,
            Err(bad) => {
                warn!(%peer, "{bad}");
                metrics::refused("malformed");
                let (secrets, pool) = (node.vault.secrets(), &node.context.pool);
                return Some(match bad.reply_is_signed() {
                    true => pool.run(Class::SignIn, move || bad.reply(&secrets.identity)).await,
                    false => bad.reply(&secrets.identity),
                });
            }
        };
        let span = warn_span!("sign_in", minion = %request.claimed_id());
        Some(self.decide(request, peer, publish_port).instrument(span).await)
    }

    async fn decide(&self, request: Request, peer: SocketAddr, publish_port: u16) -> Bytes {
        let (context, stopwatch) = (&self.core.node.context, Stopwatch::start());
        let (minion, no_grains) = (request.claimed_id().clone(), Map::new());
        let grains = request.autosign_grains().unwrap_or(&no_grains);
        let admission = self.gate.admit(&minion, request.key(), grains).await;
        let (outcome, refusal) = match admission {
            Admission::Accepted => (SignInOutcome::Accepted, None),
            // A stock minion keeps trying only while it is told to wait.
            Admission::Pending | Admission::Failed(_) => {
                (SignInOutcome::Pending, Some(Refusal::Pending))
            }
            Admission::Rejected => (SignInOutcome::Rejected, Some(Refusal::Rejected)),
            Admission::Denied(_) => (SignInOutcome::Denied, Some(Refusal::Rejected)),
            Admission::Full(_) => (SignInOutcome::Full, Some(Refusal::Full)),
        };
        match admission {
            Admission::Accepted => debug!(%minion, %peer, "sign-in: {admission}"),
            Admission::Pending => info!(%minion, %peer, "sign-in: {admission}"),
            _ => warn!(%minion, %peer, "sign-in: {admission}"),
        }

        let core = Arc::clone(&self.core);
        let answer = move || {
            let (vault, id) = (&core.node.vault, request.claimed_id());
            if let Some(refusal) = refusal {
                return request.refuse(&vault.secrets().identity, refusal);
            }
            // The secrets are read before the key is checked. If the key is still accepted, any
            // later removal of it rotates the publish key that is handed out here.
            let Secrets { identity, publish_key, epoch, .. } = &*vault.hand_out(id);
            match core.accepted(id.as_str()).filter(|entry| entry.key == *request.key()) {
                Some(entry) => {
                    entry.state().signing_in_since = Some(Instant::now());
                    request.accept(identity, publish_key, epoch, publish_port, &entry.cache)
                }
                None => request.refuse(identity, Refusal::Pending),
            }
        };
        let reply = context.pool.run(Class::SignIn, answer).await.unwrap_or_else(|error| {
            warn!(%minion, %peer, %error, "cannot answer a sign-in");
            bad_load()
        });
        metrics::sign_in_answered(outcome, stopwatch);
        context.events.emit(MasterEvent::SignIn { minion, outcome, peer });
        reply
    }
}
