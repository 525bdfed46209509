//! `saltd` as an operator meets it, without stock Salt.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod check;
mod service;
mod tools;

use std::process::Command;

use testkit::{ConfigDir, MasterDir, MinionDir, Output, Process, json};

fn command(dir: &ConfigDir, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_saltd"));
    command.arg("-c").arg(dir.path()).args(arguments);
    command
}

async fn output(dir: &ConfigDir, arguments: &[&str]) -> Output {
    Process::spawn(&mut command(dir, arguments)).output().await
}

async fn start(dir: &ConfigDir, arguments: &[&str]) -> Process {
    let process = Process::spawn(&mut command(dir, arguments));
    process.wait_for_line("is ready").await;
    process
}

fn master_dir() -> MasterDir {
    MasterDir::new(testkit::Transport::Tcp)
}

fn minion_dir(master: &MasterDir, id: &str) -> MinionDir {
    master.minion(id).with(json!({"salt_call": false, "log_level": "info"}))
}

async fn join(dir: &MinionDir) -> Process {
    let minion = start(dir, &["minion"]).await;
    minion.wait_for_line("connected").await;
    minion
}
