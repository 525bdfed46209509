use std::fmt;
use std::sync::Arc;

use salt_proto::{MinionId, Value};

use super::backplane::Backplane;
use crate::Failure;

/// Changes a service's data on every member of a cluster. See
/// [`Setup::replicate`](super::Setup::replicate).
#[derive(Clone)]
pub struct Replica {
    pub(super) name: String,
    pub(super) backplane: Arc<dyn Backplane>,
}

impl Replica {
    /// Replaces a minion's value with what `next` gives, and waits until it is applied here.
    ///
    /// `next` runs with every earlier value applied, and runs again if another member writes first.
    /// After an error, or if the future is dropped, the value may be stored all the same.
    pub async fn update(
        &self,
        minion: &MinionId,
        next: impl Fn() -> Result<Value, Failure> + Send + Sync,
    ) -> Result<(), Failure> {
        self.backplane.replicate(&self.name, minion, &next).await
    }
}

impl fmt::Debug for Replica {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Replica").field(&self.name).finish()
    }
}
