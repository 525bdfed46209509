//! A master with every service, set from Salt's configuration. Salt's own `salt`, `salt-key`,
//! `salt-run` and `salt-api` work with it, and so do the Python plug-ins of the installed Salt.

mod common;

use std::process::ExitCode;

use clap::Parser;
use saltstack_sdk::config::MasterConfig;
use saltstack_sdk::{Failure, Master};

/// A master that serves files, pillar, the mine, peers and Salt's command-line tools.
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    options: common::Options,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Cli { options } = Cli::parse();
    options.run(serve(&options)).await
}

async fn serve(options: &common::Options) -> Result<(), Failure> {
    let stop = common::stop_signal()?;
    // Each minion takes two descriptors, and a process often starts with a limit of 1,024.
    rlimit::increase_nofile_limit(100_000)?;
    let config = MasterConfig::load(&options.config_dir)?;
    #[cfg(all(unix, feature = "python"))]
    let master = Master::builder(config).salt_modules().start().await?;
    #[cfg(not(all(unix, feature = "python")))]
    let master = Master::builder(config).standard_services().start().await?;
    stop.await;
    master.shutdown(common::GRACE).await;
    Ok(())
}
