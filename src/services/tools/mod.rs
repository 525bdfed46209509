mod bus;
mod publish;
mod users;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use salt_proto::{Map, Value};
use salt_transport::EventServer;

use self::bus::Translator;
use self::users::{Policy, Users};
use super::SaltRelease;
use crate::Failure;
use crate::config::{ConfigError, MasterConfig};
use crate::disk::{self, PUBLIC_FOLDER, cannot};
use crate::master::{ClearRequest, Service, Setup};
use crate::tasks::blocking;

/// `salt` looks for this file to tell whether a master is running, and never opens it.
const RUNNING_MARK: &str = "publish_pull.ipc";

/// Lets Salt's own `salt`, `salt-run` and event listeners work with a master, as well as
/// [`Operator`](crate::operator::Operator). `salt` also needs a [`JobCache`](super::JobCache).
///
/// Whoever can read a key file in `cachedir` may send jobs: the master's own user any job, and
/// the users in `publisher_acl` what their rules allow.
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
    translator: Translator,
}

impl SaltTools {
    /// Reads `cachedir`, `sock_dir`, `salt_release`, `user`, `publisher_acl`,
    /// `publisher_acl_blacklist`, `sudo_acl`, `auth_events`, `presence_events` and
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
            translator: Translator::new(options, SaltRelease::of(config)?)?,
        })
    }
}

/// The files that say that this master is running.
struct Sockets {
    bus: EventServer,
    mark: PathBuf,
}

impl Drop for Sockets {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.mark);
    }
}

impl Service for SaltTools {
    async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
        let Self { cachedir, sock_dir, policy, mut translator } = self;
        let limit = setup.master().config().max_message_size;
        let length_prefix = translator.release == SaltRelease::V3006;
        let prepare = move || -> Result<_, Failure> {
            // `salt-run` needs `proc`, and does not make it.
            for folder in [&cachedir, &cachedir.join("proc"), &sock_dir] {
                disk::create_folder(folder, PUBLIC_FOLDER)
                    .map_err(|error| cannot("create", folder, &error))?;
            }
            let users = Users::issue_keys(policy, &cachedir)?;
            let bus = EventServer::bind(&sock_dir, length_prefix, limit);
            let bus =
                bus.map_err(|error| cannot("make the event sockets in", &sock_dir, &error))?;
            let mark = sock_dir.join(RUNNING_MARK);
            disk::replace_unsynced(&mark, b"", disk::OWNER_FILE)
                .map_err(|error| cannot("write", &mark, &error))?;
            Ok((Arc::new(users), Arc::new(Sockets { bus, mark })))
        };
        let (users, sockets) = blocking(prepare).await?;

        let (master, mut events) = (setup.master().clone(), setup.master().events());
        let served = Arc::downgrade(&sockets);
        setup.spawn(async move {
            while let Some(event) = events.next().await {
                translator.fire(&event, &master, &sockets.bus);
            }
            sockets.bus.flush().await;
        });
        for name in ClearRequest::NAMES {
            setup.clear_route(name, async move |_| {
                Ok(refusal("SaltInvocationError", &lacking(name)))
            });
        }
        setup.clear_route("publish", async move |request| {
            // The caller has just connected to the bus, and must not miss its own job.
            served.upgrade().iter().for_each(|sockets| sockets.bus.admit_readers());
            publish::serve(request, &users).await
        });
        Ok(())
    }
}

fn lacking(what: &str) -> String {
    format!(
        "This master does not serve `{what}`: it has no runners, wheel, tokens or external authentication."
    )
}

/// Salt's tools raise the exception of this name, and print the message.
fn refusal(name: &str, message: &str) -> Value {
    Map::new().with("error", Map::new().with("name", name).with("message", message)).into()
}
