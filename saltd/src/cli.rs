//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};
use saltstack_sdk::MinionId;
use tracing::level_filters::LevelFilter;

pub(crate) const SMALL_EXECUTABLE: &str = "saltd-minion";

/// A Salt master, minion, syndic and broker in one program. It reads Salt's own configuration.
#[derive(Parser)]
#[command(name = "saltd", version, after_long_help = crate::exit::CODES)]
pub(crate) struct Cli {
    #[command(flatten)]
    pub(crate) common: Common,
    #[command(subcommand)]
    pub(crate) command: Command,
}

/// A Salt minion: the same as `saltd minion`.
#[derive(Parser)]
#[command(name = SMALL_EXECUTABLE, version)]
pub(crate) struct MinionCli {
    #[command(flatten)]
    pub(crate) common: Common,
    #[command(flatten)]
    pub(crate) flags: ServiceFlags,
}

#[derive(Args)]
pub(crate) struct Common {
    /// The folder of Salt's configuration files
    #[arg(short, long, global = true, value_name = "DIR", default_value = "/etc/salt", value_hint = ValueHint::DirPath)]
    pub(crate) config_dir: PathBuf,
    /// What to log to standard error [default: the option log_level, or warning]
    #[arg(short, long, global = true, value_name = "LEVEL", ignore_case = true)]
    pub(crate) log_level: Option<Level>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Be a master, in place of salt-master
    Master(ServiceFlags),
    /// Be a minion, in place of salt-minion
    Minion(ServiceFlags),
    /// Be a master below the option syndic_master, in place of salt-master and salt-syndic
    Syndic(ServiceFlags),
    /// Relay a site's minions to the master that the option upstream names
    Broker(ServiceFlags),
    /// Say whether this host can switch to saltd, and change nothing
    Check(CheckFlags),
    /// Manage the keys of a master or a cluster
    Keys(KeysFlags),
    /// Run a function on minions, through a master on this host
    Run(RunFlags),
    /// Print the events of a master on this host
    Events(EventsFlags),
    /// Print a script that completes saltd's commands in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Salt's names for the levels of a log.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Level {
    #[value(alias = "off")]
    Quiet,
    #[value(alias = "critical")]
    Error,
    #[value(alias = "warn")]
    Warning,
    #[value(alias = "profile")]
    Info,
    Debug,
    #[value(aliases = ["garbage", "all"])]
    Trace,
}

impl From<Level> for LevelFilter {
    fn from(level: Level) -> Self {
        match level {
            Level::Quiet => Self::OFF,
            Level::Error => Self::ERROR,
            Level::Warning => Self::WARN,
            Level::Info => Self::INFO,
            Level::Debug => Self::DEBUG,
            Level::Trace => Self::TRACE,
        }
    }
}

#[derive(Args)]
pub(crate) struct ServiceFlags {
    /// Serve metrics to Prometheus, on loopback unless an address is given
    #[arg(long, value_name = "[ADDRESS:]PORT", value_parser = loopback_unless_given)]
    pub(crate) prometheus: Option<SocketAddr>,
}

fn loopback_unless_given(text: &str) -> Result<SocketAddr, std::net::AddrParseError> {
    u16::from_str(text).map(|port| ([127, 0, 0, 1], port).into()).or_else(|_| text.parse())
}

#[derive(Args)]
pub(crate) struct CheckFlags {
    /// Check only this role [default: each one that has a file in DIR]
    pub(crate) role: Option<CheckedRole>,
    /// Also compile the pillars that need Python, which runs the site's own code
    #[arg(long)]
    pub(crate) run_python: bool,
    /// Print one JSON object
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum CheckedRole {
    Master,
    Minion,
}

#[derive(Args)]
pub(crate) struct KeysFlags {
    /// Print JSON objects, one on a line
    #[arg(long, global = true)]
    pub(crate) json: bool,
    #[command(subcommand)]
    pub(crate) action: Option<KeyAction>,
}

#[derive(Subcommand)]
pub(crate) enum KeyAction {
    /// Print each minion key's state, id and fingerprint (the default)
    List,
    /// Accept the keys of these minions
    Accept(Minions),
    /// Reject the keys of these minions, even accepted ones
    Reject(Minions),
    /// Delete the keys of these minions
    Delete(Minions),
    /// Print the fingerprint of a minion's key, or else of the master's
    Fingerprint {
        /// The minion
        id: Option<MinionId>,
    },
    /// Add the accepted and rejected keys of a folder in Salt's layout
    Import {
        /// A master's pki_dir
        folder: PathBuf,
    },
    /// Write the master's key pair and all minion keys into a new folder, in Salt's layout
    Export {
        /// A folder that is empty or does not exist
        folder: PathBuf,
    },
}

#[derive(Args)]
#[group(required = true)]
pub(crate) struct Minions {
    /// Their whole ids, not globs
    pub(crate) ids: Vec<MinionId>,
    /// Every minion whose key is pending
    #[arg(long)]
    pub(crate) pending: bool,
}

#[derive(Args)]
pub(crate) struct RunFlags {
    /// How to read the target
    #[arg(short = 'T', long, value_name = "TYPE", default_value = "glob", value_parser = TARGET_TYPES)]
    pub(crate) target_type: String,
    /// Run on at most this many minions at a time, or on a share such as 10%
    #[arg(short, long, value_name = "COUNT", value_parser = batch)]
    pub(crate) batch: Option<Batch>,
    /// Seconds to wait before asking silent minions whether they are still at work
    #[arg(short, long, value_name = "SECONDS")]
    pub(crate) timeout: Option<u64>,
    /// Print one JSON object on a line for each minion
    #[arg(long)]
    pub(crate) json: bool,
    /// Which minions, such as 'web*'
    pub(crate) target: String,
    /// The function, such as test.ping
    pub(crate) function: String,
    /// Its arguments, each as VALUE or NAME=VALUE
    #[arg(allow_negative_numbers = true)]
    pub(crate) arguments: Vec<String>,
}

#[derive(Clone, Copy)]
pub(crate) enum Batch {
    Count(usize),
    Percent(f64),
}

fn batch(text: &str) -> Result<Batch, &'static str> {
    let batch = match text.strip_suffix('%') {
        Some(share) => {
            share.parse().ok().filter(|it| *it > 0.0 && *it <= 100.0).map(Batch::Percent)
        }
        None => text.parse().ok().filter(|count| *count > 0).map(Batch::Count),
    };
    batch.ok_or("expected a number from 1 up, or a share such as 10%")
}

const TARGET_TYPES: [&str; 10] = [
    "glob",
    "list",
    "pcre",
    "grain",
    "grain_pcre",
    "pillar",
    "pillar_pcre",
    "ipcidr",
    "nodegroup",
    "compound",
];

#[derive(Args)]
pub(crate) struct EventsFlags {
    /// Print each event whole, as JSON on one line
    #[arg(long)]
    pub(crate) json: bool,
    /// Stop after this many events
    #[arg(short = 'n', long)]
    pub(crate) count: Option<usize>,
    /// Only tags that start with this, such as salt/job/, or that match a glob
    #[arg(default_value = "", hide_default_value = true)]
    pub(crate) prefix: String,
}
