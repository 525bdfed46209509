//! The messages by which ZeroMQ and WebSocket subscribers prove their ids. They are this library's
//! addition to Salt's protocol, and travel only on a link whose two ends have agreed to them.
//!
//! Each is a packed list that starts with its name. No publish and no subscription is a list.

use bytes::Bytes;

use super::Error;
use crate::msgpack::{self, Limits};
use crate::{MinionId, Value};

/// The longest challenge. A master's has 24 bytes, and each relay adds 16.
pub const MAX_CHALLENGE_BYTES: usize = 256;
/// The most tickets in one [`Notice::Address`]. A longer address is sent as several.
pub const MAX_ADDRESSED: usize = 512;
/// The field by which a minion that proves its id marks its start event, its returns and its pillar
/// requests. Without it, the master takes them for those of another daemon under the same id.
pub const PROOF_MARK: &str = "_proves_id";
const MAX_MAC_BYTES: usize = 64;
/// A name and at most four fields, none of them a list.
const LIMITS: Limits = Limits { max_depth: 1, max_values: 16 };

/// The number that a subscriber gives to one of its proofs. It is used once on its link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

/// A minion's claim that a publish link is its own.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Proof {
    /// The minion.
    pub id: MinionId,
    /// The challenge of the minion's own link. It starts with those of the links above.
    pub challenge: Bytes,
    /// The MAC of the challenge, which only the minion and its master can make.
    pub mac: Bytes,
}

impl Proof {
    /// A proof from its parts.
    pub fn new(id: MinionId, challenge: Bytes, mac: Bytes) -> Self {
        Self { id, challenge, mac }
    }
}

/// One message about proofs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// The publisher's first message. An empty challenge says that it takes no proofs.
    Challenge(Bytes),
    /// A subscriber asks for a minion's jobs.
    Prove(Ticket, Proof),
    /// The publisher accepts or refuses a proof, or revokes one that it had accepted.
    Verdict(Ticket, bool),
    /// A subscriber takes back a proof that was accepted.
    Withdraw(Ticket),
    /// The publisher says that its next publish is not for everyone behind the link.
    Address {
        /// The proofs of the minions that it is for.
        tickets: Vec<Ticket>,
        /// Whether it is also for the subscribers that have no proof.
        anonymous: bool,
    },
}

impl Notice {
    /// Whether a message is a notice, as opposed to a publish or a subscription.
    pub fn is_notice(message: &[u8]) -> bool {
        matches!(message.first(), Some(0x90..=0x9f))
    }

    /// The message to send.
    pub fn pack(&self) -> Bytes {
        let bytes = |bytes: &Bytes| Value::from(&**bytes);
        let fields: Vec<Value> = match self {
            Self::Challenge(challenge) => vec!["challenge".into(), bytes(challenge)],
            Self::Prove(Ticket(ticket), Proof { id, challenge, mac }) => {
                vec!["prove".into(), (*ticket).into(), id.into(), bytes(challenge), bytes(mac)]
            }
            Self::Verdict(Ticket(ticket), is_accepted) => {
                vec!["verdict".into(), (*ticket).into(), (*is_accepted).into()]
            }
            Self::Withdraw(Ticket(ticket)) => vec!["withdraw".into(), (*ticket).into()],
            Self::Address { tickets, anonymous } => {
                let tickets: Vec<u8> = tickets.iter().flat_map(|it| it.0.to_be_bytes()).collect();
                vec!["address".into(), tickets.into(), (*anonymous).into()]
            }
        };
        // A flat list of short values is within every limit.
        msgpack::pack(&Value::List(fields)).unwrap_or_default().into()
    }

    /// Reads a message. One with a name that later versions may add gives `None`.
    pub fn unpack(message: &[u8]) -> Result<Option<Self>, Error> {
        let malformed = || Error::Malformed("a bad notice about proofs");
        let list = msgpack::unpack_within(message, LIMITS).map_err(|_| malformed())?;
        let Some([Value::String(name), fields @ ..]) = list.as_list() else {
            return Err(malformed());
        };
        let notice = match name.as_str() {
            "challenge" | "prove" | "verdict" | "withdraw" | "address" => Self::read(name, fields),
            _ => return Ok(None),
        };
        notice.map(Some).ok_or_else(malformed)
    }

    fn read(name: &str, fields: &[Value]) -> Option<Self> {
        let ticket = |value: &Value| value.as_u64().map(Ticket);
        let bytes = |value: &Value, most: usize| {
            value.as_bytes().filter(|bytes| bytes.len() <= most).map(Bytes::copy_from_slice)
        };
        Some(match (name, fields) {
            ("challenge", [challenge]) => Self::Challenge(bytes(challenge, MAX_CHALLENGE_BYTES)?),
            ("prove", [number, id, challenge, mac]) => {
                let (id, challenge) =
                    (id.as_str()?.parse().ok()?, bytes(challenge, MAX_CHALLENGE_BYTES)?);
                Self::Prove(
                    ticket(number)?,
                    Proof { id, challenge, mac: bytes(mac, MAX_MAC_BYTES)? },
                )
            }
            ("verdict", [number, verdict]) => Self::Verdict(ticket(number)?, verdict.as_bool()?),
            ("withdraw", [number]) => Self::Withdraw(ticket(number)?),
            ("address", [tickets, anonymous]) => {
                let (tickets, []) = tickets.as_bytes()?.as_chunks() else { return None };
                let tickets = tickets.iter().map(|it| Ticket(u64::from_be_bytes(*it))).collect();
                Self::Address { tickets, anonymous: anonymous.as_bool()? }
            }
            _ => return None,
        })
    }
}
