//! A minion with the standard functions and one of its own, for any master.

mod common;

use std::process::ExitCode;

use clap::Parser;
use saltstack_sdk::config::MinionConfig;
use saltstack_sdk::minion::Context;
use saltstack_sdk::{Failure, Minion};
use serde::Deserialize;

/// A minion with the standard functions, and text.repeat.
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    options: common::Options,
}

/// A struct takes its fields by position or by keyword.
#[derive(Deserialize)]
struct Repeat {
    text: String,
    times: Option<u8>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Cli { options } = Cli::parse();
    options.run(serve(&options)).await
}

async fn serve(options: &common::Options) -> Result<(), Failure> {
    let stop = common::stop_signal()?;
    let minion = Minion::builder(MinionConfig::load(&options.config_dir)?)
        .standard_functions()
        // salt '*' text.repeat ha times=3
        .function("text.repeat", async |_: Context, Repeat { text, times }| {
            Ok(text.repeat(times.unwrap_or(2).into()))
        })
        .describe("text.repeat", "TEXT [times]: Repeats a text.")
        .start()
        .await?;
    stop.await;
    minion.shutdown(common::GRACE).await;
    Ok(())
}
