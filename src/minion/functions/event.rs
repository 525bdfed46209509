//! The functions that put an event on the master's bus.

use salt_proto::commands::FireEvents;
use salt_proto::{Arguments, Map, Value};

use super::signature::{Answer, Optional, Signature, with_job_details};
use crate::config::is_set;
use crate::minion::Context;

functions! {
    "event.send" "TAG [data] [preload] [with_env] [with_grains] [with_pillar] [with_env_opts] [NAME=VALUE]...: Sends the master an event." => send;
    "event.fire_master" "DATA TAG [preload]: Sends the master an event with exactly this data." => fire_master;
}

async fn send(job: Context, mut arguments: Arguments) -> Answer {
    let ([tag], [given, preload, with_env, with_grains, with_pillar, with_environments]) =
        arguments.take(
            ["tag"],
            ["data", "preload", "with_env", "with_grains", "with_pillar", "with_env_opts"],
        )?;
    let keywords = std::mem::take(&mut arguments.keywords);
    arguments.bind([], [])?;
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let environment = || std::env::vars_os().map(|(name, it)| (text(name), text(it))).collect();
    let mut data = Map::new();
    data.extend(with_env.filter(is_set).map(|wanted| ("environ", part(&environment(), &wanted))));
    data.extend(with_grains.filter(is_set).map(|wanted| ("grains", part(&job.grains(), &wanted))));
    data.extend(with_pillar.filter(is_set).map(|wanted| ("pillar", part(&job.pillar(), &wanted))));
    if with_environments.is_true() {
        let config = job.session().config();
        data.extend([
            ("saltenv", config.saltenv.as_deref()),
            ("pillarenv", config.pillarenv.as_deref()),
        ]);
    }
    data.extend(with_job_details(&job, keywords));
    data.extend(given.and_then(Value::into_map).unwrap_or_default());
    fire(&job, &tag, data.into(), preload).await
}

/// The entries that `wanted` lists, or all if it is no list.
fn part(all: &Map, wanted: &Value) -> Map {
    let is_wanted = |name: &Value| wanted.as_list().is_none_or(|names| names.contains(name));
    all.iter()
        .filter(|(name, _)| is_wanted(name))
        .map(|(name, it)| (name.clone(), it.clone()))
        .collect()
}

async fn fire_master(job: Context, arguments: Arguments) -> Answer {
    let ([data, tag], [preload]) = arguments.bind(["data", "tag"], ["preload"])?;
    fire(&job, &tag, data, preload).await
}

async fn fire(job: &Context, tag: &Value, data: Value, preload: Option<Value>) -> Answer {
    let data = Some(data).filter(is_set).unwrap_or_else(|| Map::new().into());
    let mut event = FireEvents::one(tag.to_python_text(), data);
    event.fields = preload.and_then(Value::into_map).unwrap_or_default();
    job.session().call(event).await?;
    Ok(true.into())
}
