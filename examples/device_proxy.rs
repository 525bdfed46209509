//! One process that is the minion of many devices. Its own pillar lists them:
//!
//! ```yaml
//! devices:
//!   lamp1: {room: hall}    # the device's grains
//!   lamp2: {room: attic}
//! ```
//!
//! After a change, run `salt HOST saltutil.refresh_pillar`.

mod common;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use saltstack_sdk::commands::PillarRequest;
use saltstack_sdk::config::MinionConfig;
use saltstack_sdk::minion::{Context, MinionBuilder, MinionEvent};
use saltstack_sdk::proxy::DeviceHost;
use saltstack_sdk::{Failure, Map, Minion, MinionId};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

/// How long a lamp may take to answer.
const PATIENCE: Duration = Duration::from_secs(5);

/// Hosts the simulated lamps in the pillar key `devices`. They answer lamp.get, lamp.set LEVEL,
/// grains.items and pillar.items.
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
    let config = MinionConfig::load(&options.config_dir)?;
    let lamps = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let (host, address) = (DeviceHost::new(config.clone()), lamps.local_addr()?);
    let builder = Minion::builder(config);
    let mut events = builder.events();
    let control = builder.start().await?;
    let follow_pillar = async {
        while let Some(event) = events.next().await {
            if matches!(event, MinionEvent::PillarRefreshed { .. })
                && let Err(error) = update(&host, &control, address).await
            {
                tracing::warn!("the devices stay as they are: {error}");
            }
        }
    };
    tokio::select! {
        () = stop => {}
        () = follow_pillar => {}
        () = simulate(&lamps) => {}
    }
    tokio::join!(host.shutdown(common::GRACE), control.shutdown(common::GRACE));
    Ok(())
}

/// Makes the host's devices those of the pillar.
async fn update(host: &DeviceHost, control: &Minion, lamps: SocketAddr) -> Result<(), Failure> {
    let pillar = control.pillar().unwrap_or_default();
    if pillar.get(PillarRequest::ERRORS).is_some() {
        return Err("the pillar has errors, so it may lack some".into());
    }
    let listed = pillar.get("devices").ok_or("the pillar has no `devices`")?;
    let listed: BTreeMap<MinionId, Option<Map>> = listed.clone().decode()?;
    for gone in host.devices().iter().filter(|device| !listed.contains_key(device.id())) {
        host.remove(gone.id(), common::GRACE).await;
    }
    for (id, grains) in listed.into_iter().filter(|(id, _)| id != control.id()) {
        let grains = grains.unwrap_or_default().with("id", &id);
        match host.get(&id) {
            Some(device) if *device.grains() == grains => {}
            Some(device) => device.set_grains(grains),
            None => {
                let added = host.add(id.clone(), |device| lamp(device.grains(grains), lamps)).await;
                added.map(drop).unwrap_or_else(|error| tracing::warn!(%id, "not added: {error}"));
            }
        }
    }
    tracing::info!("hosting {} devices", host.devices().len());
    Ok(())
}

fn lamp(device: MinionBuilder, lamps: SocketAddr) -> MinionBuilder {
    device
        .function("lamp.get", async move |job: Context, ()| ask(lamps, &job, None).await)
        .function("lamp.set", async move |job: Context, level: u8| {
            ask(lamps, &job, Some(level)).await
        })
        .function("grains.items", async |job: Context, ()| Ok(Map::clone(&job.grains())))
        .function("pillar.items", async |job: Context, ()| Ok(Map::clone(&job.pillar())))
}

/// The lamps' protocol: a line of `LEVEL NAME` or `? NAME`, which is answered with the level.
async fn ask(lamps: SocketAddr, job: &Context, level: Option<u8>) -> Result<u8, Failure> {
    let level = level.map_or("?".into(), |level| level.to_string());
    let exchange = async {
        let mut link = TcpStream::connect(lamps).await?;
        link.write_all(format!("{level} {}\n", job.session().id()).as_bytes()).await?;
        link.read_u8().await
    };
    Ok(timeout(PATIENCE, exchange).await??)
}

/// Stands in for the lamps.
async fn simulate(lamps: &TcpListener) {
    let mut levels = BTreeMap::<String, u8>::new();
    loop {
        let Ok((mut link, _)) = lamps.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let mut line = String::new();
        let _ = timeout(PATIENCE, BufReader::new((&mut link).take(300)).read_line(&mut line)).await;
        if let Some((wanted, name)) = line.split_once(' ') {
            let level = levels.entry(name.into()).or_default();
            *level = wanted.parse().unwrap_or(*level);
            let _ = link.write_u8(*level).await;
        }
    }
}
