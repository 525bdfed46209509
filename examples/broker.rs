//! A site relay that holds no keys.

mod common;

use std::process::ExitCode;

use clap::Parser;
use saltstack_sdk::Failure;
use saltstack_sdk::config::MasterConfig;
use saltstack_sdk::proxy::{Broker, SignInAttempt};

/// Relays minions to the master that the option `upstream` in DIR/master names.
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    options: common::Options,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Cli { options } = Cli::parse();
    options.run(serve(&options)).await
}

async fn serve(options: &common::Options) -> Result<(), Failure> {
    let stop = common::stop_signal()?;
    let broker = Broker::builder(MasterConfig::load(&options.config_dir)?)
        .screen_sign_ins(async |SignInAttempt { minion, peer, .. }| {
            tracing::info!(%minion, %peer, "sign-in");
            Ok(true)
        })
        .start()
        .await?;
    stop.await;
    broker.shutdown(common::GRACE).await;
    Ok(())
}
