//! A wall-clock time as the library's own records hold it, and as users' JSON shows it.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// Microseconds since 1970.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Timestamp(pub(crate) u64);

impl Timestamp {
    #[cfg(feature = "nats")]
    pub(crate) fn now() -> Self {
        SystemTime::now().into()
    }

    pub(crate) fn time(self) -> SystemTime {
        let epoch = SystemTime::UNIX_EPOCH;
        epoch.checked_add(Duration::from_micros(self.0)).unwrap_or(epoch)
    }

    #[cfg(feature = "nats")]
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

/// RFC 3339, for `#[serde(with)]`.
pub(crate) mod as_text {
    use std::time::SystemTime;

    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    pub(crate) fn serialize<S: Serializer>(time: &SystemTime, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&jiff::Timestamp::try_from(*time).map_err(ser::Error::custom)?)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<SystemTime, D::Error> {
        let time: jiff::Timestamp =
            String::deserialize(input)?.parse().map_err(de::Error::custom)?;
        time.try_into().map_err(de::Error::custom)
    }
}
