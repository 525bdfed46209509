//! A master toward its own minions, and a minion toward a higher master.

mod common;

use std::process::ExitCode;

use clap::Parser;
use saltstack_sdk::config::{MasterConfig, MinionConfig};
use saltstack_sdk::proxy::Syndic;
use saltstack_sdk::services::{DataCache, FileServer, PillarFiles, Syndics};
use saltstack_sdk::{Failure, Master, Minion};

/// Serves minions as DIR/master says, and takes their jobs from its `syndic_master`.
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
    let upper = Minion::builder(MinionConfig::load_for_syndic(&options.config_dir)?);
    // Files and pillar do not come from above. `Syndics` is for further syndics below.
    let lower = Master::builder(config.clone())
        .service(FileServer::from_config(&config)?)
        .service(PillarFiles::from_config(&config)?)
        .service(DataCache::from_config(&config)?)
        .service(Syndics::from_config(&config)?);
    let syndic = Syndic::start(lower, upper).await?;
    stop.await;
    syndic.shutdown(common::GRACE).await;
    Ok(())
}
