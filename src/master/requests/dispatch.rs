//! Authenticates each request, passes it to its handler, and sends the reply.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use salt_crypto::request::{Checks, OpenError, Opened, Sealed, SignatureState};
use salt_crypto::request::{bad_load, plain_error};
use salt_proto::commands::{JobReturn, PillarRequest};
use salt_proto::{Command, Envelope, Excerpt, Jid, Load, Value};
use salt_transport::{Incoming, Responder};
use tracing::{Instrument, debug, field, warn, warn_span};

use super::anonymous::Anonymous;
use super::reply::{self, REFUSED};
use super::request::Origin;
use super::sealing::Sealing;
use super::{Raw, Request, Router, mark, pillar};
use crate::Failure;
use crate::master::Master;
use crate::master::metrics::{self, Stopwatch, refused};
use crate::master::minions::{Answer, InFlight, MAX_IN_FLIGHT, MinionEntry, ReplayStatus};
use crate::master::sign_in::SignIns;

pub(in crate::master) struct Dispatcher {
    master: Master,
    router: Arc<Router>,
    anonymous: Arc<Anonymous>,
    sealing: Sealing,
}

impl Dispatcher {
    pub(in crate::master) fn new(
        master: Master,
        router: Router,
        sign_ins: Arc<SignIns>,
    ) -> Arc<Self> {
        let router = Arc::new(router);
        let anonymous = Arc::new(Anonymous::new(master.clone(), Arc::clone(&router), sign_ins));
        Arc::new(Self { master, router, anonymous, sealing: Sealing::default() })
    }

    /// Runs on the link's task. Every request is answered: a stock minion may hang if one is not.
    pub(crate) fn receive(self: &Arc<Self>, incoming: Incoming, publish_port: u16) {
        let Incoming { envelope: packed, responder, .. } = incoming;
        let peer = responder.peer();
        let packed = match packed {
            Ok(packed) => packed,
            Err(error) => {
                warn!(%peer, %error, "discarded a request");
                refused("too_large");
                return responder.send(salt_crypto::request::too_large(&error.to_string()));
            }
        };
        let sealed = match Envelope::unpack(&packed) {
            Ok(Envelope { load: Load::Clear(load), .. }) => {
                return self.anonymous.receive(&load, packed, responder, publish_port);
            }
            Ok(envelope) => Sealed::parse(envelope).map_err(Failure::from),
            Err(error) => Err(error.into()),
        };
        match sealed {
            Ok(sealed) => {
                let (this, size) = (Arc::clone(self), packed.len());
                self.master.context().requests.spawn(async move {
                    match this.serve(sealed, size, &responder).await {
                        // The permit is held until the reply is written. Otherwise a minion that
                        // reads no replies could pile them up on new links.
                        Some((reply, Some(permit))) => responder.send_holding(reply, permit),
                        Some((reply, None)) => responder.send(reply),
                        None => responder.send(bad_load()),
                    }
                });
            }
            Err(error) => {
                warn!(%peer, %error, "refused a request");
                refused("malformed");
                responder.send(bad_load());
            }
        }
    }

    /// `None` if the sender did not prove who it is.
    async fn serve(
        &self,
        sealed: Sealed,
        size: usize,
        link: &Responder,
    ) -> Option<(Bytes, Option<InFlight>)> {
        let (master, peer) = (&self.master, link.peer());
        let accepted = || master.core.accepted(sealed.claimed_id().as_str());
        let claimed = accepted();
        let reserved = claimed
            .as_ref()
            .map(|entry| entry.allowance.reserve(size, self.is_sealed_by(entry, &sealed, size)));
        let reserved = OptionFuture::from(reserved).await;
        // The key may have been deleted during a wait.
        let entry = if matches!(reserved, Some(Some(_))) { accepted() } else { claimed.clone() };
        let Some(entry) = entry else {
            warn!(minion = %sealed.claimed_id(), %peer, "refused a request: the minion's key is not accepted");
            refused("not_accepted");
            return None;
        };
        let opened = match self.open(sealed, Arc::clone(&entry), size).await {
            Ok(opened) => opened,
            // This is normal for each minion's first request after the master restarts.
            Err(error @ OpenError::WrongKey) => {
                debug!(minion = %entry.id, %peer, %error, "refused a request");
                refused("wrong_key");
                return None;
            }
            Err(error) => {
                warn!(minion = %entry.id, %peer, %error, "refused a request");
                refused("invalid");
                return None;
            }
        };
        link.authenticate();
        let span = warn_span!("request", minion = %entry.id, command = %Excerpt::of(&opened.cmd), jid = jid_of(&opened));
        let origin = Origin { master: master.clone(), entry: Arc::clone(&entry), peer };
        let (command, stopwatch) = (self.label(&opened.cmd), Stopwatch::start());
        let permit = entry.begin_request();
        let reply = if permit.is_some() {
            self.answer(origin, opened).instrument(span).await
        } else {
            warn!(parent: &span, "refused a request: the minion has {MAX_IN_FLIGHT} under way");
            refused("too_many");
            plain_error("this minion has too many requests under way")
        };
        metrics::request_answered(command, stopwatch);
        Some((reply, permit))
    }

    /// The command's label in metrics. A peer must not be able to make up new ones.
    fn label(&self, command: &str) -> &'static str {
        let known = cfg!(feature = "metrics").then(|| self.router.routes.get_key_value(command));
        known.flatten().map_or("other", |(name, _)| name)
    }

    async fn answer(&self, origin: Origin, opened: Opened) -> Bytes {
        let Opened { cmd, nonce, signature, mut load, sealer, .. } = opened;
        let (context, entry) = (self.master.context(), Arc::clone(&origin.entry));
        let Some(route) = self.router.find(&cmd) else {
            warn!("refused a request: no service handles this command");
            refused("unknown_command");
            return plain_error("this master does not serve the command");
        };
        if let (JobReturn::NAME, Err(reason)) = (cmd.as_str(), self.check_signature(signature)) {
            warn!("refused a return: {reason}");
            refused("signature");
            return reply::checked(context, sealer.seal(&REFUSED));
        }

        let nonce = context.hasher.hash_one(nonce);
        let sign = mark::take(&entry.id, &cmd, load.fields_mut());
        let request = Request { origin, body: Raw::new(cmd, load) };
        if request.name == PillarRequest::NAME {
            // Boxed, so that every other request's task stays small.
            return Box::pin(pillar::serve(&self.router, route, request, sealer, nonce, sign))
                .await;
        }
        let sealer = Arc::new(sealer);
        let status =
            if route.read_only { ReplayStatus::First } else { entry.state().replay.check(nonce) };
        if !matches!(status, ReplayStatus::First) {
            metrics::request_repeated();
        }
        let answer = match status {
            ReplayStatus::Answered(answer) => answer,
            ReplayStatus::Running(answer) => answer.wait().await.clone(),
            ReplayStatus::First => {
                self.master.node().minions.record_request(&entry, request.peer(), sign);
                let result = self.router.run(route, request).await;
                let answer =
                    reply::encode(context, &self.sealing, route.layout, result, &sealer).await;
                if !route.read_only {
                    entry.state().replay.finish(nonce, &answer);
                }
                answer
            }
        };
        match answer {
            Answer::Nil => reply::checked(context, sealer.seal(&Value::Nil)),
            Answer::Packed(reply) => reply,
        }
    }

    async fn is_sealed_by(&self, entry: &Arc<MinionEntry>, sealed: &Sealed, size: usize) -> bool {
        let (secrets, entry, sealed) =
            (self.master.node().vault.secrets(), Arc::clone(entry), sealed.clone());
        let check = move || {
            let mut keys = secrets.epochs().map(|epoch| epoch.session_key(&entry.id, &entry.key));
            keys.any(|key| sealed.is_sealed_with(&key))
        };
        self.master.pool().sized(size, check).await
    }

    async fn open(
        &self,
        sealed: Sealed,
        entry: Arc<MinionEntry>,
        size: usize,
    ) -> Result<Opened, OpenError> {
        let (config, secrets) = (self.master.config(), self.master.node().vault.secrets());
        let verifies = config.require_minion_sign_messages || config.drop_messages_signature_fail;
        let mut checks = Checks::new().verify_signature(verifies);
        if let Some(ttl) = config.request_server_ttl {
            checks = checks.ttl(ttl, SystemTime::now());
        }
        let open = move || {
            let MinionEntry { id, key, cache, .. } = &*entry;
            secrets
                .epochs()
                .map(|epoch| sealed.open(&epoch.session_key(id, key), key, cache, checks))
                .find(|opened| !matches!(opened, Err(OpenError::WrongKey)))
                .unwrap_or(Err(OpenError::WrongKey))
        };
        self.master.pool().sized(size, open).await
    }

    /// Unlike in Salt, a signature that is required must also be valid.
    fn check_signature(&self, signature: SignatureState) -> Result<(), &'static str> {
        match signature {
            SignatureState::Absent if self.master.config().require_minion_sign_messages => {
                Err("it is not signed, and require_minion_sign_messages is set")
            }
            SignatureState::Invalid => Err("its signature does not match the minion's key"),
            SignatureState::Absent | SignatureState::Unchecked | SignatureState::Valid => Ok(()),
        }
    }
}

fn jid_of(request: &Opened) -> Option<field::DisplayValue<Jid>> {
    request.load.fields().get("jid")?.as_str()?.parse().ok().map(field::display)
}
