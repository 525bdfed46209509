//! Runs a job on a running master, stock or ours, and prints the returns as they come.

mod common;

use std::io::{IsTerminal, Write, stderr, stdout};
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use saltstack_sdk::config::{MasterConfig, parse_arguments};
use saltstack_sdk::master::Outcome;
use saltstack_sdk::operator::Operator;
use saltstack_sdk::{Call, Calls, Failure, Job, Map, Target, Value};

/// Runs a function on minions. Fails unless every one of them returns with success.
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    options: common::Options,
    /// How to read the target: glob, list, pcre, grain, grain_pcre, pillar, pillar_pcre, ipcidr,
    /// nodegroup or compound
    #[arg(short = 'T', long, default_value = "glob")]
    target_type: String,
    /// Run on at most this many minions at a time
    #[arg(short, long, value_name = "COUNT")]
    batch: Option<usize>,
    /// Seconds to wait before asking silent minions whether they are still at work
    #[arg(short, long, value_name = "SECONDS")]
    timeout: Option<u64>,
    /// Print one JSON object on a line for each minion
    #[arg(long)]
    json: bool,
    /// Which minions, such as 'web*'
    target: String,
    /// The function, such as test.ping
    function: String,
    /// Its arguments, each as VALUE or NAME=VALUE
    #[arg(allow_negative_numbers = true)]
    arguments: Vec<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    cli.options.run(run(&cli)).await
}

async fn run(cli: &Cli) -> Result<(), Failure> {
    let mut stop = std::pin::pin!(common::stop_signal()?);
    let target = Target::from_wire(&cli.target.as_str().into(), &cli.target_type, None)?;
    let arguments = parse_arguments(cli.arguments.clone(), &[]);
    let mut job = Job::from_calls(target, Calls::One(Call::new(&cli.function, arguments)));
    job = cli.batch.into_iter().fold(job, Job::batch);
    job = cli.timeout.map(Duration::from_secs).into_iter().fold(job, Job::timeout);

    let operator = Operator::connect(MasterConfig::load(&cli.options.config_dir)?).await?;
    let mut outcomes = tokio::select! {
        outcomes = operator.publish(job) => outcomes?,
        () = &mut stop => return Err("stopped before the master answered; the job may run".into()),
    };
    let jid = outcomes.jid().clone();
    let expected = outcomes.selection().expected().count() + outcomes.selection().missing.len();
    let (mut done, mut failed) = (0, 0);
    loop {
        progress(&format!("job {jid}: {done} of {expected} done, {failed} failed"));
        let outcome = tokio::select! {
            outcome = outcomes.next() => Ok(outcome),
            () = &mut stop => Err(format!("stopped waiting; minions that have job {jid} carry on")),
        };
        progress("");
        let (minion, success, key, value) = match outcome? {
            Some(Outcome::Returned(r)) => {
                (r.minion.clone(), r.result.is_success(), "return", r.result.value.clone())
            }
            Some(Outcome::NoAnswer { minion, reason }) => {
                (minion, false, "error", reason.to_string().into())
            }
            None if failed == 0 => return Ok(()),
            None => return Err(format!("{failed} of {done} minions failed").into()),
        };
        (done, failed) = (done + 1, failed + usize::from(!success));
        if cli.json {
            let line = Map::new().with("id", &minion).with("jid", &jid).with("success", success);
            writeln!(stdout(), "{}", Value::from(line.with(key, value)).to_json())?;
        } else {
            writeln!(stdout(), "{minion}: {}{value}", if success { "" } else { "FAILED " })?;
        }
    }
}

/// Rewrites the last line of a terminal.
fn progress(line: &str) {
    if stderr().is_terminal() {
        eprint!("\r\x1b[K{line}");
    }
}
