//! What happened in one run, and the guarantees that it is held to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use salt_transport::lock::Mutex;
use tokio::time::Instant;

use super::world::{Echo, answer_of};
use crate::jobs::is_roll_call;
use crate::master::{Outcome, Outcomes};
use crate::minion::{CallError, CallErrorKind, MinionEvent, SignInErrorKind};
use crate::{Jid, MinionId};

/// One job on one minion.
pub(super) type Task = (MinionId, Jid);

/// How long after a job's end its return must be on the minion's disk.
const WRITE_TIME: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct Journal(Arc<Mutex<Facts>>, Instant);

#[derive(Default)]
struct Facts {
    trace: Vec<String>,
    violations: Vec<String>,
    /// How often each began, for as long as its minion can know.
    begun: BTreeMap<Task, usize>,
    /// Every job that began, in order.
    runs: Vec<Task>,
    /// Finished, by a minion that still has the return or has delivered it.
    owed: BTreeMap<Task, Instant>,
    acknowledged: BTreeSet<Task>,
    stored: BTreeSet<Task>,
    /// By a subscriber that is slow at times.
    heard: BTreeSet<Task>,
    /// By the present master.
    reported: BTreeSet<Task>,
    /// Begun before their minion's key was deleted, which makes a master forget the minion.
    forgotten: BTreeSet<Task>,
    handled_calls: BTreeSet<u64>,
    disowned_calls: BTreeSet<u64>,
    replies: u64,
    unanswered: u64,
}

impl Journal {
    pub(super) fn new() -> Self {
        Self(Arc::default(), Instant::now())
    }

    pub(super) fn note(&self, what: impl Display) {
        self.0.lock().trace.push(format!("{:>9.3} {what}", self.1.elapsed().as_secs_f64()));
    }

    pub(super) fn violate(&self, what: impl Display) {
        self.note(format_args!("VIOLATION: {what}"));
        self.0.lock().violations.push(what.to_string());
    }

    pub(super) fn trace(&self) -> String {
        self.0.lock().trace.join("\n")
    }

    pub(super) fn violations(&self) -> Vec<String> {
        self.0.lock().violations.clone()
    }

    /// Jobs run, calls answered and calls not answered.
    pub(super) fn work(&self) -> [u64; 3] {
        let facts = self.0.lock();
        [facts.runs.len() as u64, facts.replies, facts.unanswered]
    }

    pub(super) fn job_began(&self, (minion, jid): &Task) {
        self.note(format_args!("{minion} begins job {jid}"));
        let times = {
            let mut facts = self.0.lock();
            facts.runs.push((minion.clone(), jid.clone()));
            *facts.begun.entry((minion.clone(), jid.clone())).and_modify(|n| *n += 1).or_insert(1)
        };
        if times > 1 {
            self.violate(format_args!("{minion} ran job {jid} twice"));
        }
    }

    pub(super) fn job_finished(&self, task: Task) {
        self.0.lock().owed.insert(task, Instant::now());
    }

    /// A minion without files starts from nothing.
    pub(super) fn minion_forgot(&self, minion: &MinionId) {
        let mut facts = self.0.lock();
        facts.begun.retain(|task, _| task.0 != *minion);
        facts.owed.retain(|task, _| task.0 != *minion);
    }

    pub(super) fn minion_died(&self, minion: &MinionId) {
        self.0.lock().owed.retain(|task, at| task.0 != *minion || at.elapsed() > WRITE_TIME);
    }

    /// The jobs that a minion has begun, in order.
    pub(super) fn runs_of(&self, minion: &MinionId) -> Vec<Jid> {
        let facts = self.0.lock();
        facts.runs.iter().filter(|task| task.0 == *minion).map(|task| task.1.clone()).collect()
    }

    pub(super) fn heard(&self, task: Task) {
        self.0.lock().heard.insert(task);
    }

    pub(super) fn acknowledged(&self) -> BTreeSet<Task> {
        self.0.lock().acknowledged.clone()
    }

    pub(super) fn master_started(&self) {
        self.0.lock().reported.clear();
    }

    pub(super) fn key_deleted(&self, minion: &MinionId) {
        let Facts { begun, reported, forgotten, .. } = &mut *self.0.lock();
        forgotten.extend(begun.keys().chain(&*reported).filter(|task| task.0 == *minion).cloned());
    }

    pub(super) fn stored(&self, task: Task) {
        self.0.lock().stored.insert(task);
    }

    pub(super) fn reported(&self, task: Task) {
        let is_forgotten = self.0.lock().forgotten.contains(&task);
        if !self.0.lock().reported.insert(task.clone()) && !is_forgotten {
            let (minion, jid) = task;
            self.violate(format_args!("the return of job {jid} from {minion} was counted twice"));
        }
    }

    pub(super) fn minion_event(&self, minion: &MinionId, event: MinionEvent) {
        match event {
            // The master stores no answer to its own roll calls.
            MinionEvent::Returned { jid, .. } if is_roll_call(&jid) => {}
            MinionEvent::Returned { jid, .. } => {
                self.note(format_args!("{minion}: a return is acknowledged"));
                self.0.lock().acknowledged.insert((minion.clone(), jid));
            }
            MinionEvent::Lost { error, .. } if error.kind() == CallErrorKind::Abandoned => {}
            MinionEvent::Lost { error, .. } => self.violate(format_args!("{minion}: {error}")),
            MinionEvent::SignInFailed(error) if error.kind() == SignInErrorKind::BadReply => {
                self.violate(format_args!("{minion} got another's reply: {error}"));
            }
            event => self.note(format_args!("{minion}: {event:?}")),
        }
    }

    pub(super) fn call_handled(&self, call: &Echo) {
        self.0.lock().handled_calls.insert(call.number);
    }

    pub(super) fn call_ended(&self, number: u64, reply: Result<u64, CallError>) {
        self.note(format_args!("call {number}: {:?}", reply.as_ref().map_err(ToString::to_string)));
        let error = match reply {
            Ok(echoed) if echoed == number => return self.0.lock().replies += 1,
            Ok(other) => return self.violate(format_args!("call {number} got reply {other}")),
            Err(error) => error,
        };
        // The nonce turns a stray reply into an error, which must not happen either.
        let is_explained = match error.kind() {
            CallErrorKind::Unreachable | CallErrorKind::NoReply | CallErrorKind::SignIn => true,
            // Two rotations can end the very session that the first refusal made it fetch.
            CallErrorKind::BadReply => {
                let cause =
                    std::error::Error::source(&error).and_then(|cause| cause.downcast_ref());
                cause == Some(&salt_crypto::request::ReplyError::BadLoad)
            }
            _ => false,
        };
        if !is_explained {
            self.violate(format_args!("call {number} got a wrong reply: {error}"));
        }
        let mut facts = self.0.lock();
        facts.unanswered += 1;
        if !error.may_have_been_carried_out() {
            facts.disowned_calls.insert(number);
        }
    }

    /// Reads a job's outcomes to their end, and gives the minions that returned.
    pub(super) async fn follow(&self, mut outcomes: Outcomes) -> BTreeSet<MinionId> {
        let jid = outcomes.jid().clone();
        let (mut heard, mut returned) = (BTreeSet::new(), BTreeSet::new());
        while let Some(outcome) = outcomes.next().await {
            let minion = match outcome {
                Outcome::Returned(r) => {
                    self.note(format_args!("job {jid}: {} returned", r.minion));
                    let (text, own) = (r.result.value.as_str(), answer_of(&r.minion, &jid));
                    if r.result.is_success() && text.and_then(|it| it.lines().next()) != Some(&own)
                    {
                        self.violate(format_args!("job {jid} got another's return"));
                    }
                    returned.insert(r.minion.clone());
                    r.minion.clone()
                }
                Outcome::NoAnswer { minion, .. } => {
                    self.note(format_args!("job {jid}: no answer from {minion}"));
                    minion
                }
            };
            if !heard.insert(minion.clone()) {
                self.violate(format_args!("job {jid} has two outcomes for {minion}"));
            }
        }
        for minion in outcomes.selection().expected().filter(|minion| !heard.contains(*minion)) {
            self.violate(format_args!("job {jid} has no outcome for {minion}"));
        }
        returned
    }

    /// Makes the checks that hold only once everything has come to rest.
    pub(super) fn close(&self) {
        let facts = &mut *self.0.lock();
        let owed = facts.owed.keys().cloned().collect();
        for (tasks, kept, fate) in [
            (&facts.acknowledged, &facts.stored, "acknowledged, and is lost"),
            (&facts.acknowledged, &facts.heard, "acknowledged, and a subscriber missed it"),
            (&owed, &facts.stored, "made, and is lost"),
        ] {
            for (minion, jid) in tasks.difference(kept) {
                facts.violations.push(format!("{minion}'s return of job {jid} was {fate}"));
            }
        }
        for number in facts.disowned_calls.intersection(&facts.handled_calls) {
            facts
                .violations
                .push(format!("call {number} was carried out, and its error denies it"));
        }
    }
}
