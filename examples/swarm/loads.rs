//! What one minion of the swarm does.

use std::time::{Duration, Instant};

use clap::ValueEnum;
use futures_util::{StreamExt, TryStreamExt, stream};
use saltstack_sdk::commands::{PillarRequest, ServeFile};
use saltstack_sdk::config::MinionConfig;
use saltstack_sdk::keys::PrivateKey;
use saltstack_sdk::minion::MinionEvent;
use saltstack_sdk::{Events, Failure, Map, Minion, Session};

use crate::Cli;
use crate::phase::Phase;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Load {
    /// Answer the master's jobs, such as test.ping
    Jobs,
    /// Sign in again and again
    SignIn,
    /// Fire small events
    Event,
    /// Fetch pillar
    Pillar,
    /// Fetch the first chunk of a file
    File,
    /// Return a 280 KB highstate from all minions at once, for each job id on standard input
    Highstate,
}

impl Load {
    pub(crate) fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }
}

pub(crate) enum Participant {
    Minion(Minion, Events<MinionEvent>),
    Client(Session, Load, String),
}

pub(crate) async fn join_all(
    cli: &Cli,
    template: &MinionConfig,
    key: &PrivateKey,
    phase: &Phase,
) -> Result<Vec<Participant>, Failure> {
    let join = async |number| {
        let (mut config, key, began) = (template.clone(), key.clone(), Instant::now());
        config.id = format!("{}{number}", cli.prefix).parse()?;
        let participant = match cli.load {
            Load::Jobs => start_minion(config, key, phase).await?,
            load => {
                let session = Session::connect_with_key(config, key).await?;
                // A real minion sends a return again if it gets no answer.
                let tries = if load == Load::Highstate { 3 } else { 1 };
                Participant::Client(session.with_tries(tries), load, cli.file.clone())
            }
        };
        phase.succeeded(Some(began));
        Ok(participant)
    };
    stream::iter(0..cli.minions).map(join).buffer_unordered(cli.at_once.get()).try_collect().await
}

/// A few fixed grains, so that a run does not depend on the machine's.
fn grains() -> Map {
    let names = [("host", "swarm"), ("os", "Debian"), ("kernel", "Linux"), ("cpuarch", "x86_64")];
    Map::from_iter(names).with("ipv4", vec!["127.0.0.1"]).with("ipv6", vec!["::1"])
}

async fn start_minion(
    config: MinionConfig,
    key: PrivateKey,
    phase: &Phase,
) -> Result<Participant, Failure> {
    let builder = Minion::builder(config).key_pair(key).grains(grains());
    let (mut events, minion) = (builder.events(), builder.start().await?);
    loop {
        match events.next().await.ok_or("a minion stopped")? {
            MinionEvent::Connected { .. } => return Ok(Participant::Minion(minion, events)),
            MinionEvent::SignInFailed(error) => phase.failed(error),
            MinionEvent::Disconnected { reason, .. } => phase.failed(reason),
            _ => {}
        }
    }
}

impl Participant {
    pub(crate) fn into_session(self) -> Option<Session> {
        match self {
            Self::Minion(..) => None,
            Self::Client(session, ..) => Some(session),
        }
    }

    pub(crate) async fn work(self, phase: Phase, pause: Duration) {
        match self {
            Self::Minion(_minion, mut events) => {
                while let Some(event) = events.next().await {
                    match event {
                        MinionEvent::Returned { .. } => phase.succeeded(None),
                        MinionEvent::Lost { error, .. } => phase.failed(error),
                        MinionEvent::Disconnected { reason, .. } => phase.failed(reason),
                        _ => {}
                    }
                }
            }
            Self::Client(session, load, file) => loop {
                let began = Instant::now();
                match request(&session, load, &file).await {
                    Ok(()) if pause.is_zero() => phase.succeeded(Some(began)),
                    Ok(()) => {
                        phase.succeeded(Some(began));
                        tokio::time::sleep(pause).await;
                    }
                    Err(error) => {
                        phase.failed(error);
                        tokio::time::sleep(pause.max(Duration::from_millis(100))).await;
                    }
                }
            },
        }
    }
}

async fn request(session: &Session, load: Load, file: &str) -> Result<(), Failure> {
    match load {
        Load::SignIn => session.sign_in_again().await?,
        Load::Pillar => drop(session.call(PillarRequest::default()).await?),
        Load::File if session.call(ServeFile::new("base", file, 0)).await?.data.is_empty() => {
            return Err(format!("the master has no file {file}, or it is empty").into());
        }
        Load::File => {}
        Load::Event | Load::Jobs | Load::Highstate => {
            session.fire_event("swarm/tick", &Map::new().with("n", 1)).await?
        }
    }
    Ok(())
}
