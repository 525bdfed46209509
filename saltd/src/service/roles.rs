//! The four roles: how each is loaded, started, described and stopped.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use saltstack_sdk::config::{ConfigError, MasterConfig, MinionConfig, Options};
use saltstack_sdk::master::{Ports, Presence};
use saltstack_sdk::minion::{MinionBuilder, SaltCall};
use saltstack_sdk::proxy::{Broker, Syndic};
use saltstack_sdk::{Master, Minion};
use tokio::runtime;
use tracing::info;

use crate::exit::Exit;

/// A status dump lists no more of a minion's jobs.
const MAX_LISTED_JOBS: usize = 100;

/// A role's configuration.
pub(crate) trait Role: Sized {
    const NAME: &str;
    type Running;

    fn load(dir: &Path) -> Result<Self, ConfigError>;

    /// The options that concern the process.
    fn options_mut(&mut self) -> &mut Options;

    /// The folders in which it writes, each with its mode.
    fn folders(&self) -> Vec<(PathBuf, u32)>;

    fn runtime() -> runtime::Builder {
        runtime::Builder::new_multi_thread()
    }

    async fn start(self) -> Result<Self::Running, Exit>;

    fn status(running: &Self::Running) -> Vec<String>;

    async fn shutdown(running: &Self::Running, grace: Duration);
}

fn folders(
    pki_dir: &Option<PathBuf>,
    cachedir: &Option<PathBuf>,
    sock_dir: Option<PathBuf>,
) -> Vec<(PathBuf, u32)> {
    let folders = [(pki_dir.clone(), 0o700), (cachedir.clone(), 0o755), (sock_dir, 0o755)];
    folders.into_iter().filter_map(|(folder, mode)| Some((folder?, mode))).collect()
}

pub(crate) struct MasterRole(pub(crate) MasterConfig);

impl Role for MasterRole {
    const NAME: &str = "master";
    type Running = Master;

    fn load(dir: &Path) -> Result<Self, ConfigError> {
        MasterConfig::load(dir).map(Self)
    }

    fn options_mut(&mut self) -> &mut Options {
        &mut self.0.options
    }

    fn folders(&self) -> Vec<(PathBuf, u32)> {
        folders(&self.0.pki_dir, &self.0.cachedir, self.0.sock_dir.clone())
    }

    async fn start(self) -> Result<Master, Exit> {
        Ok(Master::builder(self.0).salt_modules().start().await?)
    }

    fn status(master: &Master) -> Vec<String> {
        master_status(master)
    }

    async fn shutdown(master: &Master, grace: Duration) {
        master.shutdown(grace).await;
    }
}

pub(crate) struct MinionRole(pub(crate) MinionConfig);

/// The minion without Salt on demand.
pub(crate) fn minion_builder(config: MinionConfig) -> MinionBuilder {
    Minion::builder(config).standard_functions().commands()
}

impl Role for MinionRole {
    const NAME: &str = "minion";
    type Running = Minion;

    fn load(dir: &Path) -> Result<Self, ConfigError> {
        MinionConfig::load(dir).map(Self)
    }

    fn options_mut(&mut self) -> &mut Options {
        &mut self.0.options
    }

    fn folders(&self) -> Vec<(PathBuf, u32)> {
        folders(
            &self.0.pki_dir,
            &self.0.cachedir,
            self.0.options.path("sock_dir", "/var/run/salt/minion").ok(),
        )
    }

    /// A minion mostly waits, and each further thread would cost it memory.
    fn runtime() -> runtime::Builder {
        runtime::Builder::new_current_thread()
    }

    async fn start(self) -> Result<Minion, Exit> {
        let salt = SaltCall::from_config(&self.0)?;
        let mut builder = minion_builder(self.0);
        if let Some(salt) = salt {
            info!("other functions go to {}", salt.program().display());
            builder = builder.salt_on_demand(salt);
        } else {
            info!("there is no Salt on demand, so this minion runs no states");
        }
        Ok(builder.start().await?)
    }

    fn status(minion: &Minion) -> Vec<String> {
        minion_status(minion)
    }

    async fn shutdown(minion: &Minion, grace: Duration) {
        minion.shutdown(grace).await;
    }
}

pub(crate) struct SyndicRole {
    lower: MasterRole,
    upper: MinionRole,
}

impl Role for SyndicRole {
    const NAME: &str = "syndic";
    type Running = Syndic;

    fn load(dir: &Path) -> Result<Self, ConfigError> {
        let (lower, mut upper) = (MasterRole::load(dir)?, MinionConfig::load_for_syndic(dir)?);
        // They belong to a minion on the same host.
        upper.options.implement(["user", "metrics"]);
        Ok(Self { lower, upper: MinionRole(upper) })
    }

    fn options_mut(&mut self) -> &mut Options {
        self.lower.options_mut()
    }

    fn folders(&self) -> Vec<(PathBuf, u32)> {
        [self.lower.folders(), self.upper.folders()].concat()
    }

    async fn start(self) -> Result<Syndic, Exit> {
        Ok(Syndic::start(
            Master::builder(self.lower.0).salt_modules(),
            Minion::builder(self.upper.0),
        )
        .await?)
    }

    fn status(syndic: &Syndic) -> Vec<String> {
        [master_status(syndic.master()), minion_status(syndic.minion())].concat()
    }

    async fn shutdown(syndic: &Syndic, grace: Duration) {
        syndic.shutdown(grace).await;
    }
}

pub(crate) struct BrokerRole(MasterConfig);

impl Role for BrokerRole {
    const NAME: &str = "broker";
    type Running = Broker;

    fn load(dir: &Path) -> Result<Self, ConfigError> {
        MasterConfig::load(dir).map(Self)
    }

    fn options_mut(&mut self) -> &mut Options {
        &mut self.0.options
    }

    fn folders(&self) -> Vec<(PathBuf, u32)> {
        Vec::new()
    }

    async fn start(self) -> Result<Broker, Exit> {
        Ok(Broker::builder(self.0).start().await?)
    }

    fn status(broker: &Broker) -> Vec<String> {
        let upstream = broker.upstream().map_or("none".into(), |it| it.master.to_string());
        broker.ports().iter().map(describe).chain([format!("upstream: {upstream}")]).collect()
    }

    async fn shutdown(broker: &Broker, grace: Duration) {
        broker.shutdown(grace).await;
    }
}

fn describe(Ports { transport, requests, publishes, .. }: &Ports) -> String {
    format!("{transport}: requests on {requests}, publishes on {publishes}")
}

fn master_status(master: &Master) -> Vec<String> {
    let (mut keys, mut connected, mut seen) = (BTreeMap::<_, usize>::new(), 0, 0);
    for record in master.keys().list() {
        *keys.entry(record.state().as_str()).or_default() += 1;
        match master.presence(record.id()) {
            _ if record.state().is_denied() => {}
            Presence::Connected => connected += 1,
            Presence::LastSeen(_) => seen += 1,
            _ => {}
        }
    }
    let keys: Vec<_> = keys.iter().map(|(state, count)| format!("{count} {state}")).collect();
    let counts = [
        format!("readiness: {:?}", master.readiness()),
        format!("keys: {}", if keys.is_empty() { "none".into() } else { keys.join(", ") }),
        format!("minions: {connected} connected by name, and {seen} more seen since the start"),
        format!("held jobs: {}", master.held_jobs().len()),
    ];
    master.ports().iter().map(describe).chain(counts).collect()
}

fn minion_status(minion: &Minion) -> Vec<String> {
    let (master, jobs) =
        (minion.session().map(|session| session.master().to_string()), minion.running_jobs());
    let counts = [
        format!("{} is connected to {}", minion.id(), master.as_deref().unwrap_or("no master")),
        format!("jobs waiting or running: {}", jobs.len()),
    ];
    let jobs = jobs
        .iter()
        .take(MAX_LISTED_JOBS)
        .map(|job| format!("job {}: {}", job.jid, job.calls.fun()));
    counts.into_iter().chain(jobs).collect()
}
