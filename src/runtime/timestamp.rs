//! A wall-clock time as the library's own records hold it.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// Microseconds since 1970.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Timestamp(pub(crate) u64);

impl Timestamp {
    pub(crate) fn now() -> Self {
        SystemTime::now().into()
    }

    pub(crate) fn time(self) -> SystemTime {
        let epoch = SystemTime::UNIX_EPOCH;
        epoch.checked_add(Duration::from_micros(self.0)).unwrap_or(epoch)
    }

    pub(crate) fn age(self) -> Duration {
        self.time().elapsed().unwrap_or_default()
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self(since.as_micros().try_into().unwrap_or(u64::MAX))
    }
}
