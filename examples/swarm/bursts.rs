//! Rounds of requests that standard input sets off, so that a program can measure exactly one.

use std::time::Instant;

use futures_util::{StreamExt, stream};
use saltstack_sdk::Failure;
use saltstack_sdk::commands::PackedReturn;
use tokio::sync::mpsc;

use crate::Cli;
use crate::highstate::highstate;
use crate::loads::{Client, Load};
use crate::phase::Phase;

/// For each line, every minion makes its requests, and the round is reported.
pub(crate) async fn run(cli: &Cli, clients: &[Client]) -> Result<(), Failure> {
    // Tokio's own `stdin` would keep the program from ending until another line came.
    let (sender, mut lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        std::io::stdin().lines().try_for_each(|line| sender.blocking_send(line))
    });
    let (requests, at_once) =
        (cli.burst.unwrap_or(1), cli.in_burst.map_or(usize::MAX, usize::from));
    while let Some(line) = lines.recv().await {
        // Packed once, so that the master and not the swarm sets the pace.
        let result = match cli.load {
            Load::Highstate => Some(PackedReturn::from(highstate(line?.trim().parse()?))),
            _ => None,
        };
        let phase = Phase::default();
        let start = |client: &Client| {
            tokio::spawn(send(client.clone(), result.clone(), requests, phase.clone()))
        };
        stream::iter(clients).map(start).buffer_unordered(at_once).count().await;
        phase.report(&cli.load.name(), cli.json);
    }
    Ok(())
}

async fn send(client: Client, result: Option<PackedReturn>, requests: usize, phase: Phase) {
    for _ in 0..requests {
        let began = Instant::now();
        let outcome = match &result {
            Some(result) => {
                client.session.call(result.clone()).await.map(drop).map_err(Failure::from)
            }
            None => client.request().await,
        };
        match outcome {
            Ok(()) => phase.succeeded(Some(began)),
            Err(error) => phase.failed(error),
        }
    }
}
