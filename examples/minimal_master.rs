//! A master that pings each minion when it starts, and prints the return.
//!
//! To copy it into a new project, depend on `saltstack-sdk`, `tempfile`, `tracing-subscriber`, and
//! `tokio` with the feature `full`.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use saltstack_sdk::config::{MasterConfig, MinionConfig};
use saltstack_sdk::master::{MasterEvent, Outcome};
use saltstack_sdk::{Failure, Job, Master, Minion, MinionId, Target};

const USAGE: &str = "A master that pings each minion when it starts, and prints the return.

Usage: minimal_master [-c DIR]

  -c, --config-dir DIR  Read Salt's DIR/master. Without it: a scratch folder, loopback only,
                        every key accepted, and one minion inside this process.";

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .with_target(false)
        .init();
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let result = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => serve(None).await,
        ["-c" | "--config-dir", dir] => serve(Some(dir)).await,
        ["-h" | "--help"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => Err(format!("unexpected arguments\n\n{USAGE}").into()),
    };
    result
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn serve(config_dir: Option<&str>) -> Result<(), Failure> {
    let mut stop = std::pin::pin!(stop_signal()?);
    let scratch = config_dir.is_none().then(tempfile::tempdir).transpose()?;
    let mut config = config_dir.map_or_else(|| Ok(MasterConfig::new()), MasterConfig::load)?;
    if let Some(scratch) = &scratch {
        config.interface = [127, 0, 0, 1].into();
        (config.ret_port, config.publish_port, config.auto_accept) = (0, 0, true);
        config.pki_dir = Some(scratch.path().join("pki"));
    }
    let builder = Master::builder(config);
    let mut events = builder.events();
    let master = builder.start().await?;

    let _minion = match &scratch {
        Some(scratch) => {
            let config = MinionConfig::new("demo".parse()?, master.local_addr().into());
            let minion = Minion::builder(config).start().await?;
            while !matches!(events.next().await, Some(MasterEvent::MinionStarted(_)) | None) {}
            ping(master.clone(), minion.id().clone()).await;
            invite(&scratch.path().join("minion"), master.local_addr().port())?;
            Some(minion)
        }
        None => None,
    };
    loop {
        tokio::select! {
            Some(event) = events.next() => if let MasterEvent::MinionStarted(id) = event {
                tokio::spawn(ping(master.clone(), id));
            },
            () = &mut stop => break,
        }
    }
    master.shutdown(Duration::from_secs(5)).await;
    Ok(())
}

async fn ping(master: Master, id: MinionId) {
    match master.publish(Job::new(Target::list([&id]), "test.ping")).await {
        Ok(mut outcomes) => match outcomes.next().await {
            Some(Outcome::Returned(returned)) => println!("{id}: {}", returned.result.value),
            Some(Outcome::NoAnswer { reason, .. }) => println!("{id}: no answer: {reason}"),
            None => {}
        },
        Err(error) => eprintln!("cannot ping {id}: {error}"),
    }
}

/// Writes a configuration that keeps a stock minion inside `dir`, and says how to use it.
fn invite(dir: &Path, port: u16) -> std::io::Result<()> {
    let settings = format!("master: 127.0.0.1\nmaster_port: {port}\nid: web1\n");
    std::fs::create_dir(dir)?;
    std::fs::write(dir.join("minion"), format!("{settings}root_dir: {dir:?}\n"))?;
    println!("\nTo add a stock minion, give it these settings:\n\n{settings}");
    println!("or run `salt-minion -c {}`. Ctrl-C stops this master.", dir.display());
    Ok(())
}

/// Listens for Ctrl-C and SIGTERM from now on.
#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        _ = tokio::select! { got = interrupt.recv() => got, got = terminate.recv() => got }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { _ = tokio::signal::ctrl_c().await })
}
