//! What a file server answers.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Value;

/// The hash of a file's content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileDigest {
    /// The algorithm as Python names it, such as `sha256`.
    pub hash_type: String,
    /// The hash in lowercase hexadecimal.
    pub hsum: String,
}

impl FileDigest {
    /// A hash made with the named algorithm.
    pub fn new(hash_type: impl Into<String>, hsum: impl Into<String>) -> Self {
        Self { hash_type: hash_type.into(), hsum: hsum.into() }
    }
}

/// A file's hash, or `None` if there is no such file, which travels as an empty string.
///
/// A stock master answers the same when its handler fails.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HashReply(pub Option<FileDigest>);

impl Serialize for HashReply {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Some(digest) => digest.serialize(serializer),
            None => serializer.serialize_str(""),
        }
    }
}

impl<'de> Deserialize<'de> for HashReply {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            absent if absent.as_str() == Some("") => Ok(Self(None)),
            digest => digest.decode().map(Some).map(Self).map_err(de::Error::custom),
        }
    }
}

/// A file's status: the ten integers of Python's `os.stat`. Times are in Unix seconds.
///
/// Salt's gitfs gives only `mode`, and the rest are then 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileStat {
    /// The file's type and permissions.
    pub mode: u32,
    /// The inode number.
    pub ino: u64,
    /// The device.
    pub dev: u64,
    /// The number of hard links.
    pub nlink: u64,
    /// The owner.
    pub uid: u32,
    /// The group.
    pub gid: u32,
    /// The size in bytes.
    pub size: u64,
    /// The last access.
    pub atime: i64,
    /// The last change of content.
    pub mtime: i64,
    /// The last change of status.
    pub ctime: i64,
}

impl Serialize for FileStat {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { mode, ino, dev, nlink, uid, gid, size, atime, mtime, ctime } = *self;
        (mode, ino, dev, nlink, uid, gid, size, atime, mtime, ctime).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for FileStat {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut numbers = Vec::<Value>::deserialize(deserializer)?;
        numbers.resize(10, 0.into());
        let (mode, ino, dev, nlink, uid, gid, size, atime, mtime, ctime) =
            Value::List(numbers).decode().map_err(de::Error::custom)?;
        Ok(Self { mode, ino, dev, nlink, uid, gid, size, atime, mtime, ctime })
    }
}

/// Where a file is. The default, with empty paths, says that there is no such file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FoundFile {
    /// The path on the master.
    pub path: String,
    /// The path within the environment.
    pub rel: String,
    /// The file's status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stat: Option<FileStat>,
    /// The back end that holds it, such as `roots`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub back: Option<String>,
}

/// A piece of a file.
///
/// An empty one tells the minion that it has the whole file, so never answer a failure with one.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Chunk {
    /// The bytes.
    #[serde(with = "blob")]
    pub data: Vec<u8>,
    /// The file's path within the environment. A stock master leaves it empty if there is none.
    pub dest: String,
    /// The level of compression, if `data` is a gzip stream.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gzip: Option<u32>,
}

impl Chunk {
    /// A piece of the file at `dest`, not compressed.
    pub fn new(dest: impl Into<String>, data: Vec<u8>) -> Self {
        Self { data, dest: dest.into(), gzip: None }
    }
}

/// The data is left out, since it is long and may be secret.
impl fmt::Debug for Chunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (dest, bytes) = (&self.dest, &self.data.len());
        f.debug_struct("Chunk").field("dest", dest).field("bytes", bytes).finish_non_exhaustive()
    }
}

/// Bytes as one string, where serde would make a list of numbers.
pub(super) mod blob {
    use serde::{Deserialize, Deserializer, Serializer, de};

    use crate::Value;

    pub(crate) fn serialize<S: Serializer>(data: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(data)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        match Value::deserialize(from)? {
            Value::Bytes(bytes) => Ok(bytes),
            Value::String(text) => Ok(text.into_bytes()),
            _ => Err(de::Error::custom("expected bytes")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Map;

    #[test]
    fn a_stock_masters_empty_replies_are_not_taken_for_files() {
        for reply in [Value::Nil, Map::new().into()] {
            assert!(reply.clone().decode::<HashReply>().is_err());
            assert!(reply.clone().decode::<Chunk>().is_err());
            assert!(reply.clone().decode::<FoundFile>().is_err());
            assert!(reply.decode::<Vec<String>>().is_err());
        }
        assert!(Value::from("").decode::<Chunk>().is_err());
        assert!(Value::from("").decode::<Vec<String>>().is_err());
    }

    #[test]
    fn the_status_from_gitfs_has_only_a_mode() {
        let stat = FileStat { mode: 0o100_644, ..FileStat::default() };
        assert_eq!(Value::from(vec![0o100_644]).decode(), Ok(stat));
        assert_eq!(Value::encode(&stat).unwrap().as_list().map(<[_]>::len), Some(10));
    }

    #[test]
    fn a_chunk_travels_as_bytes_and_may_arrive_as_text() {
        let chunk = Chunk::new("motd", b"hello".to_vec());
        let sent = Value::encode(&chunk).unwrap();
        assert_eq!(sent.get("data"), Some(&Value::Bytes(b"hello".to_vec())));
        let arrived = Value::from(Map::new().with("data", "hello").with("dest", "motd"));
        assert_eq!(arrived.decode(), Ok(chunk));
    }
}
