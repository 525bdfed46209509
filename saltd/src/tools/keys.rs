//! `saltd keys`: what `salt-key` does, for a `pki_dir` or a cluster.

use saltstack_sdk::config::MasterConfig;
use saltstack_sdk::keys::{FingerprintForm, KeyRecord, KeyState, Keys, PublicKey};
use saltstack_sdk::master::{Imported, MasterKeys};
use saltstack_sdk::{Failure, Map, MinionId, Value};

use super::render::{self, escape};
use super::{print, print_json};
use crate::cli::{Common, KeyAction, KeysFlags, Minions};
use crate::exit::Exit;

/// A key's state, its minion and its fingerprint.
type Row = (&'static str, MinionId, Option<String>);

pub(crate) async fn run(
    common: &Common,
    KeysFlags { json, action }: KeysFlags,
) -> Result<(), Exit> {
    let all = MasterKeys::open(&MasterConfig::load(&common.config_dir)?).await?;
    let keys = all.minions();
    let report = |text: String, object: Map| if json { print_json(object) } else { print(text) };
    match action.unwrap_or(KeyAction::List) {
        KeyAction::List => show(keys.list().iter().map(row).collect(), json),
        KeyAction::Accept(minions) => {
            change(keys, minions, json, async |id| Ok(row(&keys.accept(id).await?))).await
        }
        KeyAction::Reject(minions) => {
            change(keys, minions, json, async |id| Ok(row(&keys.reject(id).await?))).await
        }
        KeyAction::Delete(minions) => {
            let delete = async |id: &MinionId| {
                let deleted = keys.delete(id).await?;
                let (_, id, finger) =
                    row(deleted.first().ok_or(format!("minion {id} has no key"))?);
                Ok(("deleted", id, finger))
            };
            change(keys, minions, json, delete).await
        }
        KeyAction::Fingerprint { id } => {
            let key = match &id {
                Some(id) => keys
                    .get(id)
                    .and_then(|it| it.key().cloned())
                    .ok_or(format!("minion {id} has no usable key"))?,
                None => all
                    .public_key()
                    .cloned()
                    .ok_or("the master has yet to make its key".to_owned())?,
            };
            report(
                fingerprint(&key),
                Map::new().with("id", id.as_ref()).with("fingerprint", fingerprint(&key)),
            )
        }
        KeyAction::Import { folder } => {
            let Imported { added, conflicts, .. } = all.import(folder).await?;
            let conflicts = Value::from_iter(&conflicts);
            let object =
                Map::new().with("added", added as u64).with("conflicts", conflicts.clone());
            report(format!("imported {added} keys"), object)?;
            match conflicts.as_list() {
                Some([_, ..]) => {
                    Err(format!("kept other decisions on {conflicts}: delete them first").into())
                }
                _ => Ok(()),
            }
        }
        KeyAction::Export { folder } => {
            all.export(folder).await?;
            let count = keys.list().len() as u64;
            report(format!("exported {count} keys"), Map::new().with("exported", count))
        }
    }
}

/// Goes on after a failure, so that one wrong id does not leave the rest undone.
async fn change(
    keys: &Keys,
    Minions { mut ids, pending }: Minions,
    json: bool,
    change_one: impl AsyncFn(&MinionId) -> Result<Row, Failure>,
) -> Result<(), Exit> {
    let waiting =
        keys.list().into_iter().filter(|record| pending && record.state() == KeyState::Pending);
    ids.extend(waiting.map(|record| record.id().clone()));
    ids.sort();
    ids.dedup();
    let (mut rows, mut failures) = (Vec::new(), Vec::new());
    for id in render::progress(ids.len(), "keys").wrap_iter(ids.iter()) {
        match change_one(id).await {
            Ok(row) => rows.push(row),
            Err(error) => failures.push(error.to_string()),
        }
    }
    show(rows, json)?;
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n").into()) }
}

fn fingerprint(key: &PublicKey) -> String {
    key.fingerprint(FingerprintForm::Body).to_string()
}

fn row(record: &KeyRecord) -> Row {
    (record.state().as_str(), record.id().clone(), record.key().map(fingerprint))
}

fn show(rows: Vec<Row>, json: bool) -> Result<(), Exit> {
    if json {
        let object = |(state, id, finger): Row| {
            Map::new().with("state", state).with("id", &id).with("fingerprint", finger)
        };
        return rows.into_iter().map(object).try_for_each(print_json);
    }
    let cells = |(state, id, finger): Row| {
        [state.into(), escape(id.as_str()), finger.unwrap_or("damaged".into())]
    };
    let rows: Vec<_> = rows.into_iter().map(cells).collect();
    match render::is_terminal() {
        true if rows.is_empty() => print("There are no such keys."),
        true => print(render::table(["STATE", "MINION", "FINGERPRINT"], &rows)),
        false => rows
            .iter()
            .try_for_each(|[state, id, finger]| print(format!("{state:8} {id} {finger}"))),
    }
}
