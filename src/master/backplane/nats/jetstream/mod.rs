//! A cluster's records in NATS JetStream.
//!
//! There are three streams. *State* holds the identity, the secrets and the minions' keys, in one
//! order. The *log* carries jobs, returns and events. *Data* holds each minion's latest grains and
//! mine. NATS orders and keeps the records, and is trusted with nothing else.

mod channel;
mod checkpoint;
mod cluster;
mod connect;
mod connection;
mod consumer;
mod decision;
mod error;
mod founding;
#[cfg(fuzzing)]
pub(super) mod fuzzing;
mod key_journal;
mod key_store;
mod lag;
mod parts;
mod reader;
pub(crate) mod records;
mod seal;
mod state;
mod stream;
#[cfg(test)]
mod tests;
mod unsent;

pub(crate) use self::channel::{Priority, RecordReader};
pub(crate) use self::checkpoint::Checkpoint;
pub(crate) use self::cluster::Cluster;
pub(crate) use self::decision::{Action, Decision, KeyRef};
pub(crate) use self::error::{Error, retry};
pub(crate) use self::founding::{Role, open};
pub(crate) use self::key_journal::{KeyJournal, KnownFile, KnownFiles};
pub(crate) use self::key_store::ClusterKeyStore;
pub(crate) use self::records::KeyDigest;
pub(crate) use self::seal::random_id;
pub(crate) use self::state::{State, Table};
