//! Turning a handler's result into the bytes of a reply.

use std::sync::Arc;

use bytes::Bytes;
use salt_crypto::SealError;
use salt_crypto::request::{ReplySealer, plain_error};
use salt_proto::{Layout, Value};
use tracing::warn;

use super::result::Reply;
use super::sealing::Sealing;
use crate::Failure;
use crate::master::context::Context;
use crate::master::metrics::refused;
use crate::master::minions::Answer;

/// The reply by which a master refuses a return or an event for good. It is encrypted, so a minion
/// knows that sending the request again is pointless.
pub(super) const REFUSED: Value = Value::Bool(false);

/// Anyone can read an unencrypted error, so it does not give the reason.
const SEE_THE_LOG: &str = "the master could not serve the request: see its log";

pub(super) async fn encode(
    context: &Context,
    sealing: &Sealing,
    layout: Layout,
    result: Result<Reply, Failure>,
    sealer: &Arc<ReplySealer>,
) -> Answer {
    let reply = match result {
        Ok(packed @ Reply::Packed(_)) if layout == Layout::Flat => Some(packed),
        Ok(result) => Some(Reply::Value(layout.encode_success(result.into_value()))),
        Err(error) => layout.encode_failure(&error.to_string()).map(Reply::Value),
    };
    let sealed = match reply {
        Some(Reply::Value(Value::Nil)) => return Answer::Nil,
        Some(reply) => sealing.seal(context, reply, sealer).await,
        None => None,
    };
    Answer::Packed(sealed.map_or_else(|| plain_error(SEE_THE_LOG), |it| checked(context, it)))
}

/// Returns the sealed reply, or a plain error if sealing failed or the reply is too large.
pub(super) fn checked(context: &Context, sealed: Result<Bytes, SealError>) -> Bytes {
    let limit = context.config.max_message_size;
    match sealed {
        Ok(reply) if reply.len() <= limit => reply,
        Ok(reply) => {
            warn!("a reply of {} bytes is over `max_message_size` ({limit})", reply.len());
            refused("reply_too_large");
            plain_error("the reply is over the master's `max_message_size`")
        }
        Err(error) => {
            warn!(%error, "cannot seal the reply");
            plain_error(SEE_THE_LOG)
        }
    }
}
