//! Tests that count or change what a whole process has, and so each get one to themselves.

mod churn;
mod clock;

use std::process::Command;

use testkit::Process;

const IS_ALONE: &str = "TEST_IS_ALONE";

fn is_alone() -> bool {
    std::env::var_os(IS_ALONE).is_some()
}

/// Runs one test of this program in a new process.
async fn run_alone(test: &str, prepare: impl FnOnce(&mut Command)) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", &format!("process::{test}")]).env(IS_ALONE, "1");
    prepare(&mut command);
    let output = Process::spawn(&mut command).output().await.success();
    assert!(output.stdout.contains(" 1 passed"), "{output}");
}
