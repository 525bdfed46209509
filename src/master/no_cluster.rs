//! Stands in for `cluster` without the feature `nats`. No value of these types exists.

use std::sync::Arc;

use salt_crypto::PrivateKey;
use salt_proto::{MinionId, Value};

use super::secrets::Vault;
use super::{PublishError, Published, Readiness, Returned, Shared, StartError};
use crate::Failure;
use crate::config::{ClusterConfig, MasterConfig};
use crate::keys::Keys;

pub(super) enum Membership {}

pub(super) struct Joined {
    pub(super) membership: Arc<Membership>,
}

pub(super) async fn join(
    _: &MasterConfig,
    _: &ClusterConfig,
    _: Option<PrivateKey>,
) -> Result<(Keys, Vault, Joined), StartError> {
    Err(StartError::Cluster(ClusterConfig::NEEDS_FEATURE.into()))
}

impl Joined {
    pub(super) async fn start(self, _: &Arc<Shared>) -> Result<(), StartError> {
        match *self.membership {}
    }
}

impl Membership {
    pub(super) fn readiness(&self) -> Readiness {
        match *self {}
    }

    pub(super) fn may_serve(&self) -> bool {
        match *self {}
    }

    pub(super) async fn catch_up(&self) -> Result<(), PublishError> {
        match *self {}
    }

    pub(super) async fn rotate_epoch(&self) -> Result<(), PublishError> {
        match *self {}
    }

    pub(super) async fn send_job(
        &self,
        _: &MasterConfig,
        _: &Published,
    ) -> Result<(), PublishError> {
        match *self {}
    }

    pub(super) async fn send_return(&self, _: Returned, _: usize, _: bool) -> Result<(), Failure> {
        match *self {}
    }

    pub(super) async fn update_datum(
        &self,
        _: &str,
        _: &MinionId,
        _: impl Fn() -> Result<Value, Failure>,
    ) -> Result<(), Failure> {
        match *self {}
    }
}
