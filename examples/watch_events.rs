//! Prints the events of a running master, stock or ours.

mod common;

use std::io::{Write, stdout};
use std::process::ExitCode;

use clap::Parser;
use saltstack_sdk::config::MasterConfig;
use saltstack_sdk::operator::{BusEvent, EventKind, Operator, OperatorEvent};
use saltstack_sdk::{Failure, Map, Value};

/// Prints a master's events, one on a line, until it is stopped.
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    options: common::Options,
    /// Print each event whole, as JSON
    #[arg(long)]
    json: bool,
    /// Only tags that start with this, such as salt/job/
    #[arg(default_value = "", hide_default_value = true)]
    prefix: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    cli.options.run(watch(&cli)).await
}

async fn watch(cli: &Cli) -> Result<(), Failure> {
    let mut stop = std::pin::pin!(common::stop_signal()?);
    let operator = Operator::connect(MasterConfig::load(&cli.options.config_dir)?).await?;
    let mut events = operator.subscribe();
    tracing::info!("watching");
    loop {
        tokio::select! {
            Some(event) = events.next() => match event {
                OperatorEvent::Bus(event) if !event.tag.starts_with(&cli.prefix) => {}
                OperatorEvent::Bus(event) if cli.json => {
                    let whole = Map::new().with("tag", event.tag.as_str()).with("data", event.data.clone());
                    writeln!(stdout(), "{}", Value::from(whole).to_json())?;
                }
                OperatorEvent::Bus(event) => writeln!(stdout(), "{}", describe(&event))?,
                other => tracing::info!("{other:?}"),
            },
            () = &mut stop => return Ok(()),
        }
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
        _ => format!("{} {}", event.tag.escape_debug(), Value::from(event.data.clone())),
    }
}
