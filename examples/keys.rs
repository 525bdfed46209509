//! What `salt-key` does, for whichever key store the master's configuration names: its `pki_dir`,
//! or its cluster.

mod common;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use saltstack_sdk::config::MasterConfig;
use saltstack_sdk::keys::{FingerprintForm, KeyRecord};
use saltstack_sdk::master::{Imported, MasterKeys};
use saltstack_sdk::{Failure, MinionId};

/// Manages the keys of a master or a cluster.
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    options: common::Options,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Print each minion key's state, id and fingerprint
    List,
    /// Accept the keys of these minions
    Accept(Minions),
    /// Reject the keys of these minions
    Reject(Minions),
    /// Delete the keys of these minions
    Delete(Minions),
    /// Print the fingerprint of a minion's key, or else of the master's
    Fingerprint { id: Option<MinionId> },
    /// Add the accepted and rejected keys of a folder in Salt's layout
    Import { folder: PathBuf },
    /// Write the master's key pair and all minion keys into a new folder, in Salt's layout
    Export { folder: PathBuf },
}

#[derive(clap::Args)]
struct Minions {
    #[arg(required = true)]
    ids: Vec<MinionId>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Cli { options, action } = Cli::parse();
    options.run(run(&options, action)).await
}

async fn run(options: &common::Options, action: Action) -> Result<(), Failure> {
    let all = MasterKeys::open(&MasterConfig::load(&options.config_dir)?).await?;
    let keys = all.minions();
    match action {
        Action::List => keys.list().iter().for_each(print),
        Action::Accept(Minions { ids }) => {
            for id in ids {
                print(&keys.accept(&id).await?);
            }
        }
        Action::Reject(Minions { ids }) => {
            for id in ids {
                print(&keys.reject(&id).await?);
            }
        }
        Action::Delete(Minions { ids }) => {
            for id in ids {
                if keys.delete(&id).await?.is_empty() {
                    return Err(format!("minion {id} has no key").into());
                }
                println!("deleted  {id}");
            }
        }
        Action::Fingerprint { id: Some(id) } => {
            let key = keys.get(&id).and_then(|record| record.key().cloned());
            let key = key.ok_or(format!("minion {id} has no usable key"))?;
            println!("{}", key.fingerprint(FingerprintForm::Body));
        }
        Action::Fingerprint { id: None } => {
            let key = all.public_key().ok_or("the master has yet to make its key")?;
            println!("{}", key.fingerprint(FingerprintForm::Body));
        }
        Action::Import { folder } => {
            let Imported { added, conflicts, .. } = all.import(folder).await?;
            println!("imported {added} keys");
            if !conflicts.is_empty() {
                return Err(
                    format!("kept other decisions on {conflicts:?}: delete them first").into()
                );
            }
        }
        Action::Export { folder } => all.export(folder).await?,
    }
    Ok(())
}

fn print(record: &KeyRecord) {
    let fingerprint = record.key().map(|key| key.fingerprint(FingerprintForm::Body).to_string());
    println!(
        "{:8} {} {}",
        record.state(),
        record.id(),
        fingerprint.as_deref().unwrap_or("damaged")
    );
}
