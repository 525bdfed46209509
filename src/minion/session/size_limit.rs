//! Recognising a master that refuses a request for its size by closing the connection.
//!
//! That looks like a network fault, after which the request would be sent again for ever.

use std::time::Duration;

use bytes::Bytes;
use salt_proto::{Map, Value, msgpack};
use salt_transport::{Error, RequestError};

use super::channel::Channel;

/// A stock WebSocket master closes the connection at a message of this size. No option changes it.
pub(crate) const STOCK_WEBSOCKET_LIMIT: usize = 4 << 20;
/// More than a ping takes besides its padding.
const PING_OVERHEAD: usize = 1 << 10;
/// No master's limit is so low, so a smaller request is never blamed for a closed connection.
const SMALL_BYTES: usize = 64 << 10;
/// How often in a row a master that answers pings may close the connection on one request.
const MAX_CLOSES: u32 = 20;

/// Why a request will never get through.
#[derive(Debug, thiserror::Error)]
pub(super) enum TooLarge {
    #[error("a message of {0} bytes is over the 4 MiB that a stock WebSocket master takes")]
    ForStockWebSocket(usize),
    #[error(
        "the master closed the connection {MAX_CLOSES} times in a row on this message of {0} \
         bytes: it may be far over the master's `max_message_size`"
    )]
    Probably(usize),
}

/// Counts the consecutive attempts at one request that ended in a closed connection.
#[derive(Default)]
pub(super) struct Closes(u32);

impl Closes {
    /// Takes note of a failed attempt, and says whether its size is to blame.
    pub(super) async fn diagnose(
        &mut self,
        channel: &Channel,
        size: usize,
        timeout: Duration,
        error: &RequestError,
    ) -> Option<TooLarge> {
        let earlier = std::mem::take(&mut self.0);
        if size <= SMALL_BYTES || !was_closed(error) {
            return None;
        }
        let send = |packed| channel.client.request(packed, timeout);
        let protocol = channel.grant().map(|grant| grant.accepted.protocol());
        if let Some(protocol) = protocol
            && hit_stock_websocket_limit(size, error, protocol, send).await
        {
            return Some(TooLarge::ForStockWebSocket(size));
        }
        if channel.is_answering().await {
            self.0 = earlier + 1;
        }
        (self.0 >= MAX_CLOSES).then_some(TooLarge::Probably(size))
    }
}

/// Whether a request of this size failed because a stock WebSocket master does not take it.
///
/// It tries a ping just over the limit and one just under it. This library's master takes both, and
/// a bad network does not tell them apart.
pub(crate) async fn hit_stock_websocket_limit<
    Reply: Future<Output = Result<Bytes, RequestError>>,
>(
    size: usize,
    error: &RequestError,
    protocol: impl Into<Value> + Copy,
    send: impl Fn(Bytes) -> Reply,
) -> bool {
    let ping = async |padding| {
        // The padding is outside the load, which a stock master would send back.
        let envelope = Map::new()
            .with("enc", "clear")
            .with("version", protocol)
            .with("load", Map::new().with("cmd", "ping"))
            .with("padding", Value::Bytes(vec![b' '; padding]));
        let packed = msgpack::pack(&envelope.into()).ok()?;
        Some(send(packed.into()).await.map(drop))
    };
    size >= STOCK_WEBSOCKET_LIMIT
        && was_closed(error)
        && matches!(ping(STOCK_WEBSOCKET_LIMIT).await, Some(Err(error)) if was_closed(&error))
        && matches!(ping(STOCK_WEBSOCKET_LIMIT - PING_OVERHEAD).await, Some(Ok(())))
}

fn was_closed(error: &RequestError) -> bool {
    error.may_have_arrived() && matches!(error.cause(), Error::Closed | Error::Io(_))
}
