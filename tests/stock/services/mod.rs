//! `full_master` with stock minions and stock commands, and the operator examples.

mod arguments;
mod burst;
mod day;
mod parity;
mod resources;
mod storm;

use testkit::{MasterDir, Process, Version, json};

/// Starts `full_master` for the tools of this release.
async fn full_master(version: Version, dir: &MasterDir) -> Process {
    dir.set(json!({"salt_release": version.number()}));
    let master = testkit::spawn_example("full_master", dir);
    master.wait_for_line("listening").await;
    master
}
