//! One of Salt's file back ends, such as gitfs, as a source of files.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use salt_proto::Value;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use super::helpers::{Helpers, Task};
use crate::Failure;
use crate::services::{FileInfo, FileSource};

/// The longest name of a file, which back ends make of an environment's.
const MAX_ENVIRONMENT_BYTES: usize = 255;

pub(super) struct BackEnd {
    pub(super) name: String,
    pub(super) helpers: Arc<Helpers>,
    pub(super) fetched: CancellationToken,
}

/// Whether a name that a minion has chosen is fit for Salt's code, which puts it into paths and
/// the arguments of commands. Every name of a git branch is.
pub(super) fn is_environment(name: &str) -> bool {
    name.len() <= MAX_ENVIRONMENT_BYTES
        && !name.starts_with('-')
        && !name.contains(char::is_control)
        && name.split('/').all(|step| !matches!(step, "" | "." | ".."))
}

impl BackEnd {
    fn task(&self, function: &'static str) -> Task {
        Task::new(function, format!("fileserver_backend {}", self.name))
            .with("back_end", &*self.name)
    }

    /// Nothing, for an environment that cannot exist.
    async fn ask(&self, saltenv: &str, task: Task) -> Result<Value, Failure> {
        if !is_environment(saltenv) {
            return Ok(Value::Nil);
        }
        self.fetched.cancelled().await;
        self.helpers.call(task.with("saltenv", saltenv)).await
    }

    async fn list<T: DeserializeOwned + Default>(
        &self,
        kind: &str,
        saltenv: &str,
        prefix: &str,
    ) -> Result<T, Failure> {
        let task = self.task("listing").with("kind", kind).with("prefix", prefix);
        Ok(self.ask(saltenv, task).await?.decode::<Option<T>>()?.unwrap_or_default())
    }
}

impl FileSource for BackEnd {
    fn name(&self) -> &str {
        &self.name
    }

    /// A back end applies those of the options that it has in Salt.
    fn is_filtered(&self) -> bool {
        false
    }

    async fn environments(&self) -> Result<Vec<String>, Failure> {
        self.fetched.cancelled().await;
        Ok(self.helpers.call(self.task("environments")).await?.decode()?)
    }

    async fn files(&self, saltenv: &str, prefix: &str) -> Result<Vec<String>, Failure> {
        self.list("file_list", saltenv, prefix).await
    }

    async fn folders(&self, saltenv: &str, prefix: &str) -> Result<Vec<String>, Failure> {
        self.list("dir_list", saltenv, prefix).await
    }

    async fn empty_folders(&self, saltenv: &str, prefix: &str) -> Result<Vec<String>, Failure> {
        self.list("file_list_emptydirs", saltenv, prefix).await
    }

    async fn links(
        &self,
        saltenv: &str,
        prefix: &str,
    ) -> Result<BTreeMap<String, String>, Failure> {
        self.list("symlink_list", saltenv, prefix).await
    }

    async fn metadata(&self, saltenv: &str, path: &str) -> Result<Option<FileInfo>, Failure> {
        let found = self.ask(saltenv, self.task("metadata").with("path", path)).await?;
        let found: Option<(u64, String, Option<u32>)> = found.decode()?;
        Ok(found.map(|(size, version, mode)| {
            FileInfo::new(size).version(version).mode(mode.unwrap_or(0o644))
        }))
    }

    async fn read(&self, saltenv: &str, path: &str, range: Range<u64>) -> Result<Vec<u8>, Failure> {
        let size = range.end.saturating_sub(range.start);
        let task =
            self.task("read").with("path", path).with("start", range.start).with("size", size);
        Ok(self.ask(saltenv, task).await?.as_bytes().unwrap_or_default().to_vec())
    }
}
