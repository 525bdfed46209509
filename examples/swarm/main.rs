//! Many minions in one process, to load any master.

mod bursts;
#[path = "../common/mod.rs"]
mod common;
mod data;
mod highstate;
mod loads;
mod phase;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use saltstack_sdk::config::{MasterAddress, MinionConfig};
use saltstack_sdk::keys::PrivateKey;
use saltstack_sdk::{Failure, Transport};
use tracing::level_filters::LevelFilter;

/// Joins minions to a master, puts a load on it until stopped, and reports rates and latencies.
///
/// The master must accept their keys, so give it `auto_accept` or an autosign rule. They share one
/// key pair: use a master that serves nothing secret.
#[derive(Parser)]
struct Cli {
    /// Take the master and the other settings from DIR/minion
    #[arg(short, long, value_name = "DIR", conflicts_with_all = ["master", "transport"])]
    config_dir: Option<PathBuf>,
    /// The master's request port
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:4506")]
    master: MasterAddress,
    /// zeromq or tcp
    #[arg(long, default_value = "zeromq")]
    transport: Transport,
    /// How many minions
    #[arg(short = 'n', long, default_value_t = 100)]
    minions: usize,
    /// How many may be joining at a time
    #[arg(long, value_name = "COUNT", default_value = "32")]
    at_once: NonZeroUsize,
    /// Spread minions that answer jobs over this many sets of shared links, as device hosts do
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    hosts: usize,
    /// Give each minion 10 KB of grains, and every 50th the grain role:canary
    #[arg(long)]
    full_grains: bool,
    /// Their ids are this and a number
    #[arg(long, default_value = "swarm-")]
    prefix: String,
    /// Their private key, which is made if it is missing
    #[arg(long, value_name = "FILE", default_value = "swarm.pem")]
    key: PathBuf,
    /// What each minion does once it has joined
    #[arg(long, value_enum, default_value = "jobs")]
    load: loads::Load,
    /// The file or the prefix of a load, in the environment `base`
    #[arg(long, default_value = "swarm.bin")]
    file: String,
    /// Count a reply with fewer entries or bytes than this as an error
    #[arg(long, value_name = "COUNT")]
    expect: Option<usize>,
    /// Wait for lines on standard input, and have each minion make this many requests for each
    #[arg(long, value_name = "COUNT")]
    burst: Option<usize>,
    /// How many minions may be at work on a burst at a time [default: all]
    #[arg(long, value_name = "COUNT")]
    in_burst: Option<NonZeroUsize>,
    /// Milliseconds between one minion's requests
    #[arg(long, value_name = "MS", default_value_t = 0)]
    pause: u64,
    /// Stop the load after this long
    #[arg(long)]
    seconds: Option<u64>,
    /// Report each phase as one line of JSON
    #[arg(long)]
    json: bool,
    /// What to log to standard error
    #[arg(short, long, value_name = "LEVEL", default_value = "warn")]
    log_level: LevelFilter,
}

#[tokio::main]
async fn main() -> ExitCode {
    let cli = Arc::new(Cli::parse());
    common::run(cli.log_level, swarm(&cli)).await
}

async fn swarm(cli: &Arc<Cli>) -> Result<(), Failure> {
    let mut stop = std::pin::pin!(common::stop_signal()?);
    let (template, key) = (settings(cli)?, shared_key(cli)?);
    // Each minion has two links, and the usual soft limit is 1,024.
    #[cfg(unix)]
    {
        use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
        let maximum = getrlimit(Nofile).maximum;
        let _ = setrlimit(Nofile, Rlimit { current: maximum, maximum });
    }

    let joining = phase::Phase::default();
    let joined = tokio::select! {
        joined = loads::join_all(cli, &template, &key, &joining) => joined.map(Some),
        () = joining.show_progress("join") => Ok(None),
        () = &mut stop => Ok(None),
    };
    joining.report("join", cli.json);
    let Some(participants) = joined? else { return Ok(()) };
    if cli.load == loads::Load::Highstate || (cli.burst.is_some() && cli.load != loads::Load::Jobs)
    {
        let clients: Vec<_> = participants.into_iter().filter_map(|it| it.into_client()).collect();
        return tokio::select! {
            outcome = bursts::run(cli, &clients) => outcome,
            () = stop => Ok(()),
        };
    }

    let working = phase::Phase::default();
    let (mut tasks, name) = (tokio::task::JoinSet::new(), cli.load.name());
    for participant in participants {
        tasks.spawn(participant.work(working.clone(), Duration::from_millis(cli.pause)));
    }
    tokio::select! {
        () = tokio::time::sleep(cli.seconds.map_or(Duration::MAX, Duration::from_secs)) => {}
        () = working.show_progress(&name) => {}
        () = stop => {}
    }
    working.report(&name, cli.json);
    Ok(())
}

fn settings(cli: &Cli) -> Result<MinionConfig, Failure> {
    let Some(dir) = &cli.config_dir else {
        let mut config = MinionConfig::new("swarm".parse()?, cli.master.clone());
        config.transport = cli.transport;
        return Ok(config);
    };
    // The real minion's files are left alone, unless its signing key is needed.
    let mut config = MinionConfig::load(dir)?;
    config.pki_dir = config.pki_dir.filter(|_| config.verify_master_pubkey_sign);
    config.cachedir = None;
    Ok(config)
}

fn shared_key(Cli { key: path, .. }: &Cli) -> Result<PrivateKey, Failure> {
    let read = || -> Result<_, Failure> {
        if !path.exists() {
            let file = tempfile::NamedTempFile::new_in(path.parent().ok_or("not a file")?)?;
            std::fs::write(&file, PrivateKey::generate(2048)?.to_pem().as_bytes())?;
            file.persist(path)?;
        }
        Ok(PrivateKey::from_pem(&String::from_utf8_lossy(&std::fs::read(path)?))?)
    };
    read().map_err(|error| format!("cannot use the key {}: {error}", path.display()).into())
}
