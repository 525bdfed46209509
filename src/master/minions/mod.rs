//! What a master knows of its minions.

pub(crate) mod data;
pub(crate) mod presence;
pub(crate) mod registry;
pub(crate) mod resources;
