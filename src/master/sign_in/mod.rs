//! Answering a sign-in.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use salt_crypto::request::bad_load;
use salt_crypto::sign_in::{Refusal, Request};
use salt_proto::{Envelope, Map};
use salt_transport::Responder;
use tracing::{Instrument, debug, info, info_span, warn};

use super::metrics::{self, Stopwatch};
use super::{MasterEvent, SignInOutcome};
use crate::keys::Admission;
use crate::master::requests::dispatch::Dispatcher;
use crate::runtime::pool::Class;

impl Dispatcher {
    /// `None` if the sender has left, in which case it is not worth any RSA.
    pub(crate) async fn sign_in(
        &self,
        envelope: Envelope,
        responder: &Responder,
        publish_port: u16,
    ) -> Option<Bytes> {
        let (shared, peer) = (&self.master.shared, responder.peer());
        if !responder.is_connected() {
            return None;
        }
        let request = match Request::parse(envelope) {
            Ok(request) => request,
            Err(bad) => {
                warn!(%peer, "{bad}");
                metrics::refused("malformed");
                let secrets = shared.vault.secrets();
                return Some(match bad.reply_is_signed() {
                    true => {
                        shared.pool.run(Class::SignIn, move || bad.reply(&secrets.identity)).await
                    }
                    false => bad.reply(&secrets.identity),
                });
            }
        };
        let span = info_span!("sign_in", minion = %request.claimed_id());
        Some(self.decide(request, peer, publish_port).instrument(span).await)
    }

    async fn decide(&self, request: Request, peer: SocketAddr, publish_port: u16) -> Bytes {
        let (shared, stopwatch) = (&self.master.shared, Stopwatch::start());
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

        let master = Arc::clone(shared);
        let answer = move || {
            // The secrets are read first. If the key is still accepted after that, then its
            // removal, whenever it comes, retires the publish key that is handed out here.
            let secrets = master.vault.secrets();
            let member = master
                .member(request.claimed_id().as_str())
                .filter(|member| member.key == *request.key());
            match (refusal, member) {
                (None, Some(member)) => request.accept(
                    &secrets.identity,
                    &secrets.publish_key,
                    &secrets.epoch,
                    publish_port,
                    &member.cache,
                ),
                _ => request.refuse(&secrets.identity, refusal.unwrap_or(Refusal::Pending)),
            }
        };
        let reply = shared.pool.run(Class::SignIn, answer).await.unwrap_or_else(|error| {
            warn!(%minion, %peer, %error, "cannot answer a sign-in");
            bad_load()
        });
        metrics::sign_in_answered(outcome, stopwatch);
        shared.events.emit(MasterEvent::SignIn { minion, outcome, peer });
        reply
    }
}
