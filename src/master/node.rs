//! The state of one master, which a backplane applies jobs, returns, secrets and data to.

use std::sync::Arc;

use salt_proto::{MinionId, Value};

use super::MasterEvent;
use super::context::Context;
use super::held::HeldTable;
use super::intake::Intake;
use super::minions::{Registry, Resources};
use super::publish::{Publisher, Selector};
use super::roll_call::RollCall;
use super::secrets::{Secrets, Vault};
use crate::Failure;
use crate::config::ConfigError;
use crate::jobs::JidSource;
use crate::keys::{KeyChange, Keys};
use crate::runtime::hook;

/// Each part owns its state. None of them knows whether the master belongs to a cluster.
pub(super) struct Node {
    pub(super) context: Arc<Context>,
    pub(super) keys: Keys,
    pub(super) vault: Arc<Vault>,
    pub(super) minions: Arc<Registry>,
    pub(super) resources: Arc<Resources>,
    pub(super) selector: Arc<Selector>,
    pub(super) publisher: Publisher,
    pub(super) intake: Intake,
    pub(super) jids: JidSource,
    pub(super) held: HeldTable,
    pub(super) roll_call: Arc<RollCall>,
}

impl Node {
    pub(super) fn new(context: Context, keys: Keys, secrets: Secrets) -> Result<Self, ConfigError> {
        let (context, vault) = (Arc::new(context), Arc::new(Vault::new(secrets)));
        let minions = Arc::new(Registry::new(Arc::clone(&context), keys.clone()));
        let resources = Arc::new(Resources::new(&context.config, Arc::clone(&minions))?);
        let selector = Arc::new(Selector {
            context: Arc::clone(&context),
            minions: Arc::clone(&minions),
            resources: Arc::clone(&resources),
        });
        let publisher = Publisher::new(Arc::clone(&selector), Arc::clone(&vault));
        let roll_call = Arc::new(RollCall::new());
        let intake =
            Intake::new(Arc::clone(&context), Arc::clone(&minions), Arc::clone(&roll_call));
        let (jids, held) = Default::default();
        Ok(Self {
            context,
            keys,
            vault,
            minions,
            resources,
            selector,
            publisher,
            intake,
            jids,
            held,
            roll_call,
        })
    }

    pub(super) fn key_changed(&self, KeyChange { id, old, new, revoked }: &KeyChange) {
        if *revoked {
            self.minions.remove(id.as_str());
            self.vault.exclude_from_resends(id);
            self.publisher.disconnect(id);
        }
        let event = MasterEvent::KeyChanged { minion: id.clone(), old: *old, new: *new };
        self.context.events.emit(event);
    }

    /// Passes a replicated value to the resource registry, or to the service that owns its bank.
    pub(super) async fn apply_datum(
        &self,
        bank: &str,
        minion: &MinionId,
        value: Value,
    ) -> Result<(), Failure> {
        if bank == Resources::BANK {
            return self.resources.apply(minion, value);
        }
        match self.context.hooks()?.replicas.get(bank) {
            Some(apply) => hook::call(apply, (minion.clone(), value)).await,
            None => Ok(()),
        }
    }
}
