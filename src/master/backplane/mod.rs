#[cfg_attr(not(feature = "nats"), path = "no_cluster.rs")]
pub(super) mod nats;
