//! The texts of files and the data that texts parse to, kept from one compilation for the next.
//!
//! Data is found by the text that it came from, so it cannot be stale, and no minion gets what was
//! made for another unless its own text is the same.

use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use salt_proto::{Packed, Value};
use sha2::{Digest as _, Sha256};

use super::error::Problem;
use crate::services::memo::Memo;
use crate::services::roots::Stamp;

const MAX_FILE_BYTES: usize = 32 << 20;
const MAX_DOCUMENT_BYTES: usize = 32 << 20;

/// Names some content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Digest([u8; 32]);

impl Digest {
    pub(super) fn of(parts: &[&[u8]]) -> Self {
        let mut hash = Sha256::new();
        for part in parts {
            hash.update(part.len().to_be_bytes());
            hash.update(part);
        }
        Self(hash.finalize().into())
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// A file's text, and what has been found out about it.
pub(super) struct Content {
    pub(super) text: Arc<str>,
    pub(super) digest: Digest,
    /// The result of `check_indents`.
    pub(super) indents: Result<(), String>,
}

#[derive(Debug)]
pub(super) struct Cache {
    /// With the path, since some file systems reuse inode numbers and have coarse times.
    files: Memo<(PathBuf, Stamp), Arc<Content>>,
    documents: Memo<Digest, Packed>,
}

impl Default for Cache {
    fn default() -> Self {
        Self { files: Memo::new(MAX_FILE_BYTES), documents: Memo::new(MAX_DOCUMENT_BYTES) }
    }
}

impl Cache {
    /// `status` is that of the open file. One that has only just changed is read each time.
    pub(super) fn read(
        &self,
        path: &Path,
        file: File,
        status: &Metadata,
    ) -> io::Result<Arc<Content>> {
        let stamp = Some(Stamp::of(status)).filter(Stamp::is_settled);
        let key = stamp.map(|stamp| (path.to_owned(), stamp));
        if let Some(known) = key.as_ref().and_then(|key| self.files.get(key)) {
            return Ok(known);
        }
        let text = crate::runtime::text::read_open(file)?;
        let indents = crate::runtime::text::check_indents(&text).map_err(|it| it.to_string());
        let digest = Digest::of(&[text.as_bytes()]);
        let content = Arc::new(Content { text: text.into(), digest, indents });
        if let Some(key) = key {
            self.files.insert(key, Arc::clone(&content), content.text.len());
        }
        Ok(content)
    }

    /// What `parse` gives. The digest must cover all that this depends on. Failures are not kept.
    pub(super) fn document(
        &self,
        digest: Digest,
        parse: impl FnOnce() -> Result<Value, Problem>,
    ) -> Result<Value, Problem> {
        if let Some(known) = self.documents.get(&digest) {
            return Ok(known.unpack());
        }
        let data = parse()?;
        if let Some(packed) = pack_exactly(&data) {
            let bytes = packed.len();
            self.documents.insert(digest, packed, bytes);
        }
        Ok(data)
    }
}

/// `None` unless unpacking would give the same value.
pub(super) fn pack_exactly(value: &Value) -> Option<Packed> {
    survives_packing(value).then(|| Packed::of(value).ok())?
}

/// Bytes that happen to be UTF-8 would come back as text.
fn survives_packing(value: &Value) -> bool {
    match value {
        Value::Bytes(bytes) => str::from_utf8(bytes).is_err(),
        Value::List(items) => items.iter().all(survives_packing),
        Value::Map(map) => {
            map.iter().all(|(key, it)| survives_packing(key) && survives_packing(it))
        }
        _ => true,
    }
}
