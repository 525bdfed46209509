//! Has the manual's code compiled and run as doctests.

#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(feature = "testing")]
#[doc = include_str!("../docs/access.md")]
struct Access;

#[cfg(feature = "schedule")]
#[doc = include_str!("../docs/background.md")]
struct Background;

#[cfg(feature = "nats")]
#[doc = include_str!("../docs/cluster.md")]
struct Cluster;

#[doc = include_str!("../docs/configuration.md")]
struct Configuration;

#[cfg(feature = "testing")]
#[doc = include_str!("../docs/extending.md")]
struct Extending;

#[cfg(feature = "testing")]
#[doc = include_str!("../docs/files.md")]
struct Files;

#[cfg(all(unix, feature = "salt-call"))]
#[doc = include_str!("../docs/functions.md")]
struct Functions;

#[cfg(unix)]
#[doc = include_str!("../docs/jobs.md")]
struct Jobs;

#[doc = include_str!("../docs/master.md")]
struct Master;

#[doc = include_str!("../docs/minion.md")]
struct Minion;

#[cfg(all(unix, feature = "python"))]
#[doc = include_str!("../docs/moving.md")]
struct Moving;

#[cfg(feature = "testing")]
#[doc = include_str!("../docs/pillar.md")]
struct Pillar;

#[doc = include_str!("../docs/proxies.md")]
struct Proxies;

#[doc = include_str!("../docs/security.md")]
struct Security;

#[cfg(unix)]
#[doc = include_str!("../docs/reference/access.md")]
struct ReferenceAccess;

#[cfg(feature = "anyhow")]
#[doc = include_str!("../docs/reference/master.md")]
struct ReferenceMaster;

#[doc = include_str!("../docs/reference/metrics.md")]
struct ReferenceMetrics;

#[doc = include_str!("../docs/reference/services.md")]
struct ReferenceServices;
