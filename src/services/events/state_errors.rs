//! The events that Salt fires for each failed state in a return, for reactors to act on.

use salt_proto::commands::PackedReturn;
use salt_proto::{Map, MinionId, Packed, Value};

use super::sink::{self, Sink, without_reserved};
use crate::Pool;

/// Salt fires them for these functions alone, and so not for `state.apply`.
const FUNCTIONS: [&str; 2] = ["state.highstate", "state.sls"];
/// Far above any state's `module.function`.
const MAX_NAME_BYTES: usize = 256;
/// Each event repeats the job's user, so a long one would multiply the return's size.
const MAX_USER_BYTES: usize = 1024;
/// `false` in MessagePack.
const FALSE: &[u8] = b"\xc2";

/// A return that reports success is not read at all. Of the others, only failed states are unpacked.
pub(super) async fn fire(
    minion: &MinionId,
    result: &PackedReturn,
    pool: &Pool,
    to: &mut impl Sink,
) {
    let user = result.fields.get("user").and_then(Value::as_str);
    let user = user.filter(|user| user.len() <= MAX_USER_BYTES);
    for function in FUNCTIONS {
        let Some((retcode, index)) = failure_of(&result.fields, function) else { continue };
        let value = result.packed_value().clone();
        let failed = pool.sized(value.len(), move || failed_states(value, function, index));
        for (name, state) in failed.await {
            let Some(state) = state.unpack().into_map() else { continue };
            let mut data = without_reserved(state).with("retcode", retcode);
            sink::fire(to, &name, || data.clone()).await;
            let own = Map::new()
                .with("jid", &result.jid)
                .with("id", minion)
                .with("success", false)
                .with("return", format!("Error: {name}"))
                .with("fun", function);
            let user = user.map(|user| ("user".into(), user.into()));
            for (field, value) in own.into_iter().chain(user) {
                data.remove(field.as_str().unwrap_or_default());
                data.insert(field, value);
            }
            let tag = format!("salt/job/{}/sub/{minion}/error/{function}", result.jid);
            sink::fire(to, &tag, || data).await;
        }
    }
}

/// The code with which `function` failed, if it did, and its index in a job of several functions.
fn failure_of(fields: &Map, function: &str) -> Option<(i64, Option<usize>)> {
    let (functions, retcodes) = (fields.get("fun")?, fields.get("retcode")?);
    let is_wanted = |name: &Value| name.as_str() == Some(function);
    let (retcode, index) = match functions.as_list() {
        None => (is_wanted(functions).then_some(retcodes)?, None),
        Some(all) => {
            let index = all.iter().position(is_wanted)?;
            // Under `multifunc_ordered` the results are lists, and otherwise maps by function.
            let in_order = retcodes.as_list().and_then(|list| list.get(index));
            (in_order.or(retcodes.get(function))?, Some(index))
        }
    };
    Some((retcode.as_i64().filter(|code| *code != 0)?, index))
}

fn failed_states(value: Packed, function: &str, index: Option<usize>) -> Vec<(String, Packed)> {
    let states = match index {
        None => value,
        Some(index) => value.items().nth(index).or_else(|| value.get(function)).unwrap_or_default(),
    };
    let has_failed = |state: &Packed| state.get("result").is_some_and(|it| it.as_bytes() == FALSE);
    let failed = states.entries().filter(|(_, state)| has_failed(state));
    failed.filter_map(|(key, state)| Some((name_of(key.as_str()?)?, state))).collect()
}

/// `file.managed` for `file_|-motd_|-/etc/motd_|-managed`. The name becomes a tag, so it must not
/// be able to pass for one of the master's, which have slashes or are jids.
fn name_of(key: &str) -> Option<String> {
    let (module, function) = (key.split("_|-").next()?, key.rsplit("_|-").next()?);
    let is_identifier = |part: &str| {
        part.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && part.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'))
    };
    let fits = module.len() + function.len() < MAX_NAME_BYTES;
    (fits && is_identifier(module) && is_identifier(function))
        .then(|| format!("{module}.{function}"))
}
