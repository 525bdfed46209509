//! Starting a master and its minions on one network in memory.

use salt_crypto::PrivateKey;
use salt_transport::memory::Network;

use crate::config::{MasterConfig, MinionConfig};
use crate::master::MasterBuilder;
use crate::minion::{MinionBuilder, MinionEvent};
use crate::{Failure, Map, Master, Minion, MinionId, Session};

const MASTER: &str = "master";
/// Anyone can read these two keys, so they are only ever used on a network in memory.
const MASTER_KEY: &str = include_str!("master.pem");
const MINION_KEY: &str = include_str!("minion.pem");

pub(super) fn minion_config(id: MinionId) -> Result<MinionConfig, Failure> {
    Ok(MinionConfig::new(id, MASTER.parse()?))
}

#[derive(Clone)]
pub(super) struct Site {
    pub(super) master: Master,
    network: Network,
    minion_key: PrivateKey,
}

impl Site {
    pub(super) async fn start(
        mut config: MasterConfig,
        set_up: impl FnOnce(MasterBuilder) -> MasterBuilder,
    ) -> Result<Self, Failure> {
        let network = Network::new();
        (config.pki_dir, config.cachedir, config.nats_cluster) = (None, None, None);
        (config.network, config.auto_accept) = (Some(network.host(MASTER)), true);
        let builder = Master::builder(config).key_pair(PrivateKey::from_pem(MASTER_KEY)?);
        let master = set_up(builder).start().await?;
        Ok(Self { master, network, minion_key: PrivateKey::from_pem(MINION_KEY)? })
    }

    /// Starts a minion, and waits until it is connected.
    pub(super) async fn join(
        &self,
        mut config: MinionConfig,
        set_up: impl FnOnce(MinionBuilder) -> MinionBuilder,
    ) -> Result<(Minion, Session), Failure> {
        (config.pki_dir, config.cachedir, config.outbox_on_disk) = (None, None, false);
        config.master = vec![format!("{MASTER}:{}", self.master.local_addr().port()).parse()?];
        (config.transport, config.publish_port) = (self.master.config().transport, None);
        config.network = Some(self.network.host(&format!("minion {}", config.id)));
        let builder = Minion::builder(config).key_pair(self.minion_key.clone());
        let builder = set_up(builder.pool(self.master.pool()).grains(Map::new()));
        let (mut events, minion) = (builder.events(), builder.start().await?);
        loop {
            if let Some(session) = minion.session() {
                return Ok((minion, session));
            }
            match events.next().await.ok_or("the minion stopped")? {
                MinionEvent::SignInFailed(error) => return Err(error.into()),
                MinionEvent::ConnectFailed { reason, .. } => return Err(reason.into()),
                _ => {}
            }
        }
    }
}
