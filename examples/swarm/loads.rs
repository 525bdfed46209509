//! What one minion of the swarm does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use futures_util::{StreamExt, TryStreamExt, stream};
use saltstack_sdk::commands::{FileList, MineEntry, MineGet, MineUpdate, PillarRequest, ServeFile};
use saltstack_sdk::config::MinionConfig;
use saltstack_sdk::keys::PrivateKey;
use saltstack_sdk::minion::{MinionBuilder, MinionEvent, SharedLinks};
use saltstack_sdk::{Events, Failure, Map, Minion, Session, Target};

use crate::phase::Phase;
use crate::{Cli, data};

const MINE_FUNCTION: &str = "network.interfaces";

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
    /// Fetch the first chunk of the file --file
    File,
    /// List the files whose paths start with --file
    Listing,
    /// Store a value of 0.9 KB in the mine
    MineSend,
    /// Read that value of every minion
    MineGet,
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
    Client(Client),
}

/// A minion that only makes requests.
#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) session: Session,
    cli: Arc<Cli>,
    number: usize,
}

pub(crate) async fn join_all(
    cli: &Arc<Cli>,
    template: &MinionConfig,
    key: &PrivateKey,
    phase: &Phase,
) -> Result<Vec<Participant>, Failure> {
    let hosts: Vec<_> = (0..cli.hosts).map(|_| SharedLinks::new()).collect();
    let join = async |number: usize| {
        let (mut config, key, began) = (template.clone(), key.clone(), Instant::now());
        config.id = format!("{}{number}", cli.prefix).parse()?;
        let participant = if cli.load == Load::Jobs {
            let mut builder = Minion::builder(config).key_pair(key).grains(grains(cli, number));
            if let Some(host) = number.checked_rem(hosts.len()).and_then(|at| hosts.get(at)) {
                builder = builder.share_links(host);
            }
            start_minion(builder, phase).await?
        } else {
            let session = Session::connect_with_key(config, key).await?;
            // A real minion sends a return again if it gets no answer.
            let session = session.with_tries(if cli.load == Load::Highstate { 3 } else { 1 });
            Participant::Client(Client { session, cli: Arc::clone(cli), number })
        };
        phase.succeeded(Some(began));
        Ok(participant)
    };
    stream::iter(0..cli.minions).map(join).buffer_unordered(cli.at_once.get()).try_collect().await
}

fn grains(cli: &Cli, number: usize) -> Map {
    if cli.full_grains { data::full_grains(number) } else { data::basic_grains() }
}

async fn start_minion(builder: MinionBuilder, phase: &Phase) -> Result<Participant, Failure> {
    let (mut events, minion) = (builder.events(), builder.start().await?);
    loop {
        match events.next().await.ok_or("a minion stopped")? {
            MinionEvent::Connected { .. } => return Ok(Participant::Minion(minion, events)),
            MinionEvent::SignInFailed(error) => phase.failed(error),
            MinionEvent::ConnectFailed { reason, .. }
            | MinionEvent::Disconnected { reason, .. } => {
                phase.failed(reason);
            }
            _ => {}
        }
    }
}

impl Participant {
    pub(crate) fn into_client(self) -> Option<Client> {
        match self {
            Self::Minion(..) => None,
            Self::Client(client) => Some(client),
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
            Self::Client(client) => loop {
                let began = Instant::now();
                match Box::pin(client.request()).await {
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

impl Client {
    /// Makes one request, and fails unless its reply has at least the entries of `--expect`.
    pub(crate) async fn request(&self) -> Result<(), Failure> {
        let Self { session, cli, number } = self;
        let entries = match cli.load {
            Load::SignIn => return Ok(session.sign_in_again().await?),
            Load::Event | Load::Jobs | Load::Highstate => {
                return Ok(session.fire_event("swarm/tick", &Map::new().with("n", 1)).await?);
            }
            Load::MineSend => {
                let entry = MineEntry::new(data::mine_value(*number));
                return Ok(session.call(MineUpdate::new(MINE_FUNCTION, entry)).await.map(drop)?);
            }
            Load::Pillar => self.pillar().await?.len(),
            Load::File => session.call(ServeFile::new("base", &cli.file, 0)).await?.data.len(),
            Load::Listing => session.call(FileList::new("base", &cli.file)).await?.len(),
            Load::MineGet => {
                session.call(MineGet::new(&Target::glob("*"), MINE_FUNCTION)).await?.len()
            }
        };
        let expected = cli.expect.unwrap_or(usize::from(cli.load != Load::Pillar));
        if entries < expected {
            return Err(
                format!("a reply has {entries} entries or bytes, and not {expected}").into()
            );
        }
        Ok(())
    }

    async fn pillar(&self) -> Result<Map, Failure> {
        let mut request = PillarRequest::default();
        request.grains = grains(&self.cli, self.number).with("id", self.session.id());
        let pillar = self.session.call(request).await?;
        match pillar.get(PillarRequest::ERRORS) {
            Some(errors) => Err(format!("the pillar has errors: {errors}").into()),
            None => Ok(pillar),
        }
    }
}
