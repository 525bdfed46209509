mod batch_state;
mod batches;
mod bus;
mod callers;
mod functions;
mod presence;
mod publish;
mod replies;
mod users;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use salt_proto::Excerpt;
use salt_transport::EventServer;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::batch_state::Files;
use self::batches::Batches;
use self::bus::Bus;
use self::callers::Callers;
use self::functions::Functions;
use self::presence::Reporter;
use self::users::{KeyFiles, Policy};
use super::events::Translator;
use super::{ExternalAuth, HashType, RunnerSource, Runners, SaltRelease};
use crate::access::{Acl, Authenticator, Blacklist, RunnerKind};
use crate::config::{ConfigError, MasterConfig};
use crate::master::{MasterEvent, PublishError, Service, Setup};
use crate::runtime::disk::{self, PUBLIC_FOLDER, cannot};
use crate::runtime::tasks::{Tasks, blocking};
use crate::{Failure, Master};

/// Lets Salt's own `salt`, `salt-run` and event listeners work with a master, as well as
/// [`Operator`](crate::operator::Operator). `salt` also needs a [`JobCache`](super::JobCache).
///
/// Whoever can read a key file in `cachedir` may send jobs and call runners and wheel functions: the
/// master's own user any, and the users in `publisher_acl` what their rules allow. Others need a
/// password that an [`authenticator`](Self::authenticator) accepts, or a token.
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
#[must_use]
pub struct SaltTools {
    cachedir: PathBuf,
    sock_dir: PathBuf,
    release: SaltRelease,
    length_prefix: bool,
    hash_type: HashType,
    policy: Policy,
    blacklist: Blacklist,
    pub(super) external: ExternalAuth,
    runners: Runners,
    translator: Translator,
    presence: Option<Reporter>,
    /// On a shutdown the event sockets stay open until this is cancelled. Salt's listeners drop the
    /// events that they have yet to deal with when their socket closes.
    pub(super) may_close: Option<CancellationToken>,
}

impl SaltTools {
    /// Serves the commands of this release, for the master's own user alone.
    pub fn new(
        cachedir: impl Into<PathBuf>,
        sock_dir: impl Into<PathBuf>,
        release: SaltRelease,
    ) -> Self {
        Self {
            cachedir: cachedir.into(),
            sock_dir: sock_dir.into(),
            release,
            length_prefix: release == SaltRelease::V3006,
            hash_type: HashType::default(),
            policy: Policy { master_user: "root".into(), acl: Acl::default(), sudo_acl: false },
            blacklist: Blacklist::default(),
            external: ExternalAuth::new(),
            runners: Runners::new(),
            translator: Translator::new(),
            presence: None,
            may_close: None,
        }
    }

    /// Reads `cachedir`, `sock_dir`, `salt_release`, `hash_type`, `user`, `publisher_acl`,
    /// `publisher_acl_blacklist`, `sudo_acl`, `auth_events`, `presence_events`, `loop_interval`,
    /// `minion_data_cache_events`, and what [`ExternalAuth::from_config`] reads.
    pub fn from_config(config: &MasterConfig) -> Result<Self, ConfigError> {
        let options = &config.options;
        options.check(crate::config::Part::Tools)?;
        let cachedir = super::cachedir(config)?;
        let sock_dir =
            config.sock_dir.clone().ok_or_else(|| options.invalid("sock_dir", "a folder"))?;
        let tools = Self {
            length_prefix: SaltRelease::has_length_prefix(config)?,
            hash_type: HashType::configured(options)?,
            policy: Policy::read(options)?,
            blacklist: Blacklist::read(options)?,
            external: ExternalAuth::from_config(config)?,
            presence: Reporter::configured(options)?,
            ..Self::new(cachedir, sock_dir, SaltRelease::of(config)?)
        };
        Ok(tools
            .auth_events(options.get("auth_events")?.unwrap_or(true))
            .minion_data_cache_events(options.get("minion_data_cache_events")?.unwrap_or(true)))
    }

    /// Gives these local users a key file, and holds them to their rules. With `sudo_acl`, so is
    /// whoever runs a command under `sudo`.
    pub fn publisher_acl(mut self, acl: Acl, sudo_acl: bool) -> Self {
        (self.policy.acl, self.policy.sudo_acl) = (acl, sudo_acl);
        self
    }

    /// Replaces the blacklist. That of the [`ExternalAuth`] binds every caller too.
    pub fn blacklist(self, blacklist: Blacklist) -> Self {
        Self { blacklist, ..self }
    }

    /// Replaces the users who have a password or a token, with their rules.
    pub fn external_auth(self, external: ExternalAuth) -> Self {
        Self { external, ..self }
    }

    /// Checks the passwords of those who name `eauth`, as [`ExternalAuth::authenticator`] does.
    pub fn authenticator(self, eauth: &str, authenticator: impl Authenticator) -> Self {
        Self { external: self.external.authenticator(eauth, authenticator), ..self }
    }

    /// Serves these runners and wheel functions, ahead of those that are added later and of the
    /// [built-in ones](Runners::built_in).
    pub fn runners(self, runners: impl RunnerSource) -> Self {
        Self { runners: self.runners.source(runners), ..self }
    }

    /// Sets whether `salt/auth` is fired for each sign-in. It is by default.
    pub fn auth_events(mut self, is_on: bool) -> Self {
        self.translator.sign_ins = is_on;
        self
    }

    /// Sets whether `minion/refresh` is fired for each pillar request. It is by default.
    pub fn minion_data_cache_events(mut self, is_on: bool) -> Self {
        self.translator.refreshes = is_on;
        self
    }

    /// Fires Salt's presence events. Unless every transport is TCP, it checks once in each interval.
    pub fn presence_events(self, interval: Duration) -> Self {
        Self { presence: Some(Reporter::new(interval)), ..self }
    }
}

impl Service for SaltTools {
    async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
        let Self {
            cachedir, sock_dir, release, length_prefix, policy, blacklist, external, ..
        } = self;
        for eauth in external.unserved() {
            let eauth = Excerpt::of(eauth);
            tracing::warn!(%eauth, "`external_auth` names it, but it has no authenticator, so nobody can sign in with it");
        }
        let (master, files) = (setup.master().clone(), Files::new(&cachedir, self.hash_type));
        let limit = master.config().max_message_size;
        let prepare = move || -> Result<_, Failure> {
            // `salt-run` needs `proc`, and does not make it.
            for folder in [&cachedir, &cachedir.join("proc"), &sock_dir] {
                disk::create_folder(folder, PUBLIC_FOLDER)
                    .map_err(|error| cannot("create", folder, &error))?;
            }
            let key_files = KeyFiles::issue(policy, &cachedir)?;
            let server = EventServer::bind(&sock_dir, &cachedir, length_prefix, limit)
                .map_err(|error| cannot("make the event sockets in", &sock_dir, &error))?;
            Ok((key_files, server.written(), Arc::new(Bus::new(server, release, &sock_dir)?)))
        };
        let (key_files, written, bus) = blocking(prepare).await?;
        let callers = Arc::new(Callers { key_files, external, blacklist });
        let functions = Arc::new(Functions::new(self.runners.source(Runners::built_in(release))));
        let batches = Arc::new(Batches::new(master.clone(), Arc::clone(&callers), files));
        route(setup, &bus, &callers, &functions, &batches);

        let recorder = Arc::clone(&batches);
        setup.store_jobs(async move |published| recorder.before_batch(&published).await);
        let (events, presence) =
            (master.subscribe(), self.presence.map(|it| (it, master.events())));
        setup.spawn(async move {
            let _owned = [&functions.tasks, &batches.tasks].map(Tasks::stop_on_drop);
            let report = presence.map(|(reporter, events)| reporter.run(&master, events));
            tokio::select! {
                () = take_written(&master, written, &batches) => {}
                _ = futures_util::future::join(bus.follow(&master, events, self.translator, self.may_close), OptionFuture::from(report)) => {}
            }
            functions.tasks.finished().await;
        });
        Ok(())
    }
}

fn route(
    setup: &mut Setup,
    bus: &Arc<Bus>,
    callers: &Arc<Callers>,
    functions: &Arc<Functions>,
    batches: &Arc<Batches>,
) {
    let bus = Arc::downgrade(bus);
    // The caller has just connected to the bus, and must not miss the events of its own request.
    let admit_caller = move || {
        bus.upgrade().map(|bus| bus.server.admit_readers()).ok_or(PublishError::MasterStopped)
    };
    for kind in [RunnerKind::Runner, RunnerKind::Wheel] {
        let (admit_caller, callers, functions) =
            (admit_caller.clone(), Arc::clone(callers), Arc::clone(functions));
        setup.clear_route(kind.as_str(), async move |request| {
            admit_caller()?;
            Ok(functions.serve(kind, request, &callers).await)
        });
    }
    let ([publishers, makers, getters], batches) =
        ([(); 3].map(|()| Arc::clone(callers)), Arc::clone(batches));
    setup.clear_route("publish", async move |request| {
        admit_caller()?;
        Ok(publish::serve(request, &publishers, &batches.starters).await)
    });
    setup.clear_route("mk_token", async move |request| {
        makers.make_token(request.command.fields()).await
    });
    setup.clear_route("get_token", async move |request| {
        getters.get_token(request.command.fields()).await
    });
}

/// Acts on what other programs write to the event sockets, and shows it to the master's readers.
async fn take_written(master: &Master, mut written: mpsc::Receiver<Bytes>, batches: &Arc<Batches>) {
    batches.recover().await;
    while let Some(event) = bus::next_written(master, &mut written).await {
        if let Err(error) = batches.notice(&event).await {
            tracing::warn!(tag = %Excerpt::of(&event.tag), %error, "cannot act on an event of a batched job");
        }
        master.announce(MasterEvent::Written, event).await;
    }
}
