//! The functions that change grains. Their answers are word for word Salt's, which states and
//! scripts compare.

use salt_proto::target::DEFAULT_DELIMITER;
use salt_proto::{Arguments, Map, Value};
use tracing::warn;

use super::lookup;
use super::signature::{Answer, Optional, Signature, invalid};
use crate::minion::Context;

functions! {
    "grains.setval" "KEY VAL [destructive]: Stores a grain." => setval;
    "grains.setvals" "GRAINS [destructive]: Stores a map of grains." => setvals;
    "grains.set" "KEY [val] [force] [destructive] [delimiter]: Stores a grain, or a part of one." => set;
    "grains.append" "KEY VAL [convert] [delimiter]: Adds a value to a list in the grains." => append;
    "grains.remove" "KEY VAL [delimiter]: Takes a value out of a list in the grains." => remove;
    "grains.delval" "KEY [destructive] [force]: Sets a grain to null." => delval;
    "grains.delkey" "KEY [force]: Removes a stored grain." => delkey;
    "saltutil.refresh_grains" "[refresh_pillar=]: Collects the grains again." => refresh;
}

/// Each level of a path is a level of nesting, and deeper values cannot be sent.
const MAX_STEPS: usize = 64;
const USE_FORCE: &str = "Use 'force=True' to overwrite.";

/// `change` gives the grains to store, and the function's answer. A `destructive` null removes.
async fn store(
    job: &Context,
    destructive: bool,
    change: impl FnOnce(&Map) -> (Map, Value),
) -> Answer {
    let stored = job.profile().grains.store(|grains| {
        let (changed, answer) = change(grains);
        let entry = |(name, value): (Value, Value)| {
            (name, Some(value).filter(|it| !destructive || !it.is_nil()))
        };
        (changed.into_iter().map(entry).collect(), answer)
    });
    let answer = stored.await?;
    // So that the next job finds the pillar that goes with the grains. The link tries again.
    if job.uplink().is_connected()
        && let Err(error) = job.uplink().send_changed_grains().await
    {
        warn!("{error}");
    }
    Ok(answer)
}

/// Stores the grains and answers with them, or answers with the reason why not.
fn or_reason(changed: Result<Map, String>) -> (Map, Value) {
    changed
        .map_or_else(|reason| (Map::new(), reason.into()), |grains| (grains.clone(), grains.into()))
}

async fn setval(job: Context, arguments: Arguments) -> Answer {
    let ([key, value], [destructive, _]) =
        arguments.bind(["key", "val"], ["destructive", "refresh_pillar"])?;
    job.set_outputter("nested");
    store(&job, destructive.is_true(), |_| or_reason(Ok(Map::new().with(key, value)))).await
}

async fn setvals(job: Context, arguments: Arguments) -> Answer {
    let ([grains], [destructive, _]) =
        arguments.bind(["grains"], ["destructive", "refresh_pillar"])?;
    let grains = lookup::map(grains, "grains")?;
    store(&job, destructive.is_true(), |_| or_reason(Ok(grains))).await
}

/// A path into the grains.
struct Path {
    key: String,
    delimiter: String,
}

impl Path {
    fn new(key: &Value, delimiter: String) -> Result<Self, crate::Failure> {
        let key = key.to_python_text().into_owned();
        match key.matches(&delimiter).count() < MAX_STEPS {
            true => Ok(Self { key, delimiter }),
            false => Err(invalid(format!("`key` has more than {MAX_STEPS} steps"))),
        }
    }

    fn find(&self, grains: &Map) -> Option<Value> {
        grains.lookup_with(&self.key, &self.delimiter).cloned()
    }

    /// The whole grain with `value` at this path. `put` takes a parent's path, the parent, and the
    /// step and value to put into it.
    fn replace(
        &self,
        grains: &Map,
        mut value: Value,
        put: impl Fn(&str, &mut Value, &str, Value) -> Result<(), String>,
    ) -> Result<Map, String> {
        let mut key = self.key.as_str();
        while let Some((parent_key, step)) = key.rsplit_once(&self.delimiter) {
            let parent = grains.lookup_with(parent_key, &self.delimiter);
            let mut parent = parent.cloned().unwrap_or_else(|| Map::new().into());
            put(parent_key, &mut parent, step, value)?;
            (key, value) = (parent_key, parent);
        }
        Ok(Map::new().with(key, value))
    }

    /// The whole grain, after `change` has had the list at this path.
    fn change_list(
        &self,
        grains: &Map,
        converts: bool,
        change: impl FnOnce(&mut Vec<Value>) -> Result<(), String>,
    ) -> Result<Map, String> {
        let mut list = match self.find(grains) {
            None => Vec::new(),
            Some(Value::List(list)) => list,
            Some(other) if converts => Vec::from_iter(Some(other).given()),
            Some(_) => return Err(format!("The key {} is not a valid list", self.key)),
        };
        change(&mut list)?;
        self.replace(grains, list.into(), |_, parent, step, value| {
            if let Value::Map(map) = parent {
                map.insert(step, value);
            } else if let Some(member) = member(parent, step) {
                *member = value;
            }
            Ok(())
        })
    }
}

/// What a step into a list leads to: a value in one of its maps, or else an item by its index.
fn member<'a>(list: &'a mut Value, step: &str) -> Option<&'a mut Value> {
    let Value::List(items) = list else { return None };
    let with_key = items.iter().position(|item| item.get(step).is_some());
    match items.get_mut(with_key.or_else(|| step.parse().ok())?)? {
        item if with_key.is_none() => Some(item),
        Value::Map(map) => map.get_mut(step),
        _ => None,
    }
}

async fn append(job: Context, arguments: Arguments) -> Answer {
    let ([key, value], [convert, delimiter]) =
        arguments.bind(["key", "val"], ["convert", "delimiter"])?;
    let path = Path::new(&key, delimiter.delimiter()?)?;
    let append = |list: &mut Vec<Value>| {
        if list.contains(&value) {
            return Err(format!(
                "The val {} was already in the list {}",
                value.to_python_text(),
                path.key
            ));
        }
        list.extend_from_slice(crate::config::one_or_more(&value));
        Ok(())
    };
    store(&job, false, |grains| or_reason(path.change_list(grains, convert.is_true(), append)))
        .await
}

async fn remove(job: Context, arguments: Arguments) -> Answer {
    let ([key, value], [delimiter]) = arguments.bind(["key", "val"], ["delimiter"])?;
    let path = Path::new(&key, delimiter.delimiter()?)?;
    let remove = |list: &mut Vec<Value>| {
        let absent =
            || format!("The val {} was not in the list {}", value.to_python_text(), path.key);
        list.remove(list.iter().position(|item| *item == value).ok_or_else(absent)?);
        Ok(())
    };
    store(&job, false, |grains| or_reason(path.change_list(grains, false, remove))).await
}

async fn set(job: Context, arguments: Arguments) -> Answer {
    let ([key], [value, force, destructive, delimiter]) =
        arguments.bind(["key"], ["val", "force", "destructive", "delimiter"])?;
    let path = Path::new(&key, delimiter.delimiter()?)?;
    Setting { path, force: force.is_true(), destructive: destructive.is_true() }
        .store(&job, value.or_empty())
        .await
}

async fn delval(job: Context, arguments: Arguments) -> Answer {
    let ([key], [destructive, force]) = arguments.bind(["key"], ["destructive", "force"])?;
    let path = Path::new(&key, DEFAULT_DELIMITER.into())?;
    Setting { path, force: force.is_true(), destructive: destructive.is_true() }
        .store(&job, Value::Nil)
        .await
}

async fn delkey(job: Context, arguments: Arguments) -> Answer {
    let ([key], [force]) = arguments.bind(["key"], ["force"])?;
    let path = Path::new(&key, DEFAULT_DELIMITER.into())?;
    Setting { path, force: force.is_true(), destructive: true }.store(&job, Value::Nil).await
}

/// A call of `grains.set`.
struct Setting {
    path: Path,
    force: bool,
    destructive: bool,
}

impl Setting {
    async fn store(&self, job: &Context, value: Value) -> Answer {
        let report = |grains: &Map| {
            let is_done = self.path.find(grains).as_ref() == Some(&value) && !self.removes(&value);
            let changed = if is_done {
                Err("Grain is already set".into())
            } else {
                self.apply(grains, value)
            };
            let (result, comment) =
                (is_done || changed.is_ok(), changed.clone().err().unwrap_or_default());
            let changes = changed.unwrap_or_default();
            let report = Map::new().with("comment", comment).with("changes", changes.clone());
            (changes, report.with("result", result).into())
        };
        store(job, self.destructive, report).await
    }

    fn removes(&self, value: &Value) -> bool {
        self.destructive && value.is_nil()
    }

    fn apply(&self, grains: &Map, value: Value) -> Result<Map, String> {
        let is_complex = |value: &Value| matches!(value, Value::Map(_) | Value::List(_));
        let obstacle = match self.path.find(grains).given().filter(|_| !self.force) {
            Some(existing) if is_complex(&existing) => "but is a dict or a list",
            Some(_) if is_complex(&value) => "and the given value is a dict or a list",
            _ => {
                return self.path.replace(grains, value, |key, parent, step, it| {
                    self.put(key, parent, step, it)
                });
            }
        };
        Err(format!("The key '{}' exists {obstacle}. {USE_FORCE}", self.path.key))
    }

    fn put(&self, key: &str, parent: &mut Value, step: &str, value: Value) -> Result<(), String> {
        let alone = Value::from(Map::new().with(step, value.clone()));
        match parent {
            Value::Map(map) if self.removes(&value) => _ = map.remove(step),
            Value::Map(map) => _ = map.insert(step, value),
            Value::List(items) => {
                let has_step =
                    |item: &Value| item.as_str() == Some(step) || item.get(step).is_some();
                if !items.iter().any(has_step) {
                    items.push(step.into());
                }
                for item in items.iter_mut().filter(|item| has_step(item)) {
                    match item {
                        Value::Map(map) => _ = map.insert(step, value.clone()),
                        _ => *item = alone.clone(),
                    }
                }
            }
            _ if self.force || parent.as_str() == Some(step) => *parent = alone,
            _ => {
                return Err(format!(
                    "The key '{key}' value is '{}', which is different from the provided key '{step}'. {USE_FORCE}",
                    parent.to_python_text()
                ));
            }
        }
        Ok(())
    }
}

async fn refresh(job: Context, arguments: Arguments) -> Answer {
    let ([], [refresh_pillar, _]) = arguments.bind([], ["refresh_pillar", "clean_pillar_cache"])?;
    job.profile().grains.refresh().await?;
    if refresh_pillar.or(Some(true.into())).is_true() {
        job.uplink().refresh_pillar().await?;
    }
    Ok(true.into())
}
