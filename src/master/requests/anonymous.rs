//! Requests that anyone can send: sign-ins, and the few commands that travel in the clear.

use std::sync::Arc;

use bytes::Bytes;
use salt_crypto::request::{bad_load, plain_error};
use salt_proto::{Envelope, Excerpt, Load, Map, Value, msgpack};
use salt_transport::Responder;
use tokio::sync::Semaphore;

use super::{ClearRequest, Raw, Router};
use crate::Failure;
use crate::master::Master;
use crate::master::metrics::{self, refused};
use crate::master::sign_in::SignIns;
use crate::runtime::hook;

/// A sign-in with the largest key takes under 4 KiB. The rest is for its grains.
const MAX_SIGN_IN_BYTES: usize = 64 << 10;
/// How many requests may wait: a large fleet that comes back at once, and a storm of commands.
const MAX_WAITING_SIGN_INS: usize = 50_000;
const MAX_WAITING_COMMANDS: usize = 4096;
/// How many are served at once. The limit on sign-ins is above the limit on concurrent calls of the
/// acceptance hook, so a slow hook cannot hold up minions that are already accepted.
const MAX_ACTIVE_SIGN_INS: usize = 128;
const MAX_ACTIVE_COMMANDS: usize = 32;

pub(super) struct Anonymous {
    master: Master,
    router: Arc<Router>,
    sign_ins: Arc<SignIns>,
    sign_in_queue: Queue,
    command_queue: Queue,
    /// These can wait for a user's code, and must delay neither a job sent with a key nor each other.
    login_queue: Queue,
    token_queue: Queue,
    wheel_queue: Queue,
}

/// Requests wait here still packed, since unpacked they can take thirty times the memory.
struct Queue {
    name: &'static str,
    waiting: Arc<Semaphore>,
    active: Semaphore,
}

impl Anonymous {
    pub(super) fn new(master: Master, router: Arc<Router>, sign_ins: Arc<SignIns>) -> Self {
        let queue = |name, waiting, active| Queue {
            name,
            waiting: Arc::new(Semaphore::new(waiting)),
            active: Semaphore::new(active),
        };
        let sign_in_queue = queue("sign_ins", MAX_WAITING_SIGN_INS, MAX_ACTIVE_SIGN_INS);
        let command_queue = queue("tools", MAX_WAITING_COMMANDS, MAX_ACTIVE_COMMANDS);
        let login_queue = queue("logins", MAX_WAITING_COMMANDS, MAX_ACTIVE_COMMANDS);
        let token_queue = queue("tokens", MAX_WAITING_COMMANDS, MAX_ACTIVE_COMMANDS);
        let wheel_queue = queue("wheel", MAX_WAITING_COMMANDS, MAX_ACTIVE_COMMANDS);
        Self {
            master,
            router,
            sign_ins,
            sign_in_queue,
            command_queue,
            login_queue,
            token_queue,
            wheel_queue,
        }
    }

    pub(super) fn receive(
        self: &Arc<Self>,
        load: &Map,
        packed: Bytes,
        responder: Responder,
        publish_port: u16,
    ) {
        let peer = responder.peer();
        match load.get("cmd").and_then(Value::as_str).unwrap_or_default() {
            "_auth" if packed.len() > MAX_SIGN_IN_BYTES => {
                tracing::warn!(%peer, "refused a sign-in of over {MAX_SIGN_IN_BYTES} bytes");
                refused("too_large");
                responder.send(bad_load());
            }
            "_auth" => self.enqueue(
                |this| &this.sign_in_queue,
                packed,
                responder,
                async move |this, envelope, responder| {
                    if let Some(reply) =
                        this.sign_ins.answer(envelope, &responder, publish_port).await
                    {
                        responder.send(reply);
                    }
                },
            ),
            // A minion in failover asks this way whether its first master is back.
            "ping" => responder.send(pack(&Map::new().with("cmd", "ping").into())),
            name if ClearRequest::NAMES.contains(&name) => {
                let options = load.get("kwargs").and_then(Value::as_map).unwrap_or(load);
                let is_login = |it: &Map| !it["eauth"].is_nil() && it["token"].is_nil();
                let has_token = [load, options].iter().any(|it| !it["token"].is_nil());
                let queue: fn(&Self) -> &Queue = match name {
                    _ if is_login(load) || is_login(options) => |this| &this.login_queue,
                    "mk_token" => |this| &this.login_queue,
                    "wheel" => |this| &this.wheel_queue,
                    _ if has_token => |this| &this.token_queue,
                    _ => |this| &this.command_queue,
                };
                self.enqueue(queue, packed, responder, async move |this, envelope, responder| {
                    let reply = this.serve_tool(envelope, &responder).await;
                    responder.send(reply.map_or_else(
                        |error| plain_error(&error.to_string()),
                        |reply| pack(&reply),
                    ));
                });
            }
            name => {
                tracing::warn!(%peer, command = %Excerpt::of(name), "refused a request that is not encrypted");
                refused("not_encrypted");
                responder.send(plain_error("this command is not served in the clear"));
            }
        }
    }

    fn enqueue<Fut: Future<Output = ()> + Send>(
        self: &Arc<Self>,
        queue: fn(&Self) -> &Queue,
        packed: Bytes,
        responder: Responder,
        serve: impl FnOnce(Arc<Self>, Envelope, Responder) -> Fut + Send + 'static,
    ) {
        let Ok(permit) = Arc::clone(&queue(self).waiting).try_acquire_owned() else {
            tracing::warn!(peer = %responder.peer(), "refused a sign-in or a command: too many are waiting");
            refused("queue_full");
            return responder.send(bad_load());
        };
        let (this, permit) = (Arc::clone(self), (permit, metrics::queued(queue(self).name)));
        self.master.context().requests.spawn(async move {
            let _permits = (queue(&this).active.acquire().await, permit);
            if let Ok(envelope) = Envelope::unpack(&packed) {
                // Boxed, so that a request that waits does not carry the state of one being served.
                Box::pin(serve(Arc::clone(&this), envelope, responder)).await;
            }
        });
    }

    async fn serve_tool(
        &self,
        envelope: Envelope,
        responder: &Responder,
    ) -> Result<Value, Failure> {
        let mut fields = if let Load::Clear(fields) = envelope.load { fields } else { Map::new() };
        let name: String = fields.remove("cmd").unwrap_or_default().decode()?;
        let peer = responder.peer();
        let Some(handler) = self.router.clear.get(&name) else {
            tracing::warn!(%peer, command = name, "refused a command: no service handles Salt's tools");
            return Err("this master does not serve Salt's command-line tools".into());
        };
        let request =
            ClearRequest { command: Raw::new(name, fields), master: self.master.clone(), peer };
        hook::call(handler, request).await.map_err(|error| {
            tracing::warn!(%peer, %error, "a command of Salt's tools failed");
            "the master could not serve the command: see its log".into()
        })
    }
}

fn pack(reply: &Value) -> Bytes {
    msgpack::pack(reply).map_or_else(|error| plain_error(&error.to_string()), Bytes::from)
}
