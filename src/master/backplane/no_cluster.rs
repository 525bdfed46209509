//! Stands in for `cluster` without the feature `nats`. No value of these types exists.

use std::sync::Arc;

use salt_crypto::PrivateKey;
use salt_proto::{MinionId, Value};

use crate::Failure;
use crate::config::{ClusterConfig, MasterConfig};
use crate::keys::Keys;
use crate::master::secrets::Vault;
use crate::master::{PublishError, Published, Readiness, Returned, Shared, StartError};

pub(in crate::master) enum Membership {}

pub(in crate::master) struct Joined {
    pub(in crate::master) membership: Arc<Membership>,
}

pub(in crate::master) async fn join(
    _: &MasterConfig,
    _: &ClusterConfig,
    _: Option<PrivateKey>,
) -> Result<(Keys, Vault, Joined), StartError> {
    Err(StartError::Cluster(ClusterConfig::NEEDS_FEATURE.into()))
}

impl Joined {
    pub(in crate::master) async fn start(self, _: &Arc<Shared>) -> Result<(), StartError> {
        match *self.membership {}
    }
}

impl Membership {
    pub(in crate::master) fn readiness(&self) -> Readiness {
        match *self {}
    }

    pub(in crate::master) fn may_serve(&self) -> bool {
        match *self {}
    }

    pub(in crate::master) async fn catch_up(&self) -> Result<(), PublishError> {
        match *self {}
    }

    pub(in crate::master) async fn rotate_epoch(&self) -> Result<(), PublishError> {
        match *self {}
    }

    pub(in crate::master) async fn send_job(
        &self,
        _: &MasterConfig,
        _: &Published,
    ) -> Result<(), PublishError> {
        match *self {}
    }

    pub(in crate::master) async fn send_return(
        &self,
        _: Returned,
        _: usize,
        _: bool,
    ) -> Result<(), Failure> {
        match *self {}
    }

    pub(in crate::master) async fn update_datum(
        &self,
        _: &str,
        _: &MinionId,
        _: impl Fn() -> Result<Value, Failure>,
    ) -> Result<(), Failure> {
        match *self {}
    }
}
