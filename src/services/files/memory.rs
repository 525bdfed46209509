use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Bound, Range};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;

use super::source::{FileInfo, FileSource};
use crate::Failure;
use crate::services::roots::relative;

/// Files in memory, which can change while they are served. Clones are the same files.
///
/// ```
/// # use saltstack_sdk::services::{FileServer, MemoryFiles};
/// let files = MemoryFiles::new();
/// files.insert("base", "top.sls", "base: {'*': [motd]}")?;
/// let server = FileServer::empty().source(files.clone());
/// # Ok::<(), saltstack_sdk::Failure>(())
/// ```
#[derive(Clone, Default)]
pub struct MemoryFiles(Arc<RwLock<State>>);

#[derive(Default)]
struct State {
    environments: BTreeMap<String, BTreeMap<String, (Bytes, FileInfo)>>,
    revision: u64,
}

impl MemoryFiles {
    /// No files yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds or replaces a file with the mode 644. It fails unless the path is relative and has no `..`.
    pub fn insert(
        &self,
        saltenv: &str,
        path: &str,
        content: impl Into<Bytes>,
    ) -> Result<(), Failure> {
        self.insert_with_mode(saltenv, path, content, 0o644)
    }

    /// As [`insert`](Self::insert), with these permissions.
    pub fn insert_with_mode(
        &self,
        saltenv: &str,
        path: &str,
        content: impl Into<Bytes>,
        mode: u32,
    ) -> Result<(), Failure> {
        let path = relative(path)
            .ok_or_else(|| format!("{path:?} is not a path within an environment"))?;
        let (content, mut state) = (content.into(), self.0.write());
        state.revision += 1;
        let info = FileInfo::new(content.len() as u64).mode(mode).version(state.revision);
        state.environments.entry(saltenv.to_owned()).or_default().insert(path, (content, info));
        Ok(())
    }

    /// Removes a file, and says whether it was there.
    pub fn remove(&self, saltenv: &str, path: &str) -> bool {
        let remove = |path: String| self.0.write().environments.get_mut(saltenv)?.remove(&path);
        relative(path).and_then(remove).is_some()
    }

    fn get(&self, saltenv: &str, path: &str) -> Option<(Bytes, FileInfo)> {
        self.0.read().environments.get(saltenv)?.get(path).cloned()
    }
}

impl FileSource for MemoryFiles {
    fn name(&self) -> &str {
        "memory"
    }

    async fn environments(&self) -> Result<Vec<String>, Failure> {
        Ok(self.0.read().environments.keys().cloned().collect())
    }

    async fn files(&self, saltenv: &str, prefix: &str) -> Result<Vec<String>, Failure> {
        let state = self.0.read();
        let onwards = (Bound::Included(prefix), Bound::Unbounded);
        let files =
            state.environments.get(saltenv).into_iter().flat_map(|it| it.range::<str, _>(onwards));
        Ok(files
            .map(|(path, _)| path)
            .take_while(|path| path.starts_with(prefix))
            .cloned()
            .collect())
    }

    async fn metadata(&self, saltenv: &str, path: &str) -> Result<Option<FileInfo>, Failure> {
        Ok(self.get(saltenv, path).map(|(_, info)| info))
    }

    async fn read(&self, saltenv: &str, path: &str, range: Range<u64>) -> Result<Vec<u8>, Failure> {
        let (content, _) = self.get(saltenv, path).ok_or("the file has been removed")?;
        let range = range.start.try_into()?..range.end.try_into()?;
        Ok(content.get::<Range<usize>>(range).ok_or("the file has become shorter")?.to_vec())
    }
}

impl fmt::Debug for MemoryFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryFiles").finish_non_exhaustive()
    }
}
