//! `config.get`, which looks in the options, then the grains, and then the pillar.

use std::collections::HashMap;
use std::path::Path;
use std::sync::LazyLock;

use salt_proto::{Arguments, Excerpt, Map, Value};

use super::lookup::find;
use super::signature::{Answer, Optional, Signature};
use crate::Failure;
use crate::config::{Known, Options};
use crate::minion::Context;
use crate::minion::jobs::unsupported;
use crate::yaml::Merging;

functions! {
    "config.get" "KEY [default] [delimiter] [merge] [omit_opts] [omit_pillar] [omit_master] [omit_grains]: Looks in the options, the grains and the pillar." => get;
}

static SALT_OPTIONS: LazyLock<HashMap<String, Known>> =
    LazyLock::new(|| Known::table(include_str!("options.yaml")));

async fn get(job: Context, arguments: Arguments) -> Answer {
    let ([key], [default, delimiter, merge, omit_opts, omit_pillar, omit_master, omit_grains]) =
        arguments.bind(
            ["key"],
            [
                "default",
                "delimiter",
                "merge",
                "omit_opts",
                "omit_pillar",
                "omit_master",
                "omit_grains",
            ],
        )?;
    let (path, delimiter) = (key.to_python_text(), delimiter.delimiter()?);
    let name = path.split(&delimiter).next().unwrap_or_default();
    let (grains, pillar, merge) = (job.grains(), job.pillar(), merge.text());
    let is_used = |omit: &Option<Value>| merge.is_some() || !omit.is_true();
    let own = if is_used(&omit_opts) { option(&job, name)? } else { None };
    let own = Map::from_iter(own.map(|value| (name, value)));
    let sources = [
        Some(&own),
        Some(&*grains).filter(|_| is_used(&omit_grains)),
        Some(&*pillar).filter(|_| is_used(&omit_pillar)),
        pillar.get("master").and_then(Value::as_map).filter(|_| is_used(&omit_master)),
    ];
    let mut sources = sources.into_iter().flatten();
    let found = match &merge {
        None => sources.find_map(|source| find(source, &key, &delimiter)),
        Some(strategy) => {
            let (merging, mut all) =
                (Merging { maps: strategy != "overwrite", lists: false }, Value::Nil);
            sources
                .rev()
                .filter_map(|it| it.get(name))
                .for_each(|it| merging.merge_value(&mut all, it.clone()));
            find(&Map::from_iter(Some(all).given().map(|all| (name, all))), &key, &delimiter)
        }
    };
    match found.as_ref().and_then(Value::as_str) {
        Some(text) if text.starts_with("sdb://") => Err(unsupported("an sdb:// look-up")),
        _ => Ok(found.or(default).or_empty()),
    }
}

/// An option as a stock minion would have it.
fn option(job: &Context, name: &str) -> Result<Option<Value>, Failure> {
    let config = job.session().config();
    let path = |path: Option<&Path>| Some(path?.to_str()?.into());
    let unknown = || unsupported(format!("reading the option {}", Excerpt::of(name)));
    let written = |options: &Options| {
        let value = options.get::<Value>(name).map_err(|_| unknown())?;
        Ok::<_, Failure>(value.or_else(|| options.file(name).map(|_| Value::Nil)))
    };
    Ok(match (name, SALT_OPTIONS.get(name)) {
        ("id", _) => Some(job.session().id().into()),
        ("master", _) => Some(job.session().master().host.as_str().into()),
        ("master_port", _) => Some(job.session().master().port.into()),
        ("transport", _) => Some(config.transport.to_string().into()),
        ("saltenv", _) => Some(config.saltenv.as_deref().into()),
        ("pillarenv", _) => Some(config.pillarenv.as_deref().into()),
        ("grains", _) => Some(Map::clone(&job.grains()).into()),
        ("pillar", _) => Some(Map::clone(&job.pillar()).into()),
        ("pki_dir", _) => path(config.pki_dir.as_deref()),
        ("cachedir", _) => path(config.cachedir.as_deref()),
        ("conf_file", _) => path(config.options.main_file()),
        (_, Some(Known::Never)) => return Err(unknown()),
        (_, known) => match (job.profile().settings.with_options(written)?, known) {
            (None, Some(Known::Default(default))) => Some(default.clone()),
            (None, Some(_)) => return Err(unknown()),
            (written, _) => written,
        },
    })
}
