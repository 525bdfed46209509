//! The records that members encrypt and store in NATS: MessagePack maps with these fields. Members
//! of other releases read them, so a change that an older one would misread needs a new
//! `seal::FORMAT`.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use salt_crypto::{EpochSecret, SymmetricKey};
use salt_proto::msgpack::{self, Style};
use salt_proto::{Jid, MinionId, Value};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};
use zeroize::{Zeroize, Zeroizing};

use super::error::Error;
use crate::keys::{KeyRecord, KeyState};
use crate::master::minions::Namesake;
pub(crate) use crate::runtime::timestamp::Timestamp;

/// Written once, by the founder.
#[derive(Serialize, Deserialize)]
pub(super) struct Identity {
    /// Random, to tell a cluster from one that is founded again under its name.
    pub(super) founding: String,
    pub(super) key_pair: String,
    /// Under `master_sign_pubkey`, the fingerprint of the signing key.
    pub(super) signer: Option<String>,
    /// Whether the founder has no folder of keys, in which case any other founder can finish the
    /// founding.
    #[serde(default)]
    pub(super) imports_nothing: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Secrets {
    pub(crate) publish_key: String,
    pub(crate) earlier_publish_key: Option<String>,
    /// The version of the record that brought `publish_key`.
    pub(crate) publish_key_since: u64,
    pub(crate) epoch: String,
    pub(crate) earlier_epoch: Option<String>,
    pub(crate) epoch_began: Timestamp,
}

impl Secrets {
    pub(crate) fn generate(version: u64) -> Self {
        Self {
            publish_key: SymmetricKey::generate().export().to_string(),
            earlier_publish_key: None,
            publish_key_since: version,
            epoch: EpochSecret::generate().export().to_string(),
            earlier_epoch: None,
            epoch_began: Timestamp::now(),
        }
    }
}

impl Drop for Secrets {
    fn drop(&mut self) {
        self.publish_key.zeroize();
        self.earlier_publish_key.zeroize();
        self.epoch.zeroize();
        self.earlier_epoch.zeroize();
    }
}

/// The keys and revocations of one id. After a deletion the record stays, without keys.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct MinionKeys {
    pub(super) minion: MinionId,
    /// Each key's state and PEM.
    pub(super) keys: Vec<(String, String)>,
    /// The version of the last record that took an accepted key away, or 0.
    pub(super) revoked_at: u64,
    /// Oldest first. Members of an earlier release drop it, so read it through `revocations()`.
    #[serde(default)]
    revocations: Vec<Revoked>,
}

/// The most revocations to list for one id. Older ones are folded into one entry that stands for
/// any key.
const MAX_REVOCATIONS: usize = 1024;

/// A hash that identifies a key. All damaged keys have the same digest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct KeyDigest(String);

impl KeyDigest {
    pub(crate) fn of(record: &KeyRecord) -> Self {
        let hash = record.key().map(|key| Sha256::digest(key.to_pem()));
        Self(hex::encode(hash.as_ref().and_then(|hash| hash.get(..16)).unwrap_or_default()))
    }
}

/// An accepted key that was deleted, rejected or replaced.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Revoked {
    /// The version of the record that did it.
    pub(super) at: u64,
    /// `None` stands for any number of unknown keys, up to `at`.
    pub(super) key: Option<KeyDigest>,
    /// Random, to tell it from a revocation that got the same version after NATS was rolled back.
    pub(super) nonce: u64,
}

impl MinionKeys {
    /// A record that holds no key.
    pub(super) fn new(minion: MinionId, revoked_at: u64) -> Self {
        Self { minion, keys: Vec::new(), revoked_at, revocations: Vec::new() }
    }

    pub(super) fn revocations(&self) -> impl Iterator<Item = Revoked> {
        let listed = self.revocations.last().map_or(0, |last| last.at);
        let unlisted = Revoked { at: self.revoked_at, key: None, nonce: 0 };
        self.revocations.iter().cloned().chain((listed < self.revoked_at).then_some(unlisted))
    }

    pub(super) fn was_revoked(&self, key: &KeyDigest) -> bool {
        self.revocations().any(|revoked| revoked.key.is_none_or(|its| its == *key))
    }

    /// The record of this `version` that holds `records` instead. `None` if they are held already.
    pub(super) fn replaced_by(&self, records: &[KeyRecord], version: u64) -> Option<Self> {
        let old = self.records();
        if old == records {
            return None;
        }
        let (mut revoked_at, mut revocations) =
            (self.revoked_at, Vec::from_iter(self.revocations()));
        let accepted = old.iter().find(|old| old.state() == KeyState::Accepted);
        if let Some(revoked) = accepted.filter(|old| !records.contains(old)) {
            let (key, nonce) = (Some(KeyDigest::of(revoked)), fastrand::u64(1..));
            revocations.push(Revoked { at: version, key, nonce });
            revoked_at = version;
        }
        if revocations.len() > MAX_REVOCATIONS {
            revocations.remove(0);
            if let Some(oldest) = revocations.first_mut() {
                oldest.key = None;
            }
        }
        let keys = records.iter().map(|record| (record.state().to_string(), record.to_pem()));
        Some(Self { minion: self.minion.clone(), keys: keys.collect(), revoked_at, revocations })
    }

    /// A denied key comes last.
    pub(super) fn records(&self) -> Vec<KeyRecord> {
        let record = |(state, pem): &(String, String)| {
            Some(KeyRecord::from_pem(self.minion.clone(), state.parse::<KeyState>().ok()?, pem))
        };
        let mut records: Vec<_> = self.keys.iter().filter_map(record).collect();
        records.sort_by_key(KeyRecord::state);
        records
    }
}

/// One message of the log.
#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    /// Random for each run of a member.
    pub(crate) member: u64,
    /// How far the sender had applied the state. A reader waits until it has done so too.
    pub(crate) after: u64,
    pub(crate) sent: Timestamp,
    pub(crate) body: Body,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Body {
    Job(Job),
    Return(Return),
    #[serde(rename = "news")]
    Heartbeat(Heartbeat),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Job {
    /// Above the sequence number of the last job in the log, and no higher than its own.
    pub(crate) serial: u64,
    /// A random number by which the sender recognises its job in the log.
    pub(crate) ticket: u64,
    pub(crate) load: Packed,
    pub(crate) matched: Vec<MinionId>,
    pub(crate) uncertain: Vec<MinionId>,
    pub(crate) missing: Vec<String>,
    /// The target that the job was asked for with, if `load` has a narrower one. Earlier releases
    /// leave this and `kind` out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) asked_for: Option<Packed>,
    /// Packed, so that a later release can add kinds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) kind: Option<Packed>,
    /// The job's minions that may have a namesake, which the other members may not know yet.
    /// Earlier releases leave it out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) anonymous: Vec<MinionId>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Return {
    pub(crate) minion: MinionId,
    pub(crate) result: Packed,
    pub(crate) unprompted: bool,
    /// Whether a syndic reported it on the minion's behalf.
    pub(crate) reported: bool,
    /// Tells apart the returns that have no jid of their own. Earlier releases leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) stamp: Option<u64>,
}

/// What happened on a member. It is sent even when nothing did, as a sign of life.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    /// Counts up for each member.
    pub(crate) number: u64,
    pub(crate) events: Vec<Event>,
    #[serde(rename = "sightings")]
    pub(crate) presence: Vec<PresenceReport>,
    /// Whether `presence` has every minion, and not only those with a change.
    pub(crate) complete: bool,
    /// The members from which the sender needs a complete presence report.
    pub(crate) asks: Vec<u64>,
    pub(crate) leaving: bool,
    /// Earlier releases leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) holders: Option<Holders>,
}

/// The minions that have signed in on a member since its last heartbeat.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Holders {
    /// The id of the publish key in force there. The member hands out no earlier key from now on.
    pub(crate) current_key: String,
    /// The id of a publish key, and the minions that were given it.
    pub(crate) by_key: Vec<(String, Vec<MinionId>)>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Event {
    SignIn {
        minion: MinionId,
        outcome: String,
        peer: String,
    },
    Started {
        minion: MinionId,
    },
    Fired {
        minion: MinionId,
        tag: String,
        data: Packed,
        batched: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        fields: Option<Packed>,
    },
    Delegated {
        syndic: MinionId,
        jid: Jid,
        minions: Vec<MinionId>,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PresenceReport {
    pub(crate) minion: MinionId,
    pub(crate) at: Timestamp,
    pub(crate) linked: bool,
    /// Whether the link gave a proof, and not a hello. Earlier releases leave this and `namesake` out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) proven: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) namesake: Option<Namesake>,
}

/// The latest value of one minion in one bank.
#[derive(Serialize, Deserialize)]
pub(crate) struct Datum {
    pub(crate) bank: String,
    pub(crate) minion: MinionId,
    pub(crate) version: u64,
    /// As in [`Entry`].
    pub(crate) after: u64,
    pub(crate) value: Packed,
}

/// A minion's value, packed by itself, so that its depth and size cannot spoil the record around it.
#[derive(Clone)]
pub(crate) struct Packed(pub(crate) Bytes);

impl Packed {
    /// It goes through [`Value`], which keeps Salt's extension types as they are.
    pub(crate) fn new(value: &impl Serialize) -> Result<Self, Error> {
        let (value, mut packed) = (Value::encode(value).map_err(Error::invalid)?, Vec::new());
        msgpack::pack_into(&mut packed, &value, Style::Bin).map_err(Error::invalid)?;
        Ok(Self(packed.into()))
    }

    pub(crate) fn unpack<T: DeserializeOwned>(&self) -> Result<T, Error> {
        msgpack::unpack(&self.0).map_err(Error::invalid)?.decode().map_err(Error::invalid)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

impl Serialize for Packed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Packed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self(Bytes::copy_from_slice(bytes)))
    }
}

/// The buffer is allocated once, so that growing it leaves no copy of a secret behind.
pub(super) fn encode(record: &impl Serialize) -> Result<Zeroizing<Vec<u8>>, Error> {
    let mut encoded = Zeroizing::new(Vec::with_capacity(encoded_len(record)?));
    encode_range(record, 0..usize::MAX, &mut encoded)?;
    Ok(encoded)
}

pub(super) fn encoded_len(record: &impl Serialize) -> Result<usize, Error> {
    encode_range(record, 0..0, &mut Vec::new())
}

/// Appends a range of the record's encoding to `out`, and gives the length of the whole encoding.
pub(super) fn encode_range(
    record: &impl Serialize,
    range: Range<usize>,
    out: &mut Vec<u8>,
) -> Result<usize, Error> {
    let mut writer = RangeWriter { range, position: 0, out };
    rmp_serde::encode::write_named(&mut writer, record).map_err(Error::invalid)?;
    Ok(writer.position)
}

pub(super) fn decode<T: DeserializeOwned>(encoded: &[u8]) -> Result<T, Error> {
    rmp_serde::from_slice(encoded).map_err(Error::invalid)
}

/// Counts all that is written to it, and keeps what falls within `range`.
struct RangeWriter<'a> {
    range: Range<usize>,
    position: usize,
    out: &'a mut Vec<u8>,
}

impl io::Write for RangeWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let offset = |at: usize| at.saturating_sub(self.position).min(bytes.len());
        let wanted = bytes.get(offset(self.range.start)..offset(self.range.end));
        self.out.extend_from_slice(wanted.unwrap_or_default());
        self.position += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
