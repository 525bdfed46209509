//! The callbacks that services have registered.

use std::collections::HashMap;
use std::sync::Arc;

use salt_proto::{Map, MinionId, Value};

use super::{JobHistory, Published, Returned};
use crate::runtime::hook::Hook;

/// Each field belongs to the method of [`Setup`](super::Setup) that has a similar name.
#[derive(Default)]
pub(super) struct Hooks {
    pub(super) before_publish: Vec<Hook<Arc<Published>, ()>>,
    pub(super) store_jobs: Vec<Hook<Arc<Published>, ()>>,
    pub(super) store_returns: Vec<Hook<Arc<Returned>, ()>>,
    pub(super) forward_returns: Vec<Hook<Arc<Returned>, ()>>,
    pub(super) replicas: HashMap<String, Hook<(MinionId, Value), ()>>,
    pub(super) seeds: HashMap<String, Hook<MinionId, Option<Value>>>,
    pub(super) check_minion_data: Vec<Hook<(), ()>>,
    /// The first job store, which is the one that is read.
    pub(super) history: Option<JobHistory>,
    pub(super) read_mine: Option<Hook<MinionId, Map>>,
    /// `None` if any minion may be a syndic.
    pub(super) syndics: Option<Vec<MinionId>>,
}
