use std::env;
use std::process::Command;

use crate::version::repository;

/// Cargo, in the repository's root.
pub(crate) fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository());
    // Cargo set these for the test. A build script that watches one would be run again.
    for (variable, _) in env::vars_os() {
        let text = variable.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&variable);
        }
    }
    cargo
}

/// The path of every test that `scripts/test` runs with all features, as the test programs list
/// them. It blocks while Cargo builds any that are out of date.
pub fn test_names() -> Vec<String> {
    let list = ["test", "--workspace", "--all-features", "--tests", "--", "--list"];
    let output = cargo().args(list).output().expect("running cargo");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let listing = String::from_utf8_lossy(&output.stdout);
    listing.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect()
}
