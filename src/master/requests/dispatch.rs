//! The one way from a request port to a handler, and back.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use salt_crypto::request::{Checks, OpenError, Opened, ReplySealer, Sealed, SignatureState};
use salt_crypto::request::{bad_load, plain_error};
use salt_proto::commands::{JobReturn, PillarRequest};
use salt_proto::{Command, Envelope, Excerpt, Jid, Layout, Load, Value};
use salt_transport::{Incoming, Responder};
use tracing::{Instrument, debug, field, info_span, warn};

use crate::Failure;
use crate::keys::Gate;
use crate::master::metrics::{self, Stopwatch, refused};
use crate::master::minions::registry::MinionEntry;
use crate::master::requests::anonymous::Queue;
use crate::master::requests::in_flight::{InFlight, MAX_IN_FLIGHT};
use crate::master::requests::replay::{Answer, Sighting};
use crate::master::requests::request::Origin;
use crate::master::requests::router::{REFUSED, Route, Router};
use crate::master::{Master, Next, Raw, Request, Shared};
use crate::runtime::tasks::{MAX_INLINE_BYTES, catch_panic, sized, weight};

pub(crate) struct Dispatcher {
    pub(crate) master: Master,
    pub(crate) router: Arc<Router>,
    pub(crate) gate: Gate,
    pub(crate) sign_ins: Queue,
    pub(crate) tools: Queue,
}

impl Dispatcher {
    pub(crate) fn new(master: Master, router: Router, gate: Gate) -> Arc<Self> {
        Arc::new(Self {
            master,
            router: Arc::new(router),
            gate,
            sign_ins: Queue::for_sign_ins(),
            tools: Queue::for_tools(),
        })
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
                return responder.send(plain_error(&error.to_string()));
            }
        };
        let sealed = match Envelope::unpack(&packed) {
            Ok(Envelope { load: Load::Clear(load), .. }) => {
                return self.receive_clear(&load, packed, responder, publish_port);
            }
            Ok(envelope) => Sealed::parse(envelope).map_err(Failure::from),
            Err(error) => Err(error.into()),
        };
        match sealed {
            Ok(sealed) => {
                let (this, size) = (Arc::clone(self), packed.len());
                self.master.shared.life.requests.spawn(async move {
                    match this.serve(sealed, size, &responder).await {
                        // Otherwise a minion that reads no replies could pile them up on new links.
                        Some((reply, Some(place))) => responder.send_holding(reply, place),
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
        let (shared, peer) = (&self.master.shared, link.peer());
        let accepted = || shared.member(sealed.claimed_id().as_str());
        let claimed = accepted();
        let room = claimed.as_ref().map(|member| {
            member.allowance.room_for(size, shared.is_sealed_by(member, &sealed, size))
        });
        let room = OptionFuture::from(room).await;
        // The key may have been deleted during a wait.
        let member = if matches!(room, Some(Some(_))) { accepted() } else { claimed.clone() };
        let Some(member) = member else {
            warn!(minion = %sealed.claimed_id(), %peer, "refused a request: the minion's key is not accepted");
            refused("not_accepted");
            return None;
        };
        let (master, claimed) = (Arc::clone(shared), Arc::clone(&member));
        let opened = match sized(size, move || master.open_request(&sealed, &claimed)).await {
            Ok(opened) => opened,
            // Each minion's first request after a restart of the master.
            Err(error @ OpenError::WrongKey) => {
                debug!(minion = %member.id, %peer, %error, "refused a request");
                refused("wrong_key");
                return None;
            }
            Err(error) => {
                warn!(minion = %member.id, %peer, %error, "refused a request");
                refused("invalid");
                return None;
            }
        };
        link.authenticate();
        let span = info_span!("request", minion = %member.id, command = %Excerpt::of(&opened.cmd), jid = jid_of(&opened));
        let origin =
            Origin { master: self.master.clone(), member: Arc::clone(&member), peer, size };
        let (command, stopwatch) = (self.label(&opened.cmd), Stopwatch::start());
        let place = InFlight::enter(&member);
        let reply = if place.is_some() {
            self.answer(origin, opened).instrument(span).await
        } else {
            warn!(parent: &span, "refused a request: the minion has {MAX_IN_FLIGHT} under way");
            refused("too_many");
            plain_error("this minion has too many requests under way")
        };
        metrics::request_answered(command, stopwatch);
        Some((reply, place))
    }

    /// A peer must not be able to make up labels.
    fn label(&self, command: &str) -> &'static str {
        let known = cfg!(feature = "metrics").then(|| self.router.routes.get_key_value(command));
        known.flatten().map_or("other", |(name, _)| name)
    }

    async fn answer(&self, origin: Origin, opened: Opened) -> Bytes {
        let Opened { cmd, nonce, signature, load, sealer, .. } = opened;
        let (shared, member) = (&self.master.shared, Arc::clone(&origin.member));
        let Some(route) = self.router.find(&cmd) else {
            warn!("refused a request: no service handles this command");
            refused("unknown_command");
            return plain_error("this master does not serve the command");
        };
        if let (JobReturn::NAME, Err(reason)) = (cmd.as_str(), shared.judge_signature(signature)) {
            warn!("refused a return: {reason}");
            refused("signature");
            return seal(&sealer, &REFUSED);
        }

        let nonce = shared.hasher.hash_one(nonce);
        let request = Request { origin, body: Raw { name: cmd, fields: load.into_map() } };
        if request.name == PillarRequest::NAME {
            // Boxed, so that every other request's task stays small.
            return Box::pin(self.serve_pillar(route, request, sealer, nonce)).await;
        }
        let sealer = Arc::new(sealer);
        let sighting =
            if route.read_only { Sighting::First } else { member.state().replay.see(nonce) };
        if !matches!(sighting, Sighting::First) {
            metrics::request_repeated();
        }
        let answer = match sighting {
            Sighting::Answered(answer) => answer,
            Sighting::Running(answer) => answer.wait().await.clone(),
            Sighting::First => {
                shared.heard_from(&member, request.peer());
                let answer =
                    self.encode(route.layout, self.run(route, request).await, &sealer).await;
                if !route.read_only {
                    member.state().replay.finish(nonce, &answer);
                }
                answer
            }
        };
        match answer {
            Answer::Nil => seal(&sealer, &Value::Nil),
            Answer::Packed(reply) => reply,
        }
    }

    pub(crate) async fn run(
        &self,
        route: &Arc<Route>,
        request: Request<Raw>,
    ) -> Result<Value, Failure> {
        let result =
            catch_panic(Next::start(Arc::clone(&self.router), Arc::clone(route)).run(request))
                .await;
        result.inspect_err(|error| {
            warn!(error = %Excerpt::of(error.to_string()), "the request failed");
            metrics::request_failed();
        })
    }

    async fn encode(
        &self,
        layout: Layout,
        result: Result<Value, Failure>,
        sealer: &Arc<ReplySealer>,
    ) -> Answer {
        let reply = match result {
            Ok(result) => Some(layout.encode_success(result)),
            Err(error) => layout.encode_failure(&error.to_string()),
        };
        let packed = match reply {
            Some(Value::Nil) => return Answer::Nil,
            Some(reply) if weight(&reply) <= MAX_INLINE_BYTES => seal(sealer, &reply),
            Some(reply) => {
                let sealer = Arc::clone(sealer);
                self.master.pool().compute(move || seal(&sealer, &reply)).await
            }
            // This travels in the clear, so it gives no reason.
            None => plain_error(SEE_THE_LOG),
        };
        Answer::Packed(self.within_limit(packed))
    }

    pub(crate) fn within_limit(&self, reply: Bytes) -> Bytes {
        let (size, limit) = (reply.len(), self.master.shared.config.max_message_size);
        if size <= limit {
            return reply;
        }
        warn!("a reply of {size} bytes is over `max_message_size` ({limit})");
        refused("reply_too_large");
        plain_error("the reply is over the master's `max_message_size`")
    }
}

const SEE_THE_LOG: &str = "the master could not serve the request: see its log";

fn jid_of(request: &Opened) -> Option<field::DisplayValue<Jid>> {
    request.load.fields().get("jid")?.as_str()?.parse().ok().map(field::display)
}

fn seal(sealer: &ReplySealer, reply: &Value) -> Bytes {
    or_plain_error(sealer.seal(reply))
}

pub(crate) fn or_plain_error(sealed: Result<Bytes, salt_crypto::SealError>) -> Bytes {
    sealed.unwrap_or_else(|error| {
        warn!(%error, "cannot seal the reply");
        plain_error(SEE_THE_LOG)
    })
}

impl Shared {
    async fn is_sealed_by(&self, member: &Arc<MinionEntry>, sealed: &Sealed, size: usize) -> bool {
        let (secrets, member, sealed) = (self.vault.secrets(), Arc::clone(member), sealed.clone());
        sized(size, move || {
            let mut keys = secrets.epochs().map(|epoch| epoch.session_key(&member.id, &member.key));
            keys.any(|key| sealed.is_sealed_with(&key))
        })
        .await
    }

    fn open_request(&self, sealed: &Sealed, member: &MinionEntry) -> Result<Opened, OpenError> {
        let mut checks = Checks::new().verify_signature(self.checks_signatures());
        if let Some(ttl) = self.config.request_server_ttl {
            checks = checks.ttl(ttl, SystemTime::now());
        }
        let (secrets, MinionEntry { id, key, cache, .. }) = (self.vault.secrets(), member);
        let mut attempts = secrets
            .epochs()
            .map(|epoch| sealed.open(&epoch.session_key(id, key), key, cache, checks));
        attempts
            .find(|opened| !matches!(opened, Err(OpenError::WrongKey)))
            .unwrap_or(Err(OpenError::WrongKey))
    }

    fn checks_signatures(&self) -> bool {
        self.config.require_minion_sign_messages || self.config.drop_messages_signature_fail
    }

    /// Unlike Salt, demanding a signature also demands that it be right.
    fn judge_signature(&self, signature: SignatureState) -> Result<(), &'static str> {
        match signature {
            SignatureState::Absent if self.config.require_minion_sign_messages => {
                Err("it is not signed, and require_minion_sign_messages is set")
            }
            SignatureState::Invalid => Err("its signature does not match the minion's key"),
            SignatureState::Absent | SignatureState::Unchecked | SignatureState::Valid => Ok(()),
        }
    }
}
