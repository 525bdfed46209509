//! What every role needs from the process around it: tasks, threads, hooks, events and files.

#[cfg(unix)]
pub(crate) mod accounts;
pub(crate) mod adapt;
pub(crate) mod digest;
pub(crate) mod disk;
pub(crate) mod events;
pub(crate) mod failure;
pub(crate) mod hook;
pub(crate) mod patterns;
pub(crate) mod pool;
#[cfg(test)]
pub(crate) mod simulated;
pub(crate) mod sync_group;
pub(crate) mod tasks;
pub(crate) mod text;
pub(crate) mod timestamp;
