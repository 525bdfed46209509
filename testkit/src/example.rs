use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use serde_json::Value;

use crate::cargo::cargo;
use crate::{ConfigDir, Process};

/// The path of an example of the workspace, built from the current source with every feature.
///
/// The first call for each name can block while Cargo builds it, so make it before starting
/// anything that has a time-out.
pub fn example(name: &str) -> PathBuf {
    program("--example", "examples", name)
}

/// The path of `saltd`. It is built as an [`example`] is.
pub fn saltd_program() -> PathBuf {
    program("--bin", "", "saltd")
}

/// A command of `saltd` with `-c DIR`.
pub fn saltd(dir: &ConfigDir, arguments: &[&str]) -> Command {
    let mut command = Command::new(saltd_program());
    command.arg("-c").arg(dir.path()).args(arguments);
    command
}

fn program(kind: &str, folder: &str, name: &str) -> PathBuf {
    // scripts/test has just built them all, beside the `deps` folder that holds this test.
    if env::var_os("SALTSTACK_SDK_EXAMPLES_BUILT").is_some() {
        let test = env::current_exe().expect("the path of this test");
        let path = test.ancestors().nth(2).expect("a target folder").join(folder).join(name);
        assert!(path.exists(), "there is no program at {}", path.display());
        return path;
    }
    static BUILT: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    built.entry(name.to_owned()).or_insert_with(|| build(kind, name)).clone()
}

/// Starts an [`example`] with `-c DIR`.
pub fn spawn_example(name: &str, dir: &ConfigDir) -> Process {
    Process::spawn(Command::new(example(name)).arg("-c").arg(dir.path()))
}

fn build(kind: &str, name: &str) -> PathBuf {
    let mut cargo = cargo();
    cargo.args(["build", "--message-format=json-render-diagnostics", kind, name]);
    // `saltd minion` runs this one, which must be as fresh.
    cargo.args(["--bin=saltd-minion"].iter().filter(|_| name == "saltd"));
    cargo.args(["--workspace", "--all-features"]);
    let output = cargo.output().expect("running cargo");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let executables =
        messages.flatten().filter_map(|message| Some(message.get("executable")?.as_str()?.into()));
    executables
        .filter(|path: &PathBuf| path.ends_with(name))
        .last()
        .expect("Cargo names the program that it built")
}
