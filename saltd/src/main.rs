//! `saltd`: a Salt master, minion, syndic and broker in one program, with tools for operators.

#[cfg(not(unix))]
compile_error!("saltd needs Unix");

mod cli;
mod exit;
mod service;
mod signals;
mod tools;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::cli::{Cli, Command};
use crate::service::Role;

fn main() -> ExitCode {
    let Cli { common, command } = Cli::parse();
    exit::report(match command {
        Command::Master(flags) => service::run(Role::Master, &common, &flags),
        Command::Minion(flags) => service::run(Role::Minion, &common, &flags),
        Command::Syndic(flags) => service::run(Role::Syndic, &common, &flags),
        Command::Broker(flags) => service::run(Role::Broker, &common, &flags),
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
