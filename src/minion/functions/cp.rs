//! `cp.get_file`.

use std::io;
use std::path::{Path, PathBuf};

use salt_proto::{Arguments, Value};

use super::signature::{Answer, Optional, Signature};
use crate::config::is_set;
use crate::minion::jobs::unsupported;
use crate::minion::{Context, FileError};
use crate::runtime::disk;

functions! {
    "cp.get_file" "PATH DEST [saltenv] [makedirs] [template] [gzip]: Copies a file from the master." => get_file;
}

/// Gives the destination, or as in Salt `""` if the master has no such file, and false if the
/// destination's folder is missing.
async fn get_file(job: Context, mut arguments: Arguments) -> Answer {
    let ([url, destination], [saltenv, makedirs, template, gzip]) =
        arguments.take(["path", "dest"], ["saltenv", "makedirs", "template", "gzip"])?;
    let url = url.as_str().and_then(|url| url.strip_prefix("salt://"));
    let url = url.ok_or_else(|| unsupported("a path without salt://"))?;
    let destination = Some(destination).filter(is_set).text();
    let destination = destination.ok_or_else(|| unsupported("an empty `dest`"))?;
    if template.is_true() {
        return Err(unsupported("`template`"));
    }
    let (path, in_url) =
        url.split_once("?saltenv=").map_or((url, None), |(path, env)| (path, Some(env.into())));
    let configured = || job.session().config().saltenv.clone();
    let saltenv = in_url.or(saltenv.filter(is_set).text()).or_else(configured);
    let files = job.session().files(saltenv.as_deref().unwrap_or("base"));
    #[cfg(feature = "gzip")]
    let files = match gzip.as_ref().and_then(Value::as_u64).filter(|level| *level > 0) {
        Some(level) => files.with_gzip(level.min(9) as u32),
        None => files,
    };
    #[cfg(not(feature = "gzip"))]
    drop(gzip);
    if files.hash(path).await?.is_none() {
        return Ok("".into());
    }
    let name = path.rsplit('/').next().unwrap_or(path).to_owned();
    let placed = job.profile().pool().io(move || place(&destination, &name, makedirs.is_true()));
    let Some((shown, real)) = placed.await? else { return Ok(false.into()) };
    match files.download(path, real).await {
        Err(FileError::NotFound { .. }) => Ok("".into()),
        outcome => Ok(outcome.map(|_| Value::from(shown.to_string_lossy().into_owned()))?),
    }
}

/// The file's path, and where that leads: Salt writes through a link. Blocks.
fn place(destination: &str, name: &str, makedirs: bool) -> io::Result<Option<(PathBuf, PathBuf)>> {
    let mut path = PathBuf::from(destination);
    if path.is_dir() || destination.ends_with(std::path::is_separator) {
        path.push(name);
    }
    let folder = path.parent().unwrap_or(Path::new(""));
    if makedirs {
        std::fs::create_dir_all(folder).map_err(|error| disk::cannot("create", folder, &error))?;
    }
    let real = disk::if_found(path.canonicalize())?.unwrap_or_else(|| path.clone());
    Ok(folder.is_dir().then(|| (path.clone(), real)))
}
