//! The four roles: how each is loaded, started, described and stopped.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use saltstack_sdk::config::{ConfigError, MasterConfig, MinionConfig, Options};
use saltstack_sdk::master::{Ports, Presence};
use saltstack_sdk::minion::{MinionBuilder, SaltCall};
use saltstack_sdk::proxy::{Broker, Syndic};
use saltstack_sdk::{Master, Minion};
use tracing::info;

use crate::exit::Exit;

/// A status dump lists no more of a minion's jobs.
const MAX_LISTED_JOBS: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Master,
    Minion,
    Syndic,
    Broker,
}

impl Role {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Master => "master",
            Self::Minion => "minion",
            Self::Syndic => "syndic",
            Self::Broker => "broker",
        }
    }
}

pub(super) enum Config {
    Master(Box<MasterConfig>),
    Minion(Box<MinionConfig>),
    Syndic(Box<MasterConfig>, Box<MinionConfig>),
    Broker(Box<MasterConfig>),
}

pub(super) enum Running {
    Master(Master),
    Minion(Minion),
    Syndic(Syndic),
    Broker(Broker),
}

/// The minion without Salt on demand.
pub(crate) fn minion_builder(config: MinionConfig) -> MinionBuilder {
    Minion::builder(config).standard_functions().commands()
}

impl Config {
    pub(super) fn load(role: Role, dir: &Path) -> Result<Self, ConfigError> {
        let master = || MasterConfig::load(dir).map(Box::new);
        Ok(match role {
            Role::Master => Self::Master(master()?),
            Role::Minion => Self::Minion(MinionConfig::load(dir)?.into()),
            Role::Syndic => {
                let mut upper = MinionConfig::load_for_syndic(dir)?;
                // They belong to a minion on the same host.
                upper.options.implement(["user", "metrics"]);
                Self::Syndic(master()?, upper.into())
            }
            Role::Broker => Self::Broker(master()?),
        })
    }

    pub(super) fn options_mut(&mut self) -> &mut Options {
        match self {
            Self::Master(config) | Self::Syndic(config, _) | Self::Broker(config) => {
                &mut config.options
            }
            Self::Minion(config) => &mut config.options,
        }
    }

    /// The folders in which the role writes.
    pub(super) fn folders(&self) -> impl Iterator<Item = &Path> {
        let (master, minion) = match self {
            Self::Master(master) => (Some(master), None),
            Self::Minion(minion) => (None, Some(minion)),
            Self::Syndic(master, minion) => (Some(master), Some(minion)),
            Self::Broker(_) => (None, None),
        };
        let of_master = master.into_iter().flat_map(|it| [&it.pki_dir, &it.cachedir, &it.sock_dir]);
        let of_minion = minion.into_iter().flat_map(|it| [&it.pki_dir, &it.cachedir]);
        of_master.chain(of_minion).filter_map(Option::as_deref)
    }

    pub(super) async fn start(self) -> Result<Running, Exit> {
        Ok(match self {
            Self::Master(config) => {
                Running::Master(Box::pin(Master::builder(*config).salt_modules().start()).await?)
            }
            Self::Minion(config) => {
                let salt = SaltCall::from_config(&config)?;
                let mut builder = minion_builder(*config);
                if let Some(salt) = salt {
                    info!("other functions go to {}", salt.program().display());
                    builder = builder.salt_on_demand(salt);
                }
                Running::Minion(builder.start().await?)
            }
            Self::Syndic(lower, upper) => {
                let lower = Master::builder(*lower).salt_modules();
                Running::Syndic(Box::pin(Syndic::start(lower, Minion::builder(*upper))).await?)
            }
            Self::Broker(config) => {
                Running::Broker(Box::pin(Broker::builder(*config).start()).await?)
            }
        })
    }
}

impl Running {
    pub(super) fn status(&self) -> Vec<String> {
        match self {
            Self::Master(master) => master_status(master),
            Self::Minion(minion) => minion_status(minion),
            Self::Syndic(syndic) => {
                [master_status(syndic.master()), minion_status(syndic.minion())].concat()
            }
            Self::Broker(broker) => {
                let upstream = broker.upstream().map_or("none".into(), |it| it.master.to_string());
                broker
                    .ports()
                    .iter()
                    .map(describe)
                    .chain([format!("upstream: {upstream}")])
                    .collect()
            }
        }
    }

    pub(super) async fn shutdown(&self, grace: Duration) {
        match self {
            Self::Master(master) => master.shutdown(grace).await,
            Self::Minion(minion) => minion.shutdown(grace).await,
            Self::Syndic(syndic) => syndic.shutdown(grace).await,
            Self::Broker(broker) => broker.shutdown(grace).await,
        }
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
