//! Requests to a master's file server.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::file_replies::{Chunk, FileStat, FoundFile, HashReply, blob};
use super::flat::flat_commands;
use super::nil_as_default;
use crate::{Command, Layout, Map, Value, ValueError};

flat_commands! {
    MasterOpts = "_master_opts" -> Map, read_only: true;
    MasterTops = "_master_tops" -> BTreeMap<String, Vec<String>>, read_only: true;
    FileEnvs = "_file_envs" -> Vec<String>, read_only: true;
    FileList = "_file_list" -> Vec<String>, read_only: true;
    DirList = "_dir_list" -> Vec<String>, read_only: true;
    EmptyDirList = "_file_list_emptydirs" -> Vec<String>, read_only: true;
    SymlinkList = "_symlink_list" -> BTreeMap<String, String>, read_only: true;
    FileHash = "_file_hash" -> HashReply, read_only: true;
    FileHashAndStat = "_file_hash_and_stat" -> (HashReply, Option<FileStat>), read_only: true;
    FileFind = "_file_find" -> FoundFile, read_only: true;
    FileRecv = "_file_recv" -> bool;
}

impl Command for ServeFile {
    const NAME: &'static str = "_serve_file";
    type Reply = Chunk;
    const LAYOUT: Layout = Layout::Flat;
    const READ_ONLY: bool = true;

    fn encode_reply(mut chunk: Chunk) -> Result<Value, ValueError> {
        let data = Value::Bytes(std::mem::take(&mut chunk.data));
        Ok(Value::encode(&chunk)?.into_map().unwrap_or_default().with("data", data).into())
    }
}

/// Asks for the master's options that govern how a minion compiles states.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MasterOpts {
    /// Whether only the options about environments are wanted.
    #[serde(deserialize_with = "nil_as_default")]
    pub env_only: bool,
}

/// Asks which states the master assigns besides those of the top file, by environment.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MasterTops {
    /// The minion's whole configuration, with its grains and pillar.
    #[serde(deserialize_with = "nil_as_default")]
    pub opts: Map,
}

/// The options are left out, since they hold secrets.
impl std::fmt::Debug for MasterTops {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MasterTops").finish_non_exhaustive()
    }
}

/// Asks for the names of the environments.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileEnvs {}

macro_rules! listings {
    ($($(#[$doc:meta])* $command:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub struct $command {
            /// The environment.
            #[serde(deserialize_with = "nil_as_default")]
            pub saltenv: String,
            /// What the paths must start with, as text. Slashes at its ends do not count.
            #[serde(default, deserialize_with = "nil_as_default")]
            pub prefix: String,
        }

        impl $command {
            /// Lists the paths of an environment that start with `prefix`, which may be empty.
            pub fn new(saltenv: impl Into<String>, prefix: impl Into<String>) -> Self {
                Self { saltenv: saltenv.into(), prefix: prefix.into() }
            }
        }
    )*};
}

listings! {
    /// Asks for the paths of files, sorted.
    FileList;
    /// Asks for the paths of folders, sorted.
    DirList;
    /// Asks for the paths of empty folders, sorted.
    EmptyDirList;
    /// Asks for the paths of symbolic links, each with its target.
    SymlinkList;
}

macro_rules! lookups {
    ($($(#[$doc:meta])* $command:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub struct $command {
            /// The environment.
            #[serde(deserialize_with = "nil_as_default")]
            pub saltenv: String,
            /// What follows `salt://`.
            pub path: String,
        }

        impl $command {
            /// Looks a path up in an environment.
            pub fn new(saltenv: impl Into<String>, path: impl Into<String>) -> Self {
                Self { saltenv: saltenv.into(), path: path.into() }
            }
        }
    )*};
}

lookups! {
    /// Asks for a file's hash.
    FileHash;
    /// Asks for a file's hash and status.
    FileHashAndStat;
    /// Asks where a file is on the master, and for its status.
    FileFind;
}

/// Asks for one chunk of a file. The master chooses its size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ServeFile {
    /// The environment.
    #[serde(deserialize_with = "nil_as_default")]
    pub saltenv: String,
    /// What follows `salt://`.
    pub path: String,
    /// The offset in bytes.
    pub loc: u64,
    /// The level, 1 to 9, at which to compress the chunk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gzip: Option<u32>,
}

impl ServeFile {
    /// The chunk at an offset, not compressed.
    pub fn new(saltenv: impl Into<String>, path: impl Into<String>, loc: u64) -> Self {
        Self { saltenv: saltenv.into(), path: path.into(), loc, gzip: None }
    }
}

/// Uploads one chunk of a file, as `cp.push` does. The reply is whether the master took it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileRecv {
    /// The components of the file's name on the master.
    pub path: Vec<String>,
    /// The offset in bytes. Zero starts the file afresh.
    pub loc: u64,
    /// The size of the whole file.
    #[serde(default)]
    pub size: u64,
    /// The chunk.
    #[serde(with = "blob")]
    pub data: Vec<u8>,
}

impl FileRecv {
    /// The chunk at offset `loc` of a file of `size` bytes.
    pub fn new(path: Vec<String>, loc: u64, size: u64, data: Vec<u8>) -> Self {
        Self { path, loc, size, data }
    }
}

/// The data is left out, since it is long and may be secret.
impl std::fmt::Debug for FileRecv {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { path, loc, .. } = self;
        f.debug_struct("FileRecv").field("path", path).field("loc", loc).finish_non_exhaustive()
    }
}
