mod bus;
mod presence;
mod publish;
mod replies;
mod state_errors;
mod translator;
mod users;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use salt_transport::EventServer;

use self::bus::Bus;
use self::presence::Reporter;
use self::replies::{lacking, refusal};
use self::translator::Translator;
use self::users::{Policy, Users};
use super::SaltRelease;
use crate::Failure;
use crate::config::{ConfigError, MasterConfig};
use crate::master::{ClearRequest, PublishError, Service, Setup};
use crate::runtime::disk::{self, PUBLIC_FOLDER, cannot};
use crate::runtime::tasks::blocking;

/// `salt` looks for this file to tell whether a master is running, and never opens it.
const RUNNING_MARKER: &str = "publish_pull.ipc";

/// Lets Salt's own `salt`, `salt-run` and event listeners work with a master, as well as
/// [`Operator`](crate::operator::Operator). `salt` also needs a [`JobCache`](super::JobCache).
///
/// Whoever can read a key file in `cachedir` may send jobs: the master's own user any job, and
/// the users in `publisher_acl` what their rules allow.
///
/// A listener gets every event or is disconnected. What a slow one has yet to read waits in a
/// temporary file in `cachedir`.
///
/// ```no_run
/// # use saltstack_sdk::{Master, config::MasterConfig, services::SaltTools};
/// # async fn run() -> Result<(), saltstack_sdk::Failure> {
/// let config = MasterConfig::load("/etc/salt")?;
/// let service = SaltTools::from_config(&config)?;
/// let master = Master::builder(config).service(service).start().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct SaltTools {
    cachedir: PathBuf,
    sock_dir: PathBuf,
    policy: Policy,
    release: SaltRelease,
    length_prefix: bool,
    translator: Translator,
    presence: Option<Reporter>,
}

impl SaltTools {
    /// Reads `cachedir`, `sock_dir`, `salt_release`, `user`, `publisher_acl`,
    /// `publisher_acl_blacklist`, `sudo_acl`, `auth_events`, `presence_events`, `loop_interval` and
    /// `minion_data_cache_events`.
    pub fn from_config(config: &MasterConfig) -> Result<Self, ConfigError> {
        let options = &config.options;
        options.check(crate::config::Part::Tools)?;
        Ok(Self {
            cachedir: super::cachedir(config)?,
            sock_dir: config
                .sock_dir
                .clone()
                .ok_or_else(|| options.invalid("sock_dir", "a folder"))?,
            policy: Policy::read(options)?,
            release: SaltRelease::of(config)?,
            length_prefix: SaltRelease::has_length_prefix(config)?,
            translator: Translator::new(options)?,
            presence: Reporter::new(options)?,
        })
    }
}

/// The event sockets and the marker file, which are removed when this is dropped.
struct Sockets {
    bus: Bus,
    marker: PathBuf,
}

impl Drop for Sockets {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.marker);
    }
}

impl Service for SaltTools {
    async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
        let Self { cachedir, sock_dir, policy, release, length_prefix, mut translator, presence } =
            self;
        let limit = setup.master().config().max_message_size;
        let prepare = move || -> Result<_, Failure> {
            // `salt-run` needs `proc`, and does not make it.
            for folder in [&cachedir, &cachedir.join("proc"), &sock_dir] {
                disk::create_folder(folder, PUBLIC_FOLDER)
                    .map_err(|error| cannot("create", folder, &error))?;
            }
            let users = Users::issue_keys(policy, &cachedir)?;
            let server = EventServer::bind(&sock_dir, &cachedir, length_prefix, limit)
                .map_err(|error| cannot("make the event sockets in", &sock_dir, &error))?;
            let bus = Bus { server, release };
            let marker = sock_dir.join(RUNNING_MARKER);
            disk::replace_unsynced(&marker, b"", disk::OWNER_FILE)
                .map_err(|error| cannot("write", &marker, &error))?;
            Ok((Arc::new(users), Arc::new(Sockets { bus, marker })))
        };
        let (users, sockets) = blocking(prepare).await?;

        let (master, mut events) = (setup.master().clone(), setup.master().subscribe());
        let served = Arc::downgrade(&sockets);
        let presence = presence.map(|reporter| (reporter, master.events()));
        setup.spawn(async move {
            let translate = async {
                while let Some(event) = events.next().await {
                    translator.fire(&event, &master, &sockets.bus).await;
                }
            };
            let report = presence.map(|(it, events)| it.run(&master, events, &sockets.bus));
            tokio::join!(translate, OptionFuture::from(report));
            sockets.bus.server.flush().await;
        });
        for name in ClearRequest::NAMES {
            setup.clear_route(name, async move |_| {
                Ok(refusal("SaltInvocationError", &lacking(name)))
            });
        }
        setup.clear_route("publish", async move |request| {
            let sockets = served.upgrade().ok_or(PublishError::MasterStopped)?;
            // The caller has just connected to the bus, and must not miss its own job.
            sockets.bus.server.admit_readers();
            Ok(publish::serve(request, &users, &sockets.bus).await)
        });
        Ok(())
    }
}
