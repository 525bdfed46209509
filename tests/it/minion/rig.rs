use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
pub(crate) use std::time::Duration;

use futures_util::FutureExt;
pub(crate) use saltstack_sdk::config::{MasterAddress, MasterConfig, MinionConfig};
use saltstack_sdk::master::{Outcome, Outcomes};
pub(crate) use saltstack_sdk::minion::*;
pub(crate) use saltstack_sdk::{Events, Job, Map, Master, Target, Transport, Value};
use saltstack_sdk::{Jid, commands::JobReturn};
pub(crate) use testkit::Direction::{Down, Up};
pub(crate) use testkit::{Log, Relay, eventually, scratch, within};
use tokio::sync::Semaphore;

use crate::master::peer;
pub(crate) use crate::master::peer::{TRANSPORTS, key};
pub(crate) use crate::master::peer::{builder as master_builder, config as master_config, master};

pub(crate) const SOON: Duration = Duration::from_millis(20);
pub(crate) const NEVER: Duration = Duration::from_secs(1_000_000);

pub(crate) fn loopback(port: u16) -> MasterAddress {
    std::net::SocketAddr::from(([127, 0, 0, 1], port)).into()
}

/// For `web1`, with short pauses.
pub(crate) fn config(master: &Master) -> MinionConfig {
    let mut config = MinionConfig::new("web1".parse().unwrap(), master.local_addr().into());
    config.transport = master.ports()[0].transport;
    (config.recon_default, config.recon_max) = (SOON, SOON * 5);
    (config.acceptance_wait_time, config.random_reauth_delay) = (SOON, SOON);
    config.auth_timeout = testkit::DEADLINE;
    config
}

/// The same master's settings, with the ports that it has.
pub(crate) fn same_ports(master: &Master) -> MasterConfig {
    let mut config = master.config().clone();
    let ports = master.ports()[0];
    (config.ret_port, config.publish_port) = (ports.requests.port(), ports.publishes.port());
    config
}

/// Settings with ports that nobody else takes while the master is down.
pub(crate) fn restartable(transport: Transport) -> MasterConfig {
    let mut config = master_config(transport);
    (config.ret_port, config.publish_port) = (testkit::free_port(), testkit::free_port());
    config
}

/// A relay for each of a master's ports.
pub(crate) struct Path {
    pub(crate) requests: Relay,
    pub(crate) publishes: Relay,
}

impl Path {
    /// Also gives the settings of a minion that takes it.
    pub(crate) async fn to(master: &Master) -> (Self, MinionConfig) {
        let ports = master.ports()[0];
        let requests = Relay::start(ports.requests.port()).await;
        let publishes = Relay::start(ports.publishes.port()).await;
        let mut config = config(master);
        config.master = vec![loopback(requests.port())];
        config.publish_port = Some(publishes.port());
        (Self { requests, publishes }, config)
    }

    pub(crate) fn both(&self, change: impl Fn(&Relay)) {
        change(&self.requests);
        change(&self.publishes);
    }
}

/// A minion with the functions `echo`, `count` and `wait`.
pub(crate) struct Subject {
    pub(crate) minion: Minion,
    pub(crate) events: Events<MinionEvent>,
    runs: Arc<AtomicUsize>,
    gate: Arc<Semaphore>,
}

impl Subject {
    pub(crate) async fn start(config: MinionConfig) -> Self {
        Self::start_with(config, |builder| builder).await
    }

    pub(crate) async fn start_with(
        config: MinionConfig,
        more: impl FnOnce(MinionBuilder) -> MinionBuilder,
    ) -> Self {
        let (runs, gate) = (Arc::new(AtomicUsize::new(0)), Arc::new(Semaphore::new(0)));
        let (counted, entered, opened) = (runs.clone(), runs.clone(), gate.clone());
        let builder = Minion::builder(config)
            .key_pair(key(1))
            .function("echo", async |_: Context, value: Value| Ok(value))
            .function("count", async move |_: Context, ()| {
                Ok(counted.fetch_add(1, Ordering::SeqCst) + 1)
            })
            .function("wait", async move |_: Context, ()| {
                entered.fetch_add(1, Ordering::SeqCst);
                opened.acquire().await?.forget();
                Ok("done")
            });
        let events = builder.events();
        Self { minion: more(builder).start().await.unwrap(), events, runs, gate }
    }

    pub(crate) async fn join(config: MinionConfig) -> Self {
        let mut subject = Self::start(config).await;
        subject.connected().await;
        subject
    }

    /// How often `count` and `wait` have begun.
    pub(crate) fn runs(&self) -> usize {
        self.runs.load(Ordering::SeqCst)
    }

    pub(crate) async fn has_run(&self, count: usize) {
        eventually("the functions to begin", async || self.runs() >= count).await;
    }

    /// Lets this many calls of `wait` end.
    pub(crate) fn release(&self, count: usize) {
        self.gate.add_permits(count);
    }

    /// The next event that `pick` wants.
    pub(crate) async fn next<T>(&mut self, pick: impl Fn(MinionEvent) -> Option<T>) -> T {
        let picked = async {
            loop {
                if let Some(picked) = pick(self.events.next().await.unwrap()) {
                    return picked;
                }
            }
        };
        within("an event of the minion", picked).await
    }

    pub(crate) async fn connected(&mut self) -> MasterAddress {
        self.next(pick!(MinionEvent::Connected { master, .. } => master)).await
    }

    pub(crate) async fn disconnected(&mut self) -> String {
        self.next(pick!(MinionEvent::Disconnected { reason, .. } => reason)).await
    }

    pub(crate) async fn failed_sign_in(&mut self, kind: SignInErrorKind) -> SignInError {
        self.next(pick!(MinionEvent::SignInFailed(error) if error.kind() == kind => error)).await
    }

    pub(crate) async fn refused_publish(&mut self) -> String {
        self.next(pick!(MinionEvent::PublishRefused { reason, .. } => reason)).await
    }

    pub(crate) async fn returned(&mut self) -> Jid {
        self.next(pick!(MinionEvent::Returned { jid, .. } => jid)).await
    }

    /// The events that have happened and were not read yet.
    pub(crate) fn unread(&mut self) -> Vec<MinionEvent> {
        let next = || tokio::task::coop::unconstrained(self.events.next()).now_or_never()?;
        std::iter::from_fn(next).collect()
    }

    /// The number of sign-ins among the unread events.
    pub(crate) fn sign_ins(&mut self) -> usize {
        self.unread().iter().filter(|event| matches!(event, MinionEvent::SignedIn { .. })).count()
    }
}

macro_rules! pick {
    ($pattern:pat $(if $guard:expr)? => $picked:expr) => {
        |event| match event {
            $pattern $(if $guard)? => Some($picked),
            _ => None,
        }
    };
}
pub(crate) use {peer::next as next_on_master, pick};

/// A job for everyone, for which the master sends no probes.
pub(crate) fn job(function: &str) -> Job {
    Job::new(Target::glob("*"), function).timeout(NEVER)
}

pub(crate) async fn answer(outcomes: &mut Outcomes) -> JobReturn {
    match within("a return", outcomes.next()).await.unwrap() {
        Outcome::Returned(returned) => returned.result.unpack(),
        silent => panic!("{silent:?}"),
    }
}

pub(crate) async fn run(master: &Master, job: Job) -> JobReturn {
    answer(&mut master.publish(job).await.unwrap()).await
}

/// The message of a job that must fail.
pub(crate) async fn failure(master: &Master, job: Job) -> String {
    let failed = run(master, job).await;
    assert!(!failed.is_success(), "{failed:?}");
    failed.value.as_str().unwrap().to_owned()
}

pub(crate) async fn assert_answers(master: &Master) {
    assert_eq!(run(master, job("test.ping")).await.value, true.into());
}

#[track_caller]
pub(crate) fn assert_has(text: impl ToString, part: impl ToString) {
    let (text, part) = (text.to_string(), part.to_string());
    assert!(text.contains(&part), "{part:?} is not in {text:?}");
}

pub(crate) fn alive_tasks() -> usize {
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}

/// The number of messages that `web1` has on disk.
pub(crate) fn stored_messages(cachedir: &std::path::Path) -> usize {
    let files = std::fs::read_dir(cachedir.join("sdk/web1/outbox")).into_iter().flatten().flatten();
    files.filter(|file| !file.file_name().to_string_lossy().starts_with('.')).count()
}

/// A minion with the standard functions, these further options, and this pillar.
pub(crate) async fn standard(
    options: &str,
    pillar: &str,
    more: impl FnOnce(MinionBuilder) -> MinionBuilder,
) -> (Master, Subject) {
    let pillar = yaml(pillar);
    let master = master_builder(master_config(Transport::Tcp)).pillar(async move |_| Ok(pillar));
    let master = master.start().await.unwrap();
    let more = |builder: MinionBuilder| more(builder.standard_functions());
    let mut subject = Subject::start_with(with_options(config(&master), options), more).await;
    subject.connected().await;
    (master, subject)
}

pub(crate) fn with_options(mut config: MinionConfig, options: &str) -> MinionConfig {
    for (name, value) in yaml(options).into_map().unwrap() {
        config.options.set(name.as_str().unwrap(), value);
    }
    config
}

pub(crate) fn yaml(text: &str) -> Value {
    saltstack_sdk::config::parse_yaml(text).unwrap()
}

/// Arguments as they are typed.
pub(crate) fn words(words: &[&str]) -> saltstack_sdk::Arguments {
    saltstack_sdk::config::parse_arguments(words.iter().copied(), &[])
}
