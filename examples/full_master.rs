//! A master with every service, set from Salt's configuration. Salt's own `salt`, `salt-key` and
//! `salt-run` work with it.

mod common;

use std::process::ExitCode;

use clap::Parser;
use saltstack_sdk::config::MasterConfig;
use saltstack_sdk::services::{
    DataCache, FileServer, JobCache, Mine, Peers, PillarFiles, SaltTools, Syndics,
};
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
    let config = MasterConfig::load(&options.config_dir)?;
    let master = Master::builder(config.clone())
        .try_service(FileServer::from_config(&config))
        .try_service(PillarFiles::from_config(&config))
        .try_service(DataCache::from_config(&config))
        .try_service(Mine::from_config(&config))
        .try_service(Peers::from_config(&config))
        .try_service(Syndics::from_config(&config))
        .try_service(JobCache::from_config(&config))
        .try_service(SaltTools::from_config(&config))
        .start()
        .await?;
    stop.await;
    master.shutdown(common::GRACE).await;
    Ok(())
}
