//! The events that Salt fires for each failed state in a return, for reactors to act on.

use salt_proto::{Map, Value};

use super::bus::{Bus, minions_own};
use crate::master::Returned;

/// Salt fires them for these functions alone, and so not for `state.apply`.
const FUNCTIONS: [&str; 2] = ["state.highstate", "state.sls"];
/// Far above any state's `module.function`.
const MAX_NAME_BYTES: usize = 256;
/// Each event repeats the job's user, so a long one would multiply the return's size.
const MAX_USER_BYTES: usize = 1024;

pub(super) fn fire(returned: &Returned, bus: &Bus) {
    let result = &returned.result;
    let (Some(functions), Some(retcodes)) =
        (result.fields.get("fun"), result.fields.get("retcode"))
    else {
        return;
    };
    for function in FUNCTIONS {
        let outcome = match functions.as_list() {
            None => (functions.as_str() == Some(function)).then_some((&result.value, retcodes)),
            Some(all) => {
                all.iter().position(|name| name.as_str() == Some(function)).and_then(|at| {
                    // Under `multifunc_ordered` the results are lists, and otherwise maps by function.
                    let part = |of| part_of(of, at, function);
                    part(&result.value).zip(part(retcodes))
                })
            }
        };
        if let Some((Value::Map(states), retcode)) = outcome
            && let Some(retcode) = retcode.as_i64().filter(|code| *code != 0)
        {
            fire_failed(returned, function, states, retcode, bus);
        }
    }
}

fn part_of<'a>(results: &'a Value, index: usize, function: &str) -> Option<&'a Value> {
    results.as_list().map_or_else(|| results.get(function), |list| list.get(index))
}

fn fire_failed(returned: &Returned, function: &str, states: &Map, retcode: i64, bus: &Bus) {
    let Returned { minion, result, .. } = returned;
    let user = result.fields.get("user").and_then(Value::as_str);
    let user = user.filter(|user| user.len() <= MAX_USER_BYTES);
    for (key, state) in states.iter() {
        let (Some(name), Some(state)) = (key.as_str().and_then(name_of), state.as_map()) else {
            continue;
        };
        if state.get("result") != Some(&false.into()) {
            continue;
        }
        let mut data = minions_own(state).with("retcode", retcode);
        bus.fire(&name, data.clone());
        let own = Map::new()
            .with("jid", &result.jid)
            .with("id", minion)
            .with("success", false)
            .with("return", format!("Error: {name}"))
            .with("fun", function);
        for (field, value) in own.into_iter().chain(user.map(|user| ("user".into(), user.into()))) {
            data.remove(field.as_str().unwrap_or_default());
            data.insert(field, value);
        }
        bus.fire(&format!("salt/job/{}/sub/{minion}/error/{function}", result.jid), data);
    }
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
