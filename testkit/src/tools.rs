use std::process::Command;

use serde_json::{Value, json};

use crate::{ConfigDir, Output, Process, Version, eventually};

/// Stock Salt's commands for one folder, whether the daemon there is stock or ours.
///
/// The methods that give JSON panic if the command fails. Use [`run`](Self::run) to see a failure.
#[derive(Clone, Debug)]
pub struct Tools {
    version: Version,
    dir: ConfigDir,
}

impl Tools {
    pub(crate) fn new(version: Version, dir: ConfigDir) -> Self {
        Self { version, dir }
    }

    /// The release that the commands come from.
    pub fn version(&self) -> Version {
        self.version
    }

    /// Runs `salt`, and gives the returns by minion.
    pub async fn salt(&self, args: &[&str]) -> Value {
        self.run("salt", args).await.success().json()
    }

    /// Runs `salt-key`, answering yes to its questions.
    pub async fn salt_key(&self, args: &[&str]) -> Value {
        let mut output = self.run("salt-key", &[&["--yes"], args].concat()).await.success();
        // A change is reported in sentences, whatever the output format.
        output.stdout = json_part(&output.stdout).to_owned();
        output.json()
    }

    /// Runs `salt-run`.
    pub async fn salt_run(&self, args: &[&str]) -> Value {
        self.run("salt-run", args).await.success().json()
    }

    /// Runs `salt-call`, and gives the function's return.
    pub async fn salt_call(&self, args: &[&str]) -> Value {
        let output = self.run("salt-call", args).await.success();
        output.json().get("local").cloned().unwrap_or_else(|| panic!("no return: {output}"))
    }

    /// Pings a minion until it answers. After a restart, jobs are lost until it has reconnected.
    pub async fn wait_for_minion(&self, id: &str) {
        let args = ["--timeout=2", "--list", id, "test.ping"];
        eventually(&format!("{id} to answer a ping"), async || {
            let output = self.run("salt", &args).await;
            output.status.success() && output.json() == json!({id: true})
        })
        .await;
    }

    /// Runs a command with `--out=json`, to its end.
    pub async fn run(&self, program: &str, args: &[&str]) -> Output {
        self.spawn(program, &[&["--out=json"], args].concat()).output().await
    }

    /// Starts a command or daemon with `-c DIR` and these arguments.
    pub fn spawn(&self, program: &str, args: &[&str]) -> Process {
        Process::spawn(&mut self.command(program, args))
    }

    pub(crate) fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = self.version.command(program);
        command.current_dir(self.dir.path()).arg("-c").arg(self.dir.path()).args(args);
        command
    }
}

/// From the first line that opens an object to the last that closes one.
fn json_part(text: &str) -> &str {
    let start = if text.starts_with('{') { Some(0) } else { text.find("\n{") };
    start.zip(text.rfind('}')).and_then(|(start, end)| text.get(start..=end)).unwrap_or_default()
}
