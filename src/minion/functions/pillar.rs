//! The module `pillar`.

use std::sync::Arc;

use salt_proto::commands::PillarRequest;
use salt_proto::target::DEFAULT_DELIMITER;
use salt_proto::{Arguments, Excerpt, Map, Value};

use super::lookup::{self, find};
use super::signature::{Answer, Optional, Signature};
use crate::Failure;
use crate::config::parse_yaml;
use crate::minion::Context;
use crate::minion::grains::SaltVersion;
use crate::minion::jobs::{Origin, unsupported};
use crate::yaml::Merging;

functions! {
    "pillar.get" "KEY [default] [merge] [merge_nested_lists] [delimiter] [pillarenv] [saltenv] [unmask]: Gives a part of the pillar." => get;
    "pillar.fetch" "The same as pillar.get." => get;
    "pillar.item" "KEY... [default=] [delimiter=] [unmask=]: Gives these parts of the pillar." => item;
    "pillar.items" "[pillar=] [pillarenv=] [unmask=]: Gives the pillar as the master compiles it now." => items;
    "pillar.data" "The same as pillar.items." => items;
    "pillar.raw" "[key] [unmask]: Gives the pillar that the minion holds." => raw;
    "pillar.keys" "KEY [delimiter]: Lists the keys of a map in the pillar." => keys;
    "pillar.ls" "Lists the pillar's keys." => ls;
    "pillar.obfuscate" "Gives the pillar with each value's type in its place." => obfuscate;
    "pillar.filter_by" "LOOKUP_DICT PILLAR [merge] [default] [base]: Picks the entry that a part of the pillar names." => filter_by;
    "pillar.ext" "EXTERNAL [pillar] [unmask]: Gives the pillar with an external pillar merged in." => ext;
}

const MASK: &str = "**********";

/// From 3008, Salt hides the values from everyone but code, unless it is asked to `unmask` them.
fn shown(job: &Context, value: Value, unmask: Option<Value>) -> Value {
    let is_open = unmask.given().or(Some((job.origin() == Origin::Code).into())).is_true();
    if is_open || SaltVersion::of(&job.grains()).is_before_3008() {
        return value;
    }
    map_scalars(value, &|scalar| match scalar {
        Value::Bytes(bytes) if !bytes.is_empty() => Value::Bytes(MASK.into()),
        Value::Bytes(_) | Value::Ext(..) => scalar,
        _ if crate::config::is_set(&scalar) => MASK.into(),
        _ => scalar,
    })
}

fn map_scalars(value: Value, change: &impl Fn(Value) -> Value) -> Value {
    match value {
        Value::Map(map) => {
            Map::from_iter(map.into_iter().map(|(key, it)| (key, map_scalars(it, change)))).into()
        }
        Value::List(items) => items.into_iter().map(|item| map_scalars(item, change)).collect(),
        scalar => change(scalar),
    }
}

fn option(job: &Context, name: &str) -> Result<Option<Value>, Failure> {
    Ok(job.session().config().options.get(name)?)
}

/// A request for the pillar of these environments.
fn request(
    job: &Context,
    [pillarenv, saltenv]: [Option<Value>; 2],
) -> Result<PillarRequest, Failure> {
    let mut request = job.session().pillar_request();
    if let Some(pillarenv) = pillarenv.text() {
        request.pillarenv = Some(pillarenv);
    } else if option(job, "pillarenv_from_saltenv")?.is_true() {
        request.pillarenv = saltenv.text().or(request.saltenv.clone());
    }
    Ok(request)
}

/// The pillar that the minion holds, unless an environment is named.
async fn pillar_of(job: &Context, environments: [Option<Value>; 2]) -> Result<Arc<Map>, Failure> {
    match environments.iter().flatten().all(Value::is_nil) {
        true => Ok(job.pillar()),
        false => Ok(job.session().call(request(job, environments)?).await?.into()),
    }
}

fn absent(key: &Value) -> Failure {
    format!("the pillar has no key {}", Excerpt::of(&*key.to_python_text())).into()
}

async fn get(job: Context, arguments: Arguments) -> Answer {
    let ([key], [default, merge, lists, delimiter, pillarenv, saltenv, unmask]) = arguments.bind(
        ["key"],
        ["default", "merge", "merge_nested_lists", "delimiter", "pillarenv", "saltenv", "unmask"],
    )?;
    let found = find(&*pillar_of(&job, [pillarenv, saltenv]).await?, &key, &delimiter.delimiter()?);
    let value = match (default, found) {
        (Some(mut default), Some(found)) if merge.is_true() => {
            let lists = default.as_list().is_some()
                || lists.given().or(option(&job, "pillar_merge_lists")?).is_true();
            Merging { maps: true, lists }.merge_value(&mut default, found);
            default
        }
        (None, None) if option(&job, "pillar_raise_on_missing")?.is_true() => {
            return Err(absent(&key));
        }
        (default, found) => found.or(default).or_empty(),
    };
    Ok(shown(&job, value, unmask))
}

async fn item(job: Context, mut arguments: Arguments) -> Answer {
    let [default, delimiter, pillarenv, saltenv, unmask] =
        arguments.take_keywords(["default", "delimiter", "pillarenv", "saltenv", "unmask"]);
    let (keys, pillar) =
        (arguments.into_positional()?, pillar_of(&job, [pillarenv, saltenv]).await?);
    let found = lookup::items(&pillar, keys, &default.given().or_empty(), &delimiter.delimiter()?);
    Ok(shown(&job, found.into(), unmask))
}

async fn items(job: Context, mut arguments: Arguments) -> Answer {
    let [over, encryption] = arguments.take_keywords(["pillar", "pillar_enc"]);
    if !arguments.positional.is_empty() {
        return item(job, arguments).await;
    } else if over.is_true() && encryption.is_true() {
        return Err(unsupported("`pillar_enc`"));
    }
    let ([], [pillarenv, saltenv, unmask]) =
        arguments.bind([], ["pillarenv", "saltenv", "unmask"])?;
    let never_masks =
        option(&job, "pillar_mask_output")?.is_some_and(|masks| !Some(masks).is_true());
    let pillar = compile(&job, request(&job, [pillarenv, saltenv])?, over).await?;
    Ok(shown(&job, pillar, unmask.given().or(never_masks.then(|| true.into()))))
}

async fn compile(job: &Context, mut request: PillarRequest, over: Option<Value>) -> Answer {
    request.pillar_override =
        over.given().map(|it| lookup::map(it, "pillar")).transpose()?.unwrap_or_default();
    Ok(job.session().call(request).await?.into())
}

async fn ext(job: Context, arguments: Arguments) -> Answer {
    let ([external], [over, unmask]) = arguments.bind(["external"], ["pillar", "unmask"])?;
    let mut request = job.session().pillar_request();
    request.ext = Some(external.as_str().map(parse_yaml).transpose()?.unwrap_or(external));
    Ok(shown(&job, compile(&job, request, over).await?, unmask))
}

async fn raw(job: Context, arguments: Arguments) -> Answer {
    let ([], [key, unmask]) = arguments.bind([], ["key", "unmask"])?;
    let pillar = job.pillar();
    let value = match key.filter(crate::config::is_set).text() {
        Some(key) => pillar.get(&key).cloned().unwrap_or_else(|| Map::new().into()),
        None => Map::clone(&pillar).into(),
    };
    Ok(shown(&job, value, unmask.given().or(Some(true.into()))))
}

fn keys_of(map: Value) -> Option<Value> {
    Some(map.into_map()?.into_iter().map(|(key, _)| key).collect())
}

async fn keys(job: Context, arguments: Arguments) -> Answer {
    let ([key], [delimiter, _]) = arguments.bind(["key"], ["delimiter", "unmask"])?;
    let found = find(&job.pillar(), &key, &delimiter.delimiter()?).ok_or_else(|| absent(&key))?;
    Ok(keys_of(found).ok_or("that part of the pillar is not a map")?)
}

async fn ls(job: Context, arguments: Arguments) -> Answer {
    Ok(keys_of(items(job, arguments).await?).unwrap_or_default())
}

async fn obfuscate(job: Context, arguments: Arguments) -> Answer {
    let type_of = |scalar| match scalar {
        Value::Nil => "<NoneType>",
        Value::Bool(_) => "<bool>",
        Value::Int(_) | Value::UInt(_) => "<int>",
        Value::Float(_) => "<float>",
        Value::Bytes(_) => "<bytes>",
        Value::Ext(..) => "<datetime>",
        _ => "<str>",
    };
    Ok(map_scalars(items(job, arguments).await?, &|scalar| type_of(scalar).into()))
}

async fn filter_by(job: Context, arguments: Arguments) -> Answer {
    let ([choices, key], options) =
        arguments.bind(["lookup_dict", "pillar"], ["merge", "default", "base"])?;
    lookup::filter_by(choices, find(&job.pillar(), &key, DEFAULT_DELIMITER), options)
}
