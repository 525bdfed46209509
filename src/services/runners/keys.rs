//! The wheel functions that manage keys, with the arguments and results of Salt's `key` module.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::{fs, io};

use salt_proto::target::Glob;
use salt_proto::{Map, MinionId, Value};
use serde::Deserialize;

use super::flag::Flag;
use super::source::{RunnerContext, Runners};
use crate::Failure;
use crate::config::texts;
use crate::keys::{FingerprintForm, KeyRecord, KeyState, Keys, PrivateKey};
use crate::runtime::disk::if_found;
use crate::services::SaltRelease;

/// Salt's name for each state, which is that of its folder.
const FOLDERS: [(KeyState, &str); 4] = [
    (KeyState::Accepted, "minions"),
    (KeyState::Pending, "minions_pre"),
    (KeyState::Rejected, "minions_rejected"),
    (KeyState::Denied, "minions_denied"),
];
const DEFAULT_KEY_BITS: u32 = 2048;
/// A larger key takes minutes to make.
const MAX_KEY_BITS: u32 = 8192;

pub(super) fn add(mut runners: Runners, release: SaltRelease) -> Runners {
    let form =
        if release >= SaltRelease::V3008 { FingerprintForm::Pem } else { FingerprintForm::Body };
    for name in ["key.name_match", "key.glob_match"] {
        runners = runners.wheel(name, async |call: RunnerContext, it: Matching| {
            Ok(ids_by_folder(&it.r#match.find(call.master.keys())?))
        });
    }
    for name in ["key.print", "key.key_str"] {
        runners = runners.wheel(name, async |call: RunnerContext, it: Matching| {
            Ok(texts_by_folder(&it.r#match.find(call.master.keys())?, KeyRecord::to_pem))
        });
    }
    for suffix in ["", "_dict"] {
        runners = runners
            .wheel(&format!("key.accept{suffix}"), accept)
            .wheel(&format!("key.reject{suffix}"), reject)
            .wheel(&format!("key.delete{suffix}"), delete);
    }
    runners
        .wheel("key.list", async move |call, it: Listing| list(call, &it.r#match, release).await)
        .wheel("key.list_all", async move |call, ()| list(call, "all", release).await)
        .wheel("key.finger", async move |call: RunnerContext, it: Finger| {
            check_hash(it.hash_type)?;
            let finger =
                |record: &KeyRecord| record.key().map(|key| key.fingerprint(form).to_string());
            Ok(texts_by_folder(&it.r#match.find(call.master.keys())?, |it| {
                finger(it).unwrap_or_default()
            }))
        })
        .wheel("key.finger_master", async |call: RunnerContext, it: MasterFinger| {
            check_hash(it.hash_type)?;
            Ok(own_key(call.master.public_key().fingerprint(FingerprintForm::Body).to_string()))
        })
        .wheel("key.master_key_str", async |call: RunnerContext, ()| {
            Ok(own_key(call.master.public_key().to_pem()))
        })
        .wheel("key.gen", async |call: RunnerContext, it: Generate| {
            Ok(pair(&generate(&call, it.keysize).await?))
        })
        .wheel("key.gen_accept", async move |call, it| generate_and_accept(call, it, release).await)
}

/// Globs, in a list or with commas between them, or exact ids by folder.
#[derive(Deserialize)]
#[serde(transparent)]
struct Selector(Value);

impl Selector {
    fn find(&self, keys: &Keys) -> Result<Vec<KeyRecord>, Failure> {
        let mut records = keys.list();
        if self.0.as_map().is_some() {
            let named: BTreeMap<String, BTreeSet<String>> = self.0.clone().decode()?;
            let ids = |record: &KeyRecord| named.get(folder(record.state()));
            records
                .retain(|record| ids(record).is_some_and(|ids| ids.contains(record.id().as_str())));
        } else {
            let patterns = texts(self.0.clone()).ok_or("`match` must be a glob")?;
            let globs: Vec<_> =
                patterns.iter().flat_map(|it| it.split(',')).map(Glob::new).collect();
            records.retain(|record| globs.iter().any(|glob| glob.matches(record.id().as_str())));
        }
        Ok(records)
    }
}

#[derive(Deserialize)]
struct Matching {
    r#match: Selector,
}

#[derive(Deserialize)]
struct Listing {
    r#match: String,
}

async fn list(call: RunnerContext, which: &str, release: SaltRelease) -> Result<Map, Failure> {
    let is_wanted = |state: KeyState| {
        let prefixes: &[&str] = match state {
            KeyState::Accepted => &["all", "acc"],
            KeyState::Pending => &["all", "pre", "un"],
            KeyState::Rejected => &["all", "rej"],
            _ => &["all", "den"],
        };
        prefixes.iter().any(|prefix| which.starts_with(prefix))
    };
    let records = call.master.keys().list();
    let ids = |state| {
        Value::from_iter(records.iter().filter(|it| it.state() == state).map(KeyRecord::id))
    };
    let wanted = FOLDERS.into_iter().filter(|(state, _)| is_wanted(*state));
    let mut lists: Map = wanted.map(|(state, folder)| (folder, ids(state))).collect();
    if which.starts_with("all") {
        let pki_dir = call.master.config().pki_dir.clone();
        lists.insert("local", call.master.pool().io(move || own_files(pki_dir, release)).await?);
    }
    Ok(lists)
}

/// The names of the master's own key files. Salt 3008 leaves out its links to them. Blocks.
fn own_files(pki_dir: Option<PathBuf>, release: SaltRelease) -> io::Result<Vec<String>> {
    let Some(entries) = pki_dir.map(|dir| if_found(fs::read_dir(dir))).transpose()?.flatten()
    else {
        return Ok(vec!["master.pem".into(), "master.pub".into()]);
    };
    let mut names = Vec::new();
    for entry in entries {
        let (name, kind) = entry.and_then(|it| Ok((it.file_name(), it.file_type()?)))?;
        let is_listed = kind.is_file() || (kind.is_symlink() && release < SaltRelease::V3008);
        let is_key =
            |name: &String| is_listed && (name.ends_with(".pem") || name.ends_with(".pub"));
        names.extend(name.into_string().ok().filter(is_key));
    }
    names.sort_by_key(|name| name.to_lowercase());
    Ok(names)
}

#[derive(Deserialize)]
struct Accept {
    r#match: Selector,
    #[serde(default)]
    include_rejected: Flag,
    #[serde(default)]
    include_denied: Flag,
}

async fn accept(call: RunnerContext, it: Accept) -> Result<Map, Failure> {
    let also =
        [(KeyState::Rejected, it.include_rejected.0), (KeyState::Denied, it.include_denied.0)];
    decide(call.master.keys(), &it.r#match, also, KeyState::Accepted).await
}

#[derive(Deserialize)]
struct Reject {
    r#match: Selector,
    #[serde(default)]
    include_accepted: Flag,
    #[serde(default)]
    include_denied: Flag,
}

async fn reject(call: RunnerContext, it: Reject) -> Result<Map, Failure> {
    let also =
        [(KeyState::Accepted, it.include_accepted.0), (KeyState::Denied, it.include_denied.0)];
    decide(call.master.keys(), &it.r#match, also, KeyState::Rejected).await
}

/// Moves the selected keys that are pending, or in a state that is `also` included.
async fn decide(
    keys: &Keys,
    selector: &Selector,
    also: [(KeyState, bool); 2],
    verdict: KeyState,
) -> Result<Map, Failure> {
    let found = selector.find(keys)?;
    for record in &found {
        match record.state() {
            state if state != KeyState::Pending && !also.contains(&(state, true)) => {}
            // As in Salt, one damaged key does not keep the others waiting.
            _ if verdict == KeyState::Accepted && record.damage().is_some() => {}
            KeyState::Denied => keys.put(record.with_state(verdict)).await?,
            _ if verdict == KeyState::Accepted => drop(keys.accept(record.id()).await?),
            _ => drop(keys.reject(record.id()).await?),
        }
    }
    Ok(after(keys, &found))
}

async fn delete(call: RunnerContext, it: Matching) -> Result<Map, Failure> {
    let keys = call.master.keys();
    let found = it.r#match.find(keys)?;
    for record in &found {
        match record.state() {
            KeyState::Denied => drop(keys.delete_denied(record.id()).await?),
            _ => drop(keys.delete(record.id()).await?),
        }
    }
    Ok(after(keys, &found))
}

#[derive(Deserialize)]
struct Finger {
    r#match: Selector,
    hash_type: Option<String>,
}

#[derive(Deserialize)]
struct MasterFinger {
    hash_type: Option<String>,
}

fn check_hash(hash_type: Option<String>) -> Result<(), Failure> {
    match hash_type.as_deref() {
        None | Some("sha256") => Ok(()),
        Some(_) => Err("fingerprints are given only as sha256".into()),
    }
}

#[derive(Deserialize)]
struct Generate {
    #[serde(rename = "id_")]
    _id: Option<String>,
    keysize: Option<u32>,
}

#[derive(Deserialize)]
struct GenerateAndAccept {
    id_: MinionId,
    keysize: Option<u32>,
    #[serde(default)]
    force: Flag,
}

async fn generate(call: &RunnerContext, bits: Option<u32>) -> Result<PrivateKey, Failure> {
    let bits = bits.unwrap_or(DEFAULT_KEY_BITS);
    if bits > MAX_KEY_BITS {
        return Err(format!("`keysize` is over {MAX_KEY_BITS}").into());
    }
    Ok(call.master.pool().compute(move || PrivateKey::generate(bits)).await?)
}

async fn generate_and_accept(
    call: RunnerContext,
    it: GenerateAndAccept,
    release: SaltRelease,
) -> Result<Map, Failure> {
    let (key, keys) = (generate(&call, it.keysize).await?, call.master.keys());
    let gives_way =
        |old: KeyRecord| old.state() == KeyState::Pending && release < SaltRelease::V3008;
    if !it.force.0 && !keys.get(&it.id_).is_none_or(gives_way) {
        return Ok(Map::new());
    }
    keys.put(KeyRecord::new(it.id_, KeyState::Accepted, key.public_key().clone())).await?;
    Ok(pair(&key))
}

fn pair(key: &PrivateKey) -> Map {
    Map::new().with("priv", key.to_pem().to_string()).with("pub", key.public_key().to_pem())
}

fn own_key(text: String) -> Map {
    Map::new().with("local", Map::new().with("master.pub", text))
}

fn folder(state: KeyState) -> &'static str {
    FOLDERS.into_iter().find(|(known, _)| *known == state).map_or("", |(_, folder)| folder)
}

/// Where the keys that were `found` are now.
fn after(keys: &Keys, found: &[KeyRecord]) -> Map {
    let ids: BTreeSet<_> = found.iter().map(KeyRecord::id).collect();
    ids_by_folder(&Vec::from_iter(keys.list().into_iter().filter(|it| ids.contains(it.id()))))
}

fn ids_by_folder(records: &[KeyRecord]) -> Map {
    by_folder(records, |records| records.into_iter().map(KeyRecord::id).collect())
}

fn texts_by_folder(records: &[KeyRecord], text: impl Fn(&KeyRecord) -> String) -> Map {
    by_folder(records, |records| {
        Map::from_iter(records.iter().map(|it| (it.id(), text(it)))).into()
    })
}

/// Folders that have none of the records are left out.
fn by_folder(records: &[KeyRecord], show: impl Fn(Vec<&KeyRecord>) -> Value) -> Map {
    let groups = FOLDERS.map(|(state, folder)| {
        (folder, Vec::from_iter(records.iter().filter(|it| it.state() == state)))
    });
    groups
        .into_iter()
        .filter(|(_, records)| !records.is_empty())
        .map(|(folder, records)| (folder, show(records)))
        .collect()
}
