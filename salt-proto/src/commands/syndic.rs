use serde::de::Error;
use serde::{Deserialize, Serialize};

use super::{Ack, JobReturn};
use crate::{Command, Layout, Map, MinionId, Value, ValueError};

/// The fields of a return that go up. Masters copy each into the return that they rebuild, so any
/// other could name another minion or job.
const RELAYED_FIELDS: [&str; 8] =
    ["fun", "fun_args", "retcode", "success", "out", "user", "metadata", "master_id"];

/// The returns of a syndic's minions, in one request.
///
/// ```
/// # use salt_proto::commands::{JobReturn, SyndicReturn};
/// let ping = ("web1".parse()?, JobReturn::new("20260101000000000001".parse()?, true));
/// let batch = SyndicReturn::new(&"site1".parse()?, [ping.clone()]);
/// assert_eq!(batch.into_returns().collect::<Vec<_>>(), [Ok(ping)]);
/// # Ok::<(), salt_proto::InvalidId>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SyndicReturn {
    /// Each has a `jid`, fields that its returns share, and under `return` those by minion.
    load: Vec<Map>,
}

impl SyndicReturn {
    /// Of each return's further fields, it keeps those that describe the call and its outcome.
    pub fn new(
        syndic: &MinionId,
        returns: impl IntoIterator<Item = (MinionId, JobReturn)>,
    ) -> Self {
        let job = |(minion, JobReturn { jid, value, fields }): (MinionId, JobReturn)| {
            let own = relayed(fields).with("return", value);
            let by_minion = Map::new().with(&minion, own);
            Map::new().with("id", syndic).with("jid", &jid).with("return", by_minion)
        };
        Self { load: returns.into_iter().map(job).collect() }
    }

    /// Each return, with the minion that the syndic names for it. One that is malformed spoils no
    /// other.
    pub fn into_returns(self) -> impl Iterator<Item = Result<(MinionId, JobReturn), ValueError>> {
        self.load.into_iter().flat_map(|mut job| {
            let by_minion = job.remove("return").and_then(Value::into_map).unwrap_or_default();
            let shared = ["jid", "fun", "out", "master_id"].map(|name| {
                // Each return gets a copy, so only short text is taken.
                let is_short = |value: &Value| value.as_str().is_some_and(|text| text.len() < 256);
                (name, job.remove(name).filter(is_short))
            });
            by_minion.into_iter().map(move |(minion, own)| {
                let minion = MinionId::try_from(&minion).map_err(ValueError::custom)?;
                let mut own = own.into_map().unwrap_or_default();
                let value = own.remove("return").map(|value| ("return", value));
                let mut fields = relayed(own);
                fields.extend(value);
                fields.extend(
                    shared.iter().filter_map(|(name, value)| Some((*name, value.clone()?))),
                );
                Ok((minion, Value::Map(fields).decode()?))
            })
        })
    }
}

fn relayed(mut fields: Map) -> Map {
    RELAYED_FIELDS.into_iter().filter_map(|name| Some((name, fields.remove(name)?))).collect()
}

impl Command for SyndicReturn {
    const NAME: &'static str = "_syndic_return";
    type Reply = Ack;
    const LAYOUT: Layout = Layout::Flat;
}
