//! `saltd run`: a job on a running master, stock or ours, with its returns as they come.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use console::style;
use saltstack_sdk::config::{MasterConfig, parse_arguments};
use saltstack_sdk::master::Outcome;
use saltstack_sdk::operator::Operator;
use saltstack_sdk::target::TargetError;
use saltstack_sdk::{Call, Calls, Jid, Job, Map, Target, Value};

use super::render::{self, escape};
use super::{print, print_json};
use crate::cli::{Batch, Common, RunFlags};
use crate::exit::{Code, Exit};
use crate::signals::stop_signal;

/// The table at the end names no more minions in one row.
const MAX_NAMED: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Succeeded,
    Failed,
    NoAnswer,
}

pub(crate) async fn run(common: &Common, flags: RunFlags) -> Result<(), Exit> {
    let mut stop = pin!(stop_signal()?);
    let config = MasterConfig::load(&common.config_dir)?;
    let job = job(&flags, &config)?;
    let operator = Operator::connect(config).await?;
    let mut outcomes = tokio::select! {
        outcomes = operator.publish(job) => outcomes?,
        () = &mut stop => return Err(Code::Interrupted.because("stopped before the master answered; the job may run")),
    };
    let (jid, selection) = (outcomes.jid().clone(), outcomes.selection());
    let bar = render::progress(selection.expected().count() + selection.missing.len(), "minions");
    let (mut minions, mut failed) = (BTreeMap::<_, Vec<_>>::new(), 0);
    loop {
        let outcome = tokio::select! {
            outcome = outcomes.next() => outcome,
            () = &mut stop => return Err(Code::Interrupted.because(format!("stopped waiting; minions that have job {jid} carry on"))),
        };
        let Some(outcome) = outcome else { break };
        let verdict = bar.suspend(|| show(&outcome, &jid, flags.json))?;
        minions.entry(verdict).or_default().push(escape(outcome.minion().as_str()));
        failed += usize::from(verdict != Verdict::Succeeded);
        bar.set_message(format!(", {failed} failed"));
        bar.inc(1);
    }
    drop(bar);
    if render::is_terminal() && !flags.json {
        print(format!("\nJob {jid}\n{}", summary(&minions)))?;
    }
    let all: usize = minions.values().map(Vec::len).sum();
    match minions.keys().next_back() {
        None => Err(Code::NoMatch.because("no minion took the job")),
        Some(Verdict::Succeeded) => Ok(()),
        _ if minions.contains_key(&Verdict::Failed) => {
            Err(Code::Failed.because(format!("{failed} of {all} minions failed")))
        }
        _ => Err(Code::NoAnswer.because(format!("{failed} of {all} minions gave no answer"))),
    }
}

fn job(flags: &RunFlags, config: &MasterConfig) -> Result<Job, Exit> {
    let target = Target::from_wire(&flags.target.as_str().into(), &flags.target_type, None);
    let target = target.map_err(|error| Code::Usage.because(error))?;
    match target.compile(&config.nodegroups) {
        // A stock master may be able to match these.
        Ok(_) | Err(TargetError::Unsupported(..) | TargetError::TooComplex(_)) => {}
        Err(error) => return Err(Code::Usage.because(error)),
    }
    let call = Call::new(&flags.function, parse_arguments(flags.arguments.clone(), &[]));
    let mut job = Job::from_calls(target, Calls::One(call));
    job = match flags.batch {
        Some(Batch::Count(count)) => job.batch(count),
        Some(Batch::Percent(percent)) => job.batch_percent(percent),
        None => job,
    };
    if let Some(seconds) = flags.timeout {
        job = job.timeout(Duration::from_secs(seconds));
    }
    Ok(job)
}

fn show(outcome: &Outcome, jid: &Jid, json: bool) -> Result<Verdict, Exit> {
    let (minion, success) = (outcome.minion(), outcome.is_success());
    let object = Map::new().with("id", minion).with("jid", jid).with("success", success);
    let (verdict, object, key, value) = match outcome {
        Outcome::Returned(returned) => {
            let verdict = if success { Verdict::Succeeded } else { Verdict::Failed };
            let result = returned.result.unpack();
            (verdict, object.with("retcode", result.retcode()), "return", result.value)
        }
        Outcome::NoAnswer { reason, .. } => {
            (Verdict::NoAnswer, object, "error", Value::from(reason.to_string()))
        }
    };
    let (name, mark) = (escape(minion.as_str()), if success { "" } else { " FAILED" });
    if json {
        print_json(object.with(key, value))?;
    } else if render::is_terminal() {
        let label = style(format!("{name}:{mark}"));
        print(format!(
            "{}{}",
            if success { label.green() } else { label.red() },
            render::nested(&value)
        ))?;
    } else {
        print(format!("{name}:{mark} {value}"))?;
    }
    Ok(verdict)
}

fn summary(minions: &BTreeMap<Verdict, Vec<String>>) -> String {
    let row = |(verdict, names): (&Verdict, &Vec<String>)| {
        let label = match verdict {
            Verdict::Succeeded => "succeeded",
            Verdict::Failed => "failed",
            Verdict::NoAnswer => "no answer",
        };
        let more = (names.len() > MAX_NAMED).then_some("…");
        let named: Vec<_> = names.iter().map(String::as_str).take(MAX_NAMED).chain(more).collect();
        [label.into(), names.len().to_string(), named.join(", ")]
    };
    render::table(["OUTCOME", "COUNT", "MINIONS"], &minions.iter().map(row).collect::<Vec<_>>())
}
