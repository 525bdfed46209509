//! Sealing a master's replies.

use std::fmt;

use bytes::Bytes;
use salt_proto::msgpack::{self, Style};
use salt_proto::{PackedMap, Value};

use crate::crypticle::{USUAL_LEN, bulk_len};
use crate::encrypt::{MAX_LANES, Plaintext};
use crate::{
    EncryptionAlgorithm, Nonce, PublicKey, SealError, SigningAlgorithm, SymmetricKey, wire,
};

/// Seals the reply to one request, with the key that opened it.
#[derive(Debug)]
pub struct ReplySealer {
    pub(crate) session_key: SymmetricKey,
    pub(crate) minion_key: PublicKey,
    pub(crate) nonce: Nonce,
    pub(crate) encryption: EncryptionAlgorithm,
    pub(crate) signing: SigningAlgorithm,
}

/// A reply that is packed, and has yet to be encrypted.
pub struct PreparedReply(Plaintext);

impl ReplySealer {
    /// The packed reply. For `_pillar`, use [`pillar::seal`](crate::pillar::seal).
    ///
    /// A map with the key `serial` is refused: a stock minion would strip the key, and might drop
    /// the whole reply.
    pub fn seal(&self, reply: &Value) -> Result<Bytes, SealError> {
        self.prepare(reply, Vec::new())?.seal()
    }

    /// The first half of [`seal`](Self::seal). It reuses the memory of `buffer`.
    pub fn prepare(&self, reply: &Value, buffer: Vec<u8>) -> Result<PreparedReply, SealError> {
        wire::refuse_serial(reply.as_map())?;
        self.lay_out(buffer, bulk_len(reply), |out| msgpack::pack_into(out, reply, Style::Raw))
    }

    /// The same for a map whose large values are packed already.
    pub fn prepare_packed(
        &self,
        reply: &PackedMap,
        buffer: Vec<u8>,
    ) -> Result<PreparedReply, SealError> {
        wire::refuse_serial(Some(reply.fields()))?;
        if reply.packed("serial").is_some() {
            return Err(SealError::ReservedSerial);
        }
        self.lay_out(buffer, reply.packed_len(), |out| reply.pack_into(out, Style::Raw))
    }

    fn lay_out(
        &self,
        mut buffer: Vec<u8>,
        expected_len: usize,
        pack: impl FnOnce(&mut Vec<u8>) -> Result<(), msgpack::Error>,
    ) -> Result<PreparedReply, SealError> {
        buffer.clear();
        buffer.reserve_exact(USUAL_LEN + expected_len);
        buffer.resize(wire::HEADER_LEN, 0);
        Ok(PreparedReply(self.session_key.prepare(buffer, Some(&self.nonce), pack)?))
    }
}

impl PreparedReply {
    /// How many replies [`seal_all`](Self::seal_all) works on at once.
    pub const BATCH: usize = MAX_LANES;

    /// The packed, encrypted reply.
    pub fn seal(self) -> Result<Bytes, SealError> {
        Ok(wire::with_header(self.0.encrypt())?)
    }

    /// Seals each, under its own key. Large replies cost about a third less together than one by
    /// one, because the processor works on several at a time.
    pub fn seal_all(replies: Vec<Self>) -> Vec<Result<Bytes, SealError>> {
        let sealed = Plaintext::encrypt_all(replies.into_iter().map(|reply| reply.0).collect());
        sealed.into_iter().map(|buffer| Ok(wire::with_header(buffer)?)).collect()
    }
}

impl fmt::Debug for PreparedReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PreparedReply").finish_non_exhaustive()
    }
}
