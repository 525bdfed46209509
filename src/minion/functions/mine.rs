//! The module `mine`, and the definitions in `mine_functions`.

use salt_proto::commands::{MineDelete, MineEntry, MineFlush, MineGet, MineUpdate};
use salt_proto::{Arguments, Excerpt, Map, Target, Value};
use tracing::warn;

use super::signature::{Answer, Optional, Signature, without_job_details};
use crate::Failure;
use crate::config::is_set;
use crate::minion::Context;
use crate::minion::jobs::Origin;
use crate::minion::settings::MINE_FUNCTIONS;
use crate::runtime::tasks::catch_panic;

functions! {
    "mine.update" "[clear] [mine_functions]: Runs the mine's functions, and sends the master their results." => update;
    "mine.send" "NAME [ARG]... [mine_function=] [allow_tgt=] [allow_tgt_type=]: Runs a function, and leaves its result in the mine." => send;
    "mine.get" "TGT FUN [tgt_type] [exclude_minion]: Gives what other minions have left in the mine." => get;
    "mine.delete" "FUN: Removes one of this minion's values from the mine." => delete;
    "mine.flush" "Removes all of this minion's values from the mine." => flush;
    "mine.valid" "Lists the entries of mine_functions that this minion can run." => valid;
}

/// One entry of `mine_functions`.
struct Definition {
    /// The function, if the entry's name is only an alias.
    function: Option<String>,
    arguments: Arguments,
    readers: Option<(Value, Option<String>)>,
}

impl Definition {
    /// Reads a map of keywords, or a list of arguments in which each map holds keywords.
    fn parse(written: Value) -> Self {
        let items = match written {
            Value::List(items) => items,
            Value::Map(_) => vec![written],
            _ => Vec::new(),
        };
        let (maps, positional): (Vec<_>, _) =
            items.into_iter().partition(|item| item.as_map().is_some());
        let keywords = maps.into_iter().filter_map(Value::into_map).flatten().collect();
        Self::of(Arguments { positional, keywords })
    }

    fn of(mut arguments: Arguments) -> Self {
        let [function, readers, kind] =
            arguments.take_keywords(["mine_function", "allow_tgt", "allow_tgt_type"]);
        let readers = readers.filter(is_set).map(|readers| (readers, kind.filter(is_set).text()));
        Self { function: function.filter(is_set).text(), arguments, readers }
    }

    /// The entry as it travels, or `None` if the function fails.
    async fn run(self, job: &Context, origin: Origin, name: &str) -> Option<Value> {
        let function = self.function.as_deref().unwrap_or(name);
        let entry = catch_panic(async {
            let target = |(tgt, kind): &(Value, Option<String>)| {
                Target::from_wire(tgt, kind.as_deref().unwrap_or("glob"), None)
            };
            let readers = self.readers.as_ref().map(target).transpose()?;
            let mut entry = MineEntry::new(job.call_for(origin, function, self.arguments).await?);
            entry.readers = readers;
            Ok(entry.into_wire())
        });
        // The cause may quote pillar. To call the function directly shows it.
        let failed = |_: &Failure| warn!(function = %Excerpt::of(function), "a function of the mine failed or is not available");
        entry.await.inspect_err(failed).ok()
    }
}

/// The functions that these definitions call.
pub(in crate::minion) fn functions_of(definitions: Map) -> impl Iterator<Item = String> {
    definitions.into_iter().map(|(name, written)| {
        Definition::parse(written).function.unwrap_or_else(|| name.to_python_text().into_owned())
    })
}

/// Runs the definitions, and sends the results of those that succeed.
pub(in crate::minion) async fn fill(
    job: &Context,
    origin: Origin,
    definitions: Map,
    clear: bool,
) -> Result<bool, Failure> {
    let mut update = MineUpdate::default();
    update.clear = clear;
    for (name, written) in definitions {
        let entry = Definition::parse(written).run(job, origin, &name.to_python_text()).await;
        update.data.extend(entry.map(|entry| (name, entry)));
    }
    Ok(job.session().call(update).await?)
}

/// `mine_functions`. A master with `pillar_opts` passes on its own.
pub(in crate::minion) fn configured(
    profile: &crate::minion::profile::Profile,
    pillar: &Map,
) -> Map {
    let mut definitions = profile.settings.section(MINE_FUNCTIONS, pillar);
    let of_master = pillar.lookup("master:mine_functions").and_then(Value::as_map);
    if let Some(of_master) =
        of_master.filter(|_| !profile.config.options.is_implemented(MINE_FUNCTIONS))
    {
        definitions = of_master.clone().into_iter().chain(definitions).collect();
    }
    definitions
}

async fn update(job: Context, arguments: Arguments) -> Answer {
    let ([], [clear, given]) = arguments.bind([], ["clear", "mine_functions"])?;
    let (origin, definitions) = match given.filter(is_set) {
        None => (Origin::Mine, configured(job.profile(), &job.pillar())),
        Some(Value::List(names)) => {
            (Origin::Argument, names.into_iter().map(|it| (it, Value::Nil)).collect())
        }
        Some(other) => (Origin::Argument, other.into_map().unwrap_or_default()),
    };
    match definitions.is_empty() {
        true => Ok(Value::Nil),
        false => Ok(fill(&job, origin, definitions, clear.is_true()).await?.into()),
    }
}

async fn send(job: Context, mut arguments: Arguments) -> Answer {
    let ([name], []) = arguments.take(["name"], [])?;
    arguments.keywords = without_job_details(arguments.keywords);
    let entry = Definition::of(arguments).run(&job, Origin::Argument, &name.to_python_text()).await;
    let Some(entry) = entry else { return Ok(false.into()) };
    let mut update = MineUpdate::default();
    update.data.insert(name, entry);
    Ok(job.session().call(update).await?.into())
}

async fn get(job: Context, arguments: Arguments) -> Answer {
    let ([target, functions], [kind, exclude]) =
        arguments.bind(["tgt", "fun"], ["tgt_type", "exclude_minion"])?;
    let kind = kind.given().unwrap_or("glob".into());
    let request = Map::new().with("tgt", target).with("fun", functions).with("tgt_type", kind);
    let mut values = job.session().call(Value::from(request).decode::<MineGet>()?).await?;
    if exclude.is_true() {
        values.remove(job.session().id().as_str());
    }
    Ok(values.into())
}

async fn delete(job: Context, arguments: Arguments) -> Answer {
    let ([function], []) = arguments.bind(["fun"], [])?;
    Ok(job.session().call(MineDelete::new(function.to_python_text())).await?.into())
}

async fn flush(job: Context, arguments: Arguments) -> Answer {
    arguments.bind([], [])?;
    Ok(job.session().call(MineFlush::default()).await?.into())
}

async fn valid(job: Context, arguments: Arguments) -> Answer {
    arguments.bind([], [])?;
    let definitions = configured(job.profile(), &job.pillar());
    let describe = |(name, written): (Value, Value)| {
        let Definition { function, arguments, .. } = Definition::parse(written.clone());
        let is_there = job.may_have(function.as_deref().unwrap_or(&name.to_python_text()));
        let description = match function {
            Some(function) => {
                let keywords =
                    arguments.keywords.into_iter().map(|entry| Map::from_iter([entry]).into());
                Map::new()
                    .with(
                        function,
                        Value::from_iter(arguments.positional.into_iter().chain(keywords)),
                    )
                    .into()
            }
            None if written.as_map().is_some() => arguments.keywords.into(),
            None => written,
        };
        is_there.then_some((name, description))
    };
    match definitions.is_empty() {
        true => Ok(Value::Nil),
        false => Ok(definitions.into_iter().filter_map(describe).collect::<Map>().into()),
    }
}
