//! The requests that stock minions make of a master, each as a type that implements
//! [`Command`](crate::Command).
//!
//! None names its sender: a request's `id` is added, and checked, where it is sealed.

mod event;
mod file_replies;
mod files;
mod flat;
mod job_return;
mod load;
mod mine;
mod packed_return;
mod peer;
mod pillar;
mod resources;
mod selector;
mod syndic;

pub use event::{FireEvents, TaggedData};
pub use file_replies::{Chunk, FileDigest, FileStat, FoundFile, HashReply};
pub use files::{
    DirList, EmptyDirList, FileEnvs, FileFind, FileHash, FileHashAndStat, FileList, FileRecv,
    MasterOpts, MasterTops, ServeFile, SymlinkList,
};
pub use job_return::JobReturn;
pub use load::unpack_load;
pub use mine::{MineDelete, MineEntry, MineFlush, MineGet, MineUpdate};
pub use packed_return::PackedReturn;
pub use peer::{GetPeerReturns, PeerJob, PeerPublish, PeerReturn, PeerRun, RevokeKey};
pub use pillar::PillarRequest;
pub use resources::RegisterResources;
pub use syndic::SyndicReturn;

use serde::{Deserialize, Deserializer};

/// Python writes `None` where it means "nothing", whatever the type.
fn nil_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// The reply to a command that has no result. Stock masters vary in what they send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Ack;

impl<'de> Deserialize<'de> for Ack {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use serde::de::Error;
        match crate::Value::deserialize(deserializer)? {
            crate::Value::Bool(false) => Err(D::Error::custom("the master refused the request")),
            reply if reply.as_str() == Some("") => {
                Err(D::Error::custom("the master's handler failed"))
            }
            _ => Ok(Self),
        }
    }
}
