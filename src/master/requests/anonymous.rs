//! Requests that anyone can send: sign-ins, and the few commands that travel in the clear.

use std::sync::Arc;

use bytes::Bytes;
use salt_crypto::request::{bad_load, plain_error};
use salt_proto::{Envelope, Excerpt, Load, Map, Value, msgpack};
use salt_transport::Responder;
use tokio::sync::Semaphore;

use crate::Failure;
use crate::master::metrics::{self, refused};
use crate::master::requests::dispatch::Dispatcher;
use crate::master::{ClearRequest, Raw};
use crate::runtime::tasks::catch_panic;

/// A sign-in with the largest key takes under 4 KiB, which leaves room for its grains.
const MAX_SIGN_IN_BYTES: usize = 64 << 10;

/// Requests wait here still packed, since unpacked they can take thirty times the memory.
pub(crate) struct Queue {
    name: &'static str,
    places: Arc<Semaphore>,
    turns: Semaphore,
}

impl Queue {
    /// Holds a large fleet that returns at once. There are more turns than calls of the
    /// acceptance hook, so a slow inventory does not hold up minions that are known.
    pub(crate) fn for_sign_ins() -> Self {
        Self { name: "sign_ins", places: Semaphore::new(50_000).into(), turns: Semaphore::new(128) }
    }

    pub(crate) fn for_tools() -> Self {
        Self { name: "tools", places: Semaphore::new(4096).into(), turns: Semaphore::new(32) }
    }
}

impl Dispatcher {
    pub(crate) fn receive_clear(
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
                |this| &this.sign_ins,
                packed,
                responder,
                async move |this, envelope, responder| {
                    if let Some(reply) = this.sign_in(envelope, &responder, publish_port).await {
                        responder.send(reply);
                    }
                },
            ),
            // A minion in failover asks this way whether its first master is back.
            "ping" => responder.send(pack(&Map::new().with("cmd", "ping").into())),
            name if ClearRequest::NAMES.contains(&name) => {
                self.enqueue(
                    |this| &this.tools,
                    packed,
                    responder,
                    async move |this, envelope, responder| {
                        let reply = this.serve_tool(envelope, &responder).await;
                        responder.send(reply.map_or_else(
                            |error| plain_error(&error.to_string()),
                            |reply| pack(&reply),
                        ));
                    },
                );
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
        let Ok(place) = Arc::clone(&queue(self).places).try_acquire_owned() else {
            tracing::warn!(peer = %responder.peer(), "refused a sign-in or a command: too many are waiting");
            refused("queue_full");
            return responder.send(bad_load());
        };
        let (this, place) = (Arc::clone(self), (place, metrics::queued(queue(self).name)));
        self.master.shared.life.requests.spawn(async move {
            let _turn = (queue(&this).turns.acquire().await, place);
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
        let (running, peer) = (self.master.shared.running()?, responder.peer());
        let Some(hook) = running.hooks.clear.get(&name) else {
            tracing::warn!(%peer, command = name, "refused a command: no service handles Salt's tools");
            return Err("this master does not serve Salt's command-line tools".into());
        };
        let request =
            ClearRequest { command: Raw { name, fields }, master: self.master.clone(), peer };
        catch_panic(async { hook(request).await }).await.map_err(|error| {
            tracing::warn!(%peer, %error, "a command of Salt's tools failed");
            "the master could not serve the command: see its log".into()
        })
    }
}

fn pack(reply: &Value) -> Bytes {
    msgpack::pack(reply).map_or_else(|error| plain_error(&error.to_string()), Bytes::from)
}
