//! A minion with a few functions, for any master.

mod common;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use saltstack_sdk::config::MinionConfig;
use saltstack_sdk::minion::Context;
use saltstack_sdk::{Failure, Map, Minion};
use serde::Deserialize;

/// A minion that answers test.ping, test.echo, test.sleep, grains.items and pillar.items.
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    options: common::Options,
}

/// A struct takes its fields by position or by keyword.
#[derive(Deserialize)]
struct Echo {
    text: String,
}

#[derive(Deserialize)]
struct Sleep {
    length: f64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Cli { options } = Cli::parse();
    options.run(serve(&options)).await
}

async fn serve(options: &common::Options) -> Result<(), Failure> {
    let stop = common::stop_signal()?;
    // test.ping is built in.
    let minion = Minion::builder(MinionConfig::load(&options.config_dir)?)
        .function("test.echo", async |_: Context, Echo { text }| Ok(text))
        .function("test.sleep", async |_: Context, Sleep { length }| {
            tokio::time::sleep(Duration::try_from_secs_f64(length)?).await;
            Ok(true)
        })
        .function("grains.items", async |job: Context, ()| Ok(Map::clone(&job.grains())))
        .function("pillar.items", async |job: Context, ()| {
            Ok(job.session().pillar::<Map>().await?)
        })
        .start()
        .await?;
    stop.await;
    minion.shutdown(common::GRACE).await;
    Ok(())
}
