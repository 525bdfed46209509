use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use salt_proto::msgpack::{self, Limits, Style};
use salt_proto::{Envelope, Excerpt, Load, Map, PackedMap, Value};

use super::signed_bytes;
use crate::sign_in::Accepted;
use crate::{Credentials, CrypticleError, Nonce, SealError, wire};

/// The commands for which a protocol-2 master checks `tok`. Others would pass it on to the event
/// bus or the job cache.
const V2_TOK_COMMANDS: [&str; 12] = [
    "_file_recv",
    "_master_tops",
    "_mine",
    "_mine_delete",
    "_mine_flush",
    "_mine_get",
    "_minion_event",
    "minion_pub",
    "minion_publish",
    "minion_runner",
    "pub_ret",
    "revoke_auth",
];

/// A request that awaits its reply.
#[derive(Debug)]
pub struct Pending {
    pub(crate) accepted: Accepted,
    pub(crate) nonce: Nonce,
}

/// A reply that is not the master's sealed answer to this request.
///
/// Anyone on the path can cause each of these.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReplyError {
    /// The plain `bad load`.
    #[error("the master refused the request: the session has ended, or the clocks differ too much")]
    BadLoad,
    /// Other plain text: a stock master failed before or after the handler.
    #[error("the master could not handle the request: {0}")]
    Exception(Excerpt),
    /// An unencrypted `{error}` map.
    #[error("the master failed the request: {0}")]
    Failed(Excerpt),
    /// The request is over the size limit of the master, or of a broker on the way to it.
    #[error("the master failed the request: {0}")]
    TooLarge(Excerpt),
    /// A member of a stock cluster is not ready. Send again later, without signing in.
    #[error("the master's cluster is not ready")]
    ClusterRetry,
    /// A plain nil. Stock minions take it for success, but it proves nothing.
    #[error("the master's reply is empty and not encrypted")]
    PlainNil,
    /// A crypticle that does not open.
    #[error(transparent)]
    Crypticle(#[from] CrypticleError),
    /// Anything else.
    #[error("the master's reply is neither encrypted nor a known error")]
    Garbage,
}

impl ReplyError {
    /// Whether signing in again, and then sending the request again, can help.
    pub fn needs_sign_in(&self) -> bool {
        matches!(
            self,
            Self::BadLoad | Self::Exception(_) | Self::Crypticle(CrypticleError::WrongKey)
        )
    }
}

/// Seals a load, which holds `cmd` and the command's arguments, and gives the packed envelope.
///
/// The fields `id`, `nonce`, `ts`, `tok` and `sig` are set here, as the master's protocol wants
/// them, and replace any in the load. A packed field stays packed, unless the load is to be signed.
pub fn seal(
    accepted: &Accepted,
    load: impl Into<PackedMap>,
    now: SystemTime,
) -> Result<(Bytes, Pending), SealError> {
    let mut load = load.into();
    wire::refuse_serial(Some(load.fields()))?;
    let credentials = accepted.credentials();
    let is_v3 = accepted.protocol() >= wire::VERSION;
    let cmd = wire::text(load.fields(), "cmd").unwrap_or_default();
    // A protocol-2 master passes the fields of `_file_envs` on as keyword arguments.
    let wants_id = is_v3 || cmd != "_file_envs";
    let wants_tok = is_v3 || V2_TOK_COMMANDS.contains(&cmd);
    let wants_sig = credentials.sign_messages && (is_v3 || cmd == "_return");

    for field in ["id", "nonce", "ts", "tok", "sig"] {
        load.take_packed(field);
    }
    if wants_id {
        load.fields_mut().insert("id", credentials.id.as_str());
    }
    if is_v3 {
        let ts = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        load.fields_mut().insert("ts", ts);
    }
    if wants_sig {
        load = sign(credentials, &load)?.into();
    }
    if wants_tok {
        load.fields_mut().insert("tok", credentials.tok());
    }
    let nonce = Nonce::generate();
    load.fields_mut().insert("nonce", nonce);
    let sealed = accepted.request_key().seal_load(&load)?;

    let mut envelope = Envelope::new(Load::Sealed(sealed.into()));
    envelope.version = Some(accepted.protocol());
    envelope.id = is_v3.then(|| credentials.id.as_str().to_owned());
    envelope.enc_algo = Some(credentials.encryption.to_string());
    envelope.sig_algo = Some(credentials.signing.to_string());
    Ok((envelope.pack()?, Pending { accepted: accepted.clone(), nonce }))
}

/// The master packs the load again to verify it, by when bytes that are UTF-8 have become text. So
/// we sign the load as it will arrive.
fn sign(credentials: &Credentials, load: &PackedMap) -> Result<Map, SealError> {
    let arrived = msgpack::unpack(&load.pack(Style::Raw)?)?.into_map().unwrap_or_default();
    let signature = credentials.key.sign(credentials.signing, &signed_bytes(&arrived)?)?;
    Ok(arrived.with("sig", Value::Bytes(signature)))
}

impl Pending {
    /// Opens the packed reply, with the key that sealed the request. For `_pillar`, use
    /// [`pillar::open`](crate::pillar::open).
    pub fn open(&self, reply: &[u8]) -> Result<Value, ReplyError> {
        if let Some(sealed) = wire::long_string(reply) {
            // Plain errors and crypticles have one type, so only the MAC tells them apart.
            match self.accepted.request_key().open(sealed, Some(&self.nonce)) {
                Err(CrypticleError::WrongKey) if str::from_utf8(sealed).is_ok() => {}
                opened => return Ok(opened?),
            }
        }
        let plain = msgpack::unpack_within(reply, Limits::CLEAR);
        Err(plain.map_or(ReplyError::Garbage, |plain| classify(&plain)))
    }
}

fn classify(plain: &Value) -> ReplyError {
    let retry = plain.get("load").unwrap_or(plain).get("cluster_retry");
    match plain {
        Value::Nil => ReplyError::PlainNil,
        Value::String(text) if text == wire::BAD_LOAD => ReplyError::BadLoad,
        Value::String(text) if !text.is_empty() => ReplyError::Exception(Excerpt::of(text)),
        _ if retry == Some(&Value::Bool(true)) => ReplyError::ClusterRetry,
        _ => match (plain.get("error").map(wire::excerpt), plain.get(wire::TOO_LARGE)) {
            (Some(reason), Some(Value::Bool(true))) => ReplyError::TooLarge(reason),
            (Some(reason), _) => ReplyError::Failed(reason),
            (None, _) => ReplyError::Garbage,
        },
    }
}
