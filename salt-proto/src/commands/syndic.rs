use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use super::{Ack, PackedReturn};
use crate::msgpack::{self, Style, Writer};
use crate::{Command, Layout, Map, MinionId, Packed, PackedMap, ValueError};

/// The fields of a return that go up. Masters copy each into the return that they rebuild, so any
/// other could name another minion or job.
const RELAYED_FIELDS: [&str; 8] =
    ["fun", "fun_args", "retcode", "success", "out", "user", "metadata", "master_id"];
/// The fields that a syndic may give once for all of a job's returns.
const SHARED_FIELDS: [&str; 4] = ["jid", "fun", "out", "master_id"];
/// Each return gets a copy of the shared fields, so longer ones would multiply a request's size.
const MAX_SHARED_LEN: usize = 255;

/// The returns of a syndic's minions, in one request. Their values stay packed.
///
/// ```
/// # use salt_proto::commands::{JobReturn, PackedReturn, SyndicReturn};
/// let result = PackedReturn::from(JobReturn::new("20260101000000000001".parse()?, true));
/// let ping = ("web1".parse()?, result);
/// let batch = SyndicReturn::new(&"site1".parse()?, [ping.clone()]);
/// assert_eq!(batch.into_returns().collect::<Vec<_>>(), [Ok(ping)]);
/// # Ok::<(), salt_proto::InvalidId>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct SyndicReturn {
    /// A list of maps. Each has a `jid`, fields that its returns share, and under `return` those
    /// returns by minion. If the list could not be packed, encoding the command reports why.
    load: Result<Packed, ValueError>,
}

impl SyndicReturn {
    /// Of each return's further fields, it keeps those that describe the call and its outcome.
    pub fn new(
        syndic: &MinionId,
        returns: impl IntoIterator<Item = (MinionId, impl Into<PackedReturn>)>,
    ) -> Self {
        let returns = returns.into_iter().map(|(minion, result)| (minion, result.into()));
        Self { load: pack(syndic, returns.collect()).map_err(ValueError::new) }
    }

    /// The size of its returns while they are packed.
    pub fn packed_len(&self) -> usize {
        self.load.as_ref().map_or(0, Packed::len)
    }

    /// Each return, with the minion that the syndic names for it. One that is malformed spoils no
    /// other.
    pub fn into_returns(
        self,
    ) -> impl Iterator<Item = Result<(MinionId, PackedReturn), ValueError>> {
        let (jobs, error) = match self.load {
            Ok(jobs) => (jobs, None),
            Err(error) => (Packed::default(), Some(Err(error))),
        };
        let batch_len = jobs.len();
        let returns = jobs.items().flat_map(move |job| {
            let (by_minion, shared) = split_job(&job);
            by_minion.entries().map(move |(minion, own)| {
                let minion = MinionId::try_from(&minion.unpack()).map_err(ValueError::new)?;
                let own = PackedMap::unpack(&own.release(batch_len).into_bytes(), &["return"]);
                let mut own = own.map_err(ValueError::new)?;
                *own.fields_mut() = relayed(std::mem::take(own.fields_mut()));
                own.fields_mut().extend(shared.clone());
                Ok((minion, PackedReturn::from_load(own)?))
            })
        });
        returns.chain(error)
    }
}

fn pack(
    syndic: &MinionId,
    returns: Vec<(MinionId, PackedReturn)>,
) -> Result<Packed, msgpack::Error> {
    let mut out = Vec::with_capacity(returns.iter().map(|(_, result)| result.weight()).sum());
    let mut writer = Writer { out: &mut out, style: Style::Raw };
    writer.list_len(returns.len())?;
    for (minion, mut result) in returns {
        writer.map_len(3)?;
        for text in ["id", syndic.as_str(), "jid", result.jid.as_str(), "return"] {
            writer.text(text)?;
        }
        writer.map_len(1)?;
        writer.text(minion.as_str())?;
        let own = PackedMap::from(relayed(std::mem::take(&mut result.fields)));
        own.with_packed("return", result.packed_value().clone())
            .pack_into(writer.out, Style::Raw)?;
    }
    Packed::new(out.into())
}

/// A job's returns by minion, and the fields that they share.
fn split_job(job: &Packed) -> (Packed, Map) {
    let (mut by_minion, mut shared) = (Packed::default(), Map::new());
    for (key, value) in job.entries() {
        match (key.as_str(), value.as_str()) {
            (Some("return"), _) => by_minion = value,
            (Some(name), Some(text))
                if SHARED_FIELDS.contains(&name) && text.len() <= MAX_SHARED_LEN =>
            {
                shared.insert(name, text);
            }
            _ => {}
        }
    }
    (by_minion, shared)
}

fn relayed(mut fields: Map) -> Map {
    RELAYED_FIELDS.into_iter().filter_map(|name| Some((name, fields.remove(name)?))).collect()
}

impl Command for SyndicReturn {
    const NAME: &'static str = "_syndic_return";
    type Reply = Ack;
    const LAYOUT: Layout = Layout::Flat;

    fn encode(&self) -> Result<PackedMap, ValueError> {
        Ok(PackedMap::default().with_packed("load", self.load.clone()?))
    }

    fn decode(mut load: PackedMap) -> Result<Self, ValueError> {
        let jobs = load.take_packed("load").filter(Packed::is_list);
        Ok(Self { load: Ok(jobs.ok_or_else(|| ValueError::new("`load` must be a list"))?) })
    }
}

/// Serde sees the unpacked load.
impl Serialize for SyndicReturn {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.encode().map_err(ser::Error::custom)?.into_map().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for SyndicReturn {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::decode(Map::deserialize(deserializer)?.into()).map_err(Error::custom)
    }
}
