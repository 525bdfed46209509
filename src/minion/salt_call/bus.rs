//! The minion's event sockets, on which a `salt-call` that someone else has started asks for things.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use salt_proto::frame::event;
use salt_proto::{Arguments, BusEvent, Map};
use salt_transport::EventServer;
use tokio::sync::Notify;
use tracing::{debug, warn};

use super::call;
use super::installation::Installation;
use crate::Failure;
use crate::config::{ConfigError, MinionConfig};
use crate::minion::core::Core;
use crate::minion::grains::SaltVersion;
use crate::runtime::digest::HashType;
use crate::runtime::disk;

const PILLAR_REFRESHED: &str = "/salt/minion/minion_pillar_refresh_complete";
const MODULES_REFRESHED: &str = "/salt/minion/minion_mod_refresh_complete";

/// The readers' socket and the writers', which are named after a hash of the id.
pub(super) fn socket_paths(config: &MinionConfig) -> Result<[PathBuf; 2], ConfigError> {
    let options = &config.options;
    let mut folder = options.path("sock_dir", "/var/run/salt/minion")?;
    if options.texts("append_minionid_config_dirs")?.iter().any(|name| name == "sock_dir") {
        folder.push(config.id.as_str());
    }
    let kind = options.get::<String>("hash_type")?.and_then(|name| HashType::named(&name));
    let mut hasher = kind.unwrap_or_default().hasher();
    hasher.update(config.id.as_str().as_bytes());
    let mut hash = hasher.finish();
    hash.truncate(10);
    Ok(["pub", "pull"].map(|end| folder.join(format!("minion_event_{hash}_{end}.ipc"))))
}

struct Bus {
    core: Arc<Core>,
    salt: Arc<Installation>,
    server: EventServer,
    /// A state run asks for many refreshes, and one serves all that came before it began.
    stale_pillar: Notify,
    stale_grains: Notify,
}

/// Without the sockets everything else still works, so a failure is only logged.
pub(in crate::minion) async fn start(core: &Arc<Core>, salt: Arc<Installation>) {
    match bind(core, &salt).await {
        Ok(server) => {
            let (stale_pillar, stale_grains) = Default::default();
            let bus = Bus { core: Arc::clone(core), salt, server, stale_pillar, stale_grains };
            core.links.spawn(Box::pin(bus.serve()));
        }
        Err(error) => warn!("a `salt-call` that is run by hand cannot reach this minion: {error}"),
    }
}

async fn bind(core: &Core, salt: &Installation) -> io::Result<EventServer> {
    let folder = disk::parent(&salt.sockets[0]).to_owned();
    let cannot = |folder: &Path, error| disk::cannot("make sockets in", folder, &error);
    let made = folder.clone();
    let made = salt.pool.io(move || disk::create_folder(&made, disk::PUBLIC_FOLDER)).await;
    let has_prefix = SaltVersion::of(&core.profile.grains()).frames_events_with_length();
    let limit = core.profile.config.max_message_size;
    let server = made
        .and_then(|()| EventServer::bind_at(salt.sockets.clone(), &salt.folder, has_prefix, limit));
    server.map_err(|error| cannot(&folder, error))
}

impl Bus {
    async fn serve(self) {
        let mut written = self.server.written();
        let listen = async {
            while let Some(body) = written.recv().await {
                let handled = async { Box::pin(self.handle(event::unpack(&body)?)).await };
                if let Err(error) = handled.await {
                    warn!("cannot do what a `salt-call` asked for: {error}");
                }
            }
        };
        tokio::join!(listen, self.refresh_on_request());
    }

    async fn handle(&self, BusEvent { tag, mut data, .. }: BusEvent) -> Result<(), Failure> {
        for name in ["_stamp", "id", "tok"] {
            data.remove(name);
        }
        let uplink = self.core.main_uplink().unwrap_or(&self.core.first_uplink);
        match tag.as_str() {
            "pillar_refresh" => self.stale_pillar.notify_one(),
            "module_refresh" | "grains_refresh" => self.stale_grains.notify_one(),
            "_minion_mine" => {
                let cmd: String = data.remove("cmd").unwrap_or_default().decode()?;
                uplink.session.call_raw(&cmd, data).await?;
            }
            "fire_master" => _ = uplink.session.call_raw("_minion_event", data).await?,
            // Only Salt's own scheduler can answer this, and it does so in a call on demand.
            "manage_schedule" => {
                let arguments =
                    Arguments { positional: vec![data.into(), tag.into()], ..Arguments::default() };
                let job = self.core.jobs.context_for(uplink, "event.fire")?;
                for (tag, data) in call::run(&self.salt, &job, arguments).await?.answers {
                    self.fire(&tag, &data).await;
                }
            }
            _ => debug!("nothing here handles an event that a `salt-call` has fired"),
        }
        Ok(())
    }

    /// As in Salt, a refresh of the pillar includes the grains.
    async fn refresh_on_request(&self) {
        loop {
            let answer = tokio::select! {
                () = self.stale_pillar.notified() => PILLAR_REFRESHED,
                () = self.stale_grains.notified() => MODULES_REFRESHED,
            };
            Box::pin(self.core.profile.grains.refresh_or_warn()).await;
            let mut is_complete = true;
            for uplink in self
                .core
                .uplinks
                .iter()
                .filter(|it| answer == PILLAR_REFRESHED && it.is_connected())
            {
                is_complete &= Box::pin(uplink.refresh_pillar())
                    .await
                    .inspect_err(|error| warn!("{error}"))
                    .is_ok();
            }
            self.fire(answer, &Map::new().with("complete", is_complete)).await;
        }
    }

    async fn fire(&self, tag: &str, data: &Map) {
        self.server.admit_readers();
        match event::pack(tag, data) {
            Ok(body) => self.server.fire(&body).await,
            Err(error) => warn!("cannot answer a `salt-call`: {error}"),
        }
    }
}
