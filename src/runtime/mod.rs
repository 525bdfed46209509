//! What every role needs from the process around it: tasks, threads, hooks, events and files.

#[cfg(all(unix, any(feature = "master", feature = "cmd", feature = "salt-call")))]
pub(crate) mod accounts;
pub(crate) mod adapt;
pub(crate) mod digest;
pub(crate) mod disk;
pub(crate) mod events;
pub(crate) mod failure;
pub(crate) mod hook;
#[cfg(any(feature = "master", feature = "schedule"))]
pub(crate) mod jid;
pub(crate) mod patterns;
pub(crate) mod pool;
#[cfg(all(unix, any(feature = "cmd", feature = "salt-call")))]
pub(crate) mod process;
pub(crate) mod programs;
#[cfg(test)]
pub(crate) mod simulated;
#[cfg(feature = "master")]
pub(crate) mod spares;
pub(crate) mod sync_group;
pub(crate) mod tasks;
pub(crate) mod text;
#[cfg(feature = "master")]
pub(crate) mod timestamp;
