//! Salt's own Python plug-ins behind our master. `site/` holds those of a small site.

mod accounts;
mod api;
mod faults;
mod pillar;
mod start;
mod stores;
mod storm;
mod switch;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use saltstack_sdk::commands::PillarRequest;
use saltstack_sdk::config::{MasterConfig, MinionConfig};
use saltstack_sdk::keys::PrivateKey;
use saltstack_sdk::minion::Context;
use saltstack_sdk::services::SaltModules;
use saltstack_sdk::{Master, Minion, Session};
use testkit::{
    DEADLINE, MasterDir, Process, Transport, Value, Version, eventually, eventually_some, json,
};

/// A master's folder with the site's files, and options that name none of its plug-ins yet.
fn site(version: Version) -> MasterDir {
    fn copy(from: &Path, to: &Path) {
        fs::create_dir_all(to).unwrap();
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            match (entry.path(), to.join(entry.file_name())) {
                (from, to) if from.is_dir() => copy(&from, &to),
                (from, to) => drop(fs::copy(from, to).unwrap()),
            }
        }
    }
    let dir =
        MasterDir::new(if version == Version::V3006 { Transport::Tcp } else { Transport::ZeroMq });
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stock/modules/site"), dir.path());
    let modules = dir.path().join("modules");
    // Salt 3007's `salt` may see a quick return only once its `timeout` has passed.
    dir.with(json!({"extension_modules": modules, "salt_release": null, "gather_job_timeout": 60}))
}

/// Starts `full_master`, which has to find Salt on its `PATH`.
async fn full_master(version: Version, dir: &MasterDir) -> Process {
    let master =
        Process::spawn(version.beside(testkit::example("full_master")).arg("-c").arg(dir.path()));
    master.wait_for_line("listening").await;
    master
}

/// The configuration for a master in this process, whose helpers get the environment of Salt's commands.
fn config(version: Version, dir: &MasterDir) -> MasterConfig {
    let python = version.command("python");
    let set = python
        .get_envs()
        .filter_map(|(name, value)| Some(format!("{}={:?} ", name.display(), value?)));
    let script = format!(
        "#!/bin/sh\nexec env {}{:?} \"$@\"\n",
        String::from_iter(set),
        python.get_program()
    );
    // Written by another process: a file that this one has open for writing cannot be run.
    let (draft, wrapper) = (dir.write("python.sh", script), dir.path().join("python"));
    assert!(std::process::Command::new("cp").args([&draft, &wrapper]).status().unwrap().success());
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
    dir.set(json!({"salt_python": wrapper, "salt_release": version.number()}));
    MasterConfig::load(dir.path()).unwrap()
}

async fn master(version: Version, dir: &MasterDir) -> Master {
    Master::builder(config(version, dir)).salt_modules().start().await.unwrap()
}

fn minion_config(dir: &MasterDir, id: &str) -> MinionConfig {
    let master = std::net::SocketAddr::from(([127, 0, 0, 1], dir.ret_port()));
    let mut config = MinionConfig::new(id.parse().unwrap(), master.into());
    config.transport =
        serde_json::from_value::<String>(dir.get("transport")).unwrap().parse().unwrap();
    config.request_channel_timeout = DEADLINE;
    config
}

async fn session(dir: &MasterDir, id: &str) -> Session {
    static KEY: LazyLock<PrivateKey> = LazyLock::new(|| PrivateKey::generate(2048).unwrap());
    Session::connect_with_key(minion_config(dir, id), KEY.clone()).await.unwrap()
}

/// The pillar for a request with these fields.
async fn pillar(session: &Session, request: Value) -> Value {
    let request: PillarRequest = saltstack_sdk::Value::from(request).decode().unwrap();
    saltstack_sdk::Value::from(session.call(request).await.unwrap()).into()
}

/// The whole lines of JSON in a file that a plug-in writes, once there are that many.
async fn lines(file: PathBuf, count: usize) -> Vec<Value> {
    eventually_some(&format!("{count} line(s) in {}", file.display()), async || {
        let text = fs::read_to_string(&file).ok()?;
        let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        Some(Vec::from_iter(whole.map(|line| serde_json::from_str(line).unwrap())))
            .filter(|it| it.len() >= count)
    })
    .await
}

async fn ended(ids: &[Value]) {
    let is_running = |id: &Value| testkit::is_running(id.as_i64().unwrap().try_into().unwrap());
    eventually(&format!("the processes {ids:?} to end"), async || !ids.iter().any(is_running))
        .await;
}

/// A minion of ours called `web1`, whose two functions give `answered`.
async fn answering_minion(dir: &MasterDir) -> Minion {
    let mut minion = Minion::builder(minion_config(dir, "web1"));
    for name in ["test.echo", "test.version"] {
        minion = minion.function(name, async |_: Context, _: Vec<Value>| Ok("answered"));
    }
    let minion = minion.start().await.unwrap();
    minion.connected().await;
    minion
}
