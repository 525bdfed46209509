//! A crate with known faults, which `scripts/check-layout` must find. It is never compiled.

mod config;
mod master;

pub use master::Master;
