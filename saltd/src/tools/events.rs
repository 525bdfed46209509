//! `saltd events`: the events of a running master, stock or ours.

use std::pin::pin;

use console::style;
use saltstack_sdk::config::MasterConfig;
use saltstack_sdk::operator::{BusEvent, EventKind, Operator, OperatorEvent};
use saltstack_sdk::target::Glob;
use saltstack_sdk::{Map, Value};
use tracing::{info, warn};

use super::render::{self, escape};
use super::{print, print_json};
use crate::cli::{Common, EventsFlags};
use crate::exit::Exit;
use crate::signals::stop_signal;

pub(crate) async fn run(common: &Common, flags: EventsFlags) -> Result<(), Exit> {
    let mut stop = pin!(stop_signal()?);
    let operator = Operator::connect(MasterConfig::load(&common.config_dir)?).await?;
    let (mut events, mut shown) = (operator.subscribe(), 0);
    let glob = Glob::new(&flags.prefix);
    info!("watching");
    while flags.count.is_none_or(|count| shown < count) {
        let event = tokio::select! {
            Some(event) = events.next() => event,
            () = &mut stop => break,
        };
        match event {
            OperatorEvent::Bus(event)
                if event.tag.starts_with(&flags.prefix) || glob.matches(&event.tag) =>
            {
                show(&event, flags.json)?;
                shown += 1;
            }
            OperatorEvent::Disconnected { reason, .. } => {
                warn!("events are lost until the master is back: {reason}")
            }
            OperatorEvent::Reconnected => warn!("the master is back"),
            OperatorEvent::Missed(count) => warn!("{count} events were lost"),
            _ => {}
        }
    }
    Ok(())
}

fn show(event: &BusEvent, json: bool) -> Result<(), Exit> {
    if json {
        return print_json(
            Map::new().with("tag", event.tag.as_str()).with("data", event.data.clone()),
        );
    }
    let text = escape(&describe(event));
    // Salt stamps each event in UTC, as in 2030-01-31T23:59:59.000000.
    let stamp =
        event.data.get("_stamp").and_then(Value::as_str).and_then(|stamp| stamp.get(11..19));
    match render::is_terminal() {
        true => print(format!(
            "{}  {text}",
            style(format!("{:8}", escape(stamp.unwrap_or_default()))).dim()
        )),
        false => print(text),
    }
}

fn describe(event: &BusEvent) -> String {
    match event.kind() {
        EventKind::Published { job, minions, .. } => {
            format!("job {}: {} for {} minions", job.jid, job.calls.fun(), minions.len())
        }
        EventKind::Returned { minion, result, .. } => {
            let verdict = if result.is_success() { "succeeded" } else { "failed" };
            format!("job {}: {minion} {verdict}", result.jid)
        }
        EventKind::MinionStarted(minion) => format!("{minion} started"),
        EventKind::SignIn { minion, outcome, .. } => {
            format!("{minion} asked to sign in: {}", outcome.as_str())
        }
        EventKind::KeyChanged { minion, action, .. } => format!("key of {minion}: {action:?}"),
        _ => format!("{} {}", event.tag, Value::from(event.data.clone())),
    }
}
