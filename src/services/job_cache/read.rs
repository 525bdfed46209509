//! Reading jobs and returns, as our master or a stock one wrote them. Everything here blocks.
//!
//! A file that is missing or damaged counts as absent. One that may not be read is an error.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::Path;

use salt_proto::commands::PackedReturn;
use salt_proto::{
    Arguments, Call, Calls, Jid, Map, MinionId, Packed, PackedMap, Publication, Target, Value,
};

use super::layout::{JID_FILE, LOAD_FILE, Layout, OUT_FILE, RETURN_FILE, created, subfolders};
use crate::jobs::time_of;
use crate::master::{JobQuery, Returned, StoredJob};
use crate::runtime::disk::{cannot, if_found};

/// A stock master stores the whole request, and with it the caller's password or token.
const NOT_OF_THE_JOB: [&str; 5] = ["cmd", "key", "kwargs", "return", "tok"];

pub(super) fn job(cache: &Layout, jid: &Jid) -> io::Result<Option<StoredJob>> {
    let folder = cache.folder_of(jid);
    let Some(load) = value(&folder.join(LOAD_FILE))?.and_then(Value::into_map) else {
        return Ok(None);
    };

    // A stock master keeps a further list for each syndic, as `.minions.<syndic>.p`.
    let mut minions = BTreeSet::new();
    let entries =
        if_found(fs::read_dir(&folder)).map_err(|error| cannot("read", &folder, &error))?;
    for entry in entries.into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(|name| name.starts_with(".minions.")) {
            let ids = value(&entry.path())?.unwrap_or_default();
            minions.extend(
                ids.as_list().into_iter().flatten().filter_map(|id| MinionId::try_from(id).ok()),
            );
        }
    }
    let mut stored = job_of_load(jid, load, minions);
    stored.time = time_of(jid).or_else(|| created(&folder)).unwrap_or(stored.time);
    Ok(Some(stored))
}

/// A job from what Salt's returners call its load.
#[expect(clippy::indexing_slicing, reason = "a missing entry is `Nil`")]
pub(in crate::services) fn job_of_load(
    jid: &Jid,
    mut load: Map,
    minions: impl IntoIterator<Item = MinionId>,
) -> StoredJob {
    let unprompted = load["cmd"].as_str() != Some("publish");
    for name in ["delimiter", "metadata"] {
        let option = load["kwargs"].get(name).filter(|value| !value.is_nil()).cloned();
        load.extend(option.map(|value| (name, value)));
    }
    NOT_OF_THE_JOB.into_iter().for_each(|name| drop(load.remove(name)));
    StoredJob { unprompted, ..StoredJob::new(publication(jid, load), minions) }
}

/// The load of a runner, or of a job that is known only from a return, lacks some of its fields.
fn publication(jid: &Jid, mut load: Map) -> Publication {
    let mut take = |name| load.remove(name).unwrap_or_default();
    let (tgt, kind, delimiter) = (take("tgt"), take("tgt_type"), take("delimiter"));
    let target = Target::from_wire(&tgt, kind.as_str().unwrap_or("glob"), delimiter.as_str());
    let (fun, arg, _) = (take("fun"), take("arg"), take("jid"));
    let unnamed = Calls::One(Call::new(fun.as_str().unwrap_or_default(), Arguments::default()));
    let calls = Calls::from_wire(fun, arg).unwrap_or(unnamed);
    let mut job = Publication::new(jid.clone(), target.unwrap_or_else(|_| Target::glob("")), calls);
    job.fields = load;
    job
}

pub(super) fn returned_by(cache: &Layout, jid: &Jid) -> io::Result<Vec<MinionId>> {
    let mut folders = subfolders(&cache.folder_of(jid))?;
    folders.retain(|folder| folder.path().join(RETURN_FILE).try_exists().unwrap_or(true));
    Ok(folders.iter().filter_map(|folder| folder.file_name().to_str()?.parse().ok()).collect())
}

pub(super) fn return_of(
    cache: &Layout,
    jid: &Jid,
    minion: &MinionId,
) -> io::Result<Option<Returned>> {
    let folder = cache.folder_of(jid).join(minion.as_str());
    let content = content(&folder.join(RETURN_FILE))?;
    let Some(mut load) = content.and_then(|it| PackedMap::unpack(&it.into(), &["return"]).ok())
    else {
        return Ok(None);
    };
    load.fields_mut().insert("jid", jid);
    load.fields_mut().extend(value(&folder.join(OUT_FILE))?.map(|out| ("out", out)));
    Ok(PackedReturn::from_load(load).ok().map(|result| Returned::new(minion.clone(), result)))
}

/// Folders are named by hashes, so this reads the id of every job, and then only as many jobs as it
/// takes to fill the page.
#[expect(clippy::indexing_slicing, reason = "a missing entry is `Nil`")]
pub(super) fn list(cache: &Layout, query: &JobQuery) -> io::Result<Vec<StoredJob>> {
    let mut jids = Vec::new();
    for folder in cache.jobs()? {
        // Of a job that only a return made known, a stock master writes just the load.
        let jid = match content(&folder.join(JID_FILE))? {
            Some(text) => Value::from_raw(text),
            None => value(&folder.join(LOAD_FILE))?.unwrap_or_default()["jid"].clone(),
        };
        jids.extend(Jid::try_from(&jid).ok().filter(|jid| query.may_cover(jid)).map(Reverse));
    }
    jids.sort_unstable();
    jids.dedup();
    let jobs = jids.iter().filter_map(|Reverse(jid)| job(cache, jid).transpose());
    jobs.filter(|job| job.as_ref().map_or(true, |job| job.matches(query)))
        .take(query.limit)
        .collect()
}

fn content(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        // A minion may have the name of one of the job's own files.
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => Ok(None),
        read => if_found(read).map_err(|error| cannot("read", path, &error)),
    }
}

fn value(path: &Path) -> io::Result<Option<Value>> {
    Ok(content(path)?
        .and_then(|bytes| Packed::new(bytes.into()).ok())
        .map(|packed| packed.unpack()))
}
