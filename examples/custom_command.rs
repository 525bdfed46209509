//! A request of your own, with types on both ends: minions lease addresses from the master.

mod common;

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Parser, Subcommand};
use saltstack_sdk::config::{MasterConfig, MinionConfig};
use saltstack_sdk::{Command, Failure, Master, MinionId, Request, Session};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

#[derive(Serialize, Deserialize)]
struct Lease {
    pool: String,
}

impl Command for Lease {
    const NAME: &'static str = "lease";
    type Reply = Ipv4Addr;
}

/// Leases addresses over Salt's protocol. Without a command, runs both ends on loopback.
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    options: common::Options,
    #[command(subcommand)]
    end: Option<End>,
}

#[derive(Subcommand)]
enum End {
    /// Run the master of DIR/master
    Serve,
    /// Ask for an address as the minion of DIR/minion
    Ask { pool: String },
}

#[tokio::main]
async fn main() -> ExitCode {
    let Cli { options, end } = Cli::parse();
    options.run(run(&options, end)).await
}

async fn run(options: &common::Options, end: Option<End>) -> Result<(), Failure> {
    match end {
        Some(End::Serve) => {
            let stop = common::stop_signal()?;
            let master = serve(MasterConfig::load(&options.config_dir)?).await?;
            stop.await;
            master.shutdown(common::GRACE).await;
            Ok(())
        }
        Some(End::Ask { pool }) => ask(MinionConfig::load(&options.config_dir)?, pool).await,
        None => {
            let mut config = MasterConfig::new();
            config.interface = Ipv4Addr::LOCALHOST.into();
            (config.ret_port, config.publish_port, config.auto_accept) = (0, 0, true);
            let master = serve(config).await?;
            ask(MinionConfig::new("demo".parse()?, master.local_addr().into()), "dmz".into()).await
        }
    }
}

async fn serve(config: MasterConfig) -> Result<Master, Failure> {
    let leases = Arc::new(Mutex::new(HashMap::<MinionId, Ipv4Addr>::new()));
    // A handler may run twice for one request, so a minion that asks again gets the same address.
    let lease = async move |request: Request<Lease>| {
        if request.pool != "dmz" {
            return Err(format!("there is no pool {:?}", request.pool).into());
        }
        let mut leases = leases.lock().await;
        let next = Ipv4Addr::from_bits(
            Ipv4Addr::new(10, 0, 0, 1).to_bits() + u32::try_from(leases.len())?,
        );
        Ok(*leases.entry(request.minion().clone()).or_insert(next))
    };
    Ok(Master::builder(config).route(lease).start().await?)
}

async fn ask(config: MinionConfig, pool: String) -> Result<(), Failure> {
    let session = Session::connect(config).await?;
    println!("{} has {}", session.id(), session.call(Lease { pool }).await?);
    Ok(())
}
