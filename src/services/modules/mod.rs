//! Salt's own Python plug-ins, run in helper processes behind the standard services.

mod auth;
mod background;
mod channel;
mod files;
mod helpers;
mod jobs;
mod launcher;
mod log;
mod metrics;
mod pillar;
mod pools;
mod runners;
mod service;
mod settings;
mod site_check;

pub use self::pillar::PillarCounts;
pub use self::service::SaltModules;
pub use self::site_check::{PillarVerdict, SiteCheck};
