//! `saltd`: a Salt master, minion, syndic and broker in one program, with tools for operators.
//!
//! This library only serves the package's two executables, and is no API.

#[cfg(not(unix))]
compile_error!("saltd needs Unix");

mod cli;
mod exit;
mod handover;
mod service;
mod signals;
mod tools;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::cli::{Cli, Command, MinionCli};
use crate::service::roles::{BrokerRole, MasterRole, MinionRole, SyndicRole};

/// Runs `saltd`.
pub fn main() -> ExitCode {
    let Cli { common, command } = Cli::parse();
    exit::report(match command {
        Command::Master(flags) => service::run::<MasterRole>(&common, &flags),
        Command::Minion(flags) => {
            handover::to_small_executable(&common, &flags);
            service::run::<MinionRole>(&common, &flags)
        }
        Command::Syndic(flags) => service::run::<SyndicRole>(&common, &flags),
        Command::Broker(flags) => service::run::<BrokerRole>(&common, &flags),
        Command::Check(flags) => tools::check::run(&common, &flags),
        Command::Keys(flags) => tools::block_on(&common, tools::keys::run(&common, flags)),
        Command::Run(flags) => tools::block_on(&common, tools::run::run(&common, flags)),
        Command::Events(flags) => tools::block_on(&common, tools::events::run(&common, flags)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "saltd", &mut script);
            tools::print(String::from_utf8_lossy(&script).trim_end())
        }
    })
}

/// Runs `saltd-minion`.
pub fn minion_main() -> ExitCode {
    let MinionCli { common, flags } = MinionCli::parse();
    exit::report(service::run::<MinionRole>(&common, &flags))
}
