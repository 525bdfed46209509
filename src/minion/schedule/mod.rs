//! `schedule`: jobs that the minion starts by itself.

mod entry;
#[cfg(fuzzing)]
pub(super) mod fuzzing;
mod moment;
mod trigger;
mod window;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::ZonedDateTime;
use salt_proto::{Call, Calls, Excerpt, Map, Publication, Target, Value};
use tokio::time::sleep;
use tracing::{info, warn_span};

use self::entry::Entry;
use self::trigger::Trigger;
use self::window::Verdict;
use super::core::Core;
use super::grains::SaltVersion;
use crate::Failure;
use crate::config::is_set;
use crate::runtime::failure::BoxFuture;

/// The keys beside the entries, which are the defaults of them all.
const DEFAULTS: [&str; 3] = ["splay", "skip_during_range", "skip_function"];
/// How often a job that waits for its window looks at the clock.
const WINDOW_POLL: Duration = Duration::from_secs(1);

/// The entries that are switched on, with the defaults filled in.
pub(super) fn entries(mut section: Map) -> Map {
    let is_on = |entry: &mut Map| entry.remove("enabled").is_none_or(|it| is_set(&it));
    let are_on = is_on(&mut section);
    let defaults: Map =
        DEFAULTS.into_iter().filter_map(|it| Some((it, section.remove(it)?))).collect();
    let enabled = section.into_iter().filter_map(|(name, entry)| {
        // A stock minion stores its own housekeeping under such names.
        let is_wanted = are_on && !name.to_python_text().starts_with("__");
        let mut entry: Map =
            defaults.clone().into_iter().chain(entry.into_map().unwrap_or_default()).collect();
        let is_dry_run = entry.remove("dry_run").is_some_and(|it| is_set(&it));
        (is_wanted && is_on(&mut entry) && !is_dry_run).then_some((name, entry))
    });
    enabled.collect()
}

/// The function that an entry calls, or its fault.
pub(super) fn function_of(name: &str, written: &Value, grains: &Map) -> Result<String, Failure> {
    Ok(Entry::parse(name, written, &[grains])?.call.function)
}

pub(super) fn start(
    core: &Arc<Core>,
    name: &str,
    written: &Value,
) -> Result<BoxFuture<'static, ()>, Failure> {
    let (grains, pillar) =
        (core.profile.grains(), core.main_uplink().and_then(|it| it.pillar()).unwrap_or_default());
    let entry = Entry::parse(name, written, &[&pillar, &grains])
        .map_err(|error| format!("in the schedule: {error}"))?;
    if !core.jobs.may_have(&entry.call.function) {
        return Err(format!(
            "the scheduled function {} is not available",
            Excerpt::of(&entry.call.function)
        )
        .into());
    }
    info!(entry = %Excerpt::of(name), function = %Excerpt::of(&entry.call.function), "scheduled");
    let is_interval = matches!(entry.triggers.first(), Some(Trigger::Every(_)));
    let runs_now =
        entry.run_on_start.unwrap_or(is_interval && !SaltVersion::of(&grains).is_before_3008());
    let core = Arc::clone(core);
    Ok(Box::pin(async move {
        if runs_now && entry.windows.verdict(ZonedDateTime::now().datetime(), false) == Verdict::Run
        {
            run(&core, &entry, entry.call.clone());
        }
        join_all(entry.triggers.iter().map(|trigger| follow(&core, &entry, trigger))).await;
    }))
}

async fn follow(core: &Core, entry: &Entry, trigger: &Trigger) {
    while let Some(due) = trigger.next().await {
        sleep(entry.draw_splay()).await;
        let is_interval = matches!(trigger, Trigger::Every(_));
        let verdict = loop {
            match entry.windows.verdict(ZonedDateTime::now().datetime(), is_interval) {
                _ if entry.skipped_times.contains(&due) => break Verdict::Skip,
                Verdict::Wait if entry.skip_function.is_none() => sleep(WINDOW_POLL).await,
                verdict => break verdict,
            }
        };
        match (verdict, &entry.skip_function) {
            (Verdict::Run, _) => run(core, entry, entry.call.clone()),
            (Verdict::Skip | Verdict::Wait, Some(function)) => {
                run(core, entry, Call::new(function, entry.call.arguments.clone()));
            }
            _ => {}
        }
    }
}

fn run(core: &Core, entry: &Entry, call: Call) {
    let Some(uplink) = core.main_uplink() else { return };
    let is_same =
        |job: &Publication| job.fields.get("schedule").and_then(Value::as_str) == Some(&entry.name);
    if core.jobs.count(is_same) >= entry.max_running {
        return info!(entry = %Excerpt::of(&entry.name), "skipped a scheduled job: it has reached its maxrunning");
    }
    let _span = warn_span!("schedule", entry = %Excerpt::of(&entry.name)).entered();
    let mut job = publication(core, call);
    job.fields.insert("schedule", entry.name.as_str());
    job.fields.extend(entry.metadata.clone().map(|metadata| ("metadata", with_times(metadata))));
    core.jobs.start_scheduled(uplink, job, entry.return_jid.clone());
}

/// A job of the minion's own.
pub(super) fn publication(core: &Core, call: Call) -> Publication {
    Publication::new(core.jids.next(), Target::list([&core.profile.config.id]), Calls::One(call))
}

/// Salt adds the zone and the start, in its own formats, to a scheduled job's metadata.
fn with_times(metadata: Map) -> Map {
    let now = ZonedDateTime::now();
    metadata
        .with("_TOS", now.strftime("%z").to_string())
        .with("_TS", now.strftime("%a %b %e %H:%M:%S %Y").to_string())
        .with("_TT", now.timestamp().strftime("%Y %B %d %a %H %m").to_string())
}
