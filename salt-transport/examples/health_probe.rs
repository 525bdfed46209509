//! Checks a master as a minion would, and prints how long each step took. It uses `salt-proto`,
//! `salt-crypto` and `salt-transport`, and nothing of `saltstack-sdk`.
//!
//! ```sh
//! cargo run -p salt-transport --example health_probe -- --key probe.pem 127.0.0.1
//! ```
//!
//! The first run makes the key, which the master must then accept. The probe answers no jobs.

use std::error::Error;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use clap::Parser;
use salt_crypto::sign_in::{Accepted, Attempt, Outcome, Trust};
use salt_crypto::{Credentials, Fingerprint, FingerprintForm, PrivateKey, pillar, request};
use salt_proto::commands::PillarRequest;
use salt_proto::{Command, Map, MinionId, Transport};
use salt_transport::{Endpoint, LinkOptions, RequestClient};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Signs in to a Salt master, fetches a pillar, and connects to the publish port.
#[derive(Parser)]
struct Flags {
    /// The master's name or address
    host: String,
    /// The file with the probe's private key, which is made if it does not exist
    #[arg(long)]
    key: PathBuf,
    /// The master's request port
    #[arg(long, default_value_t = 4506)]
    port: u16,
    /// The master's transport: zeromq, tcp, or with the Cargo feature `ws` also ws
    #[arg(long, default_value = "zeromq")]
    transport: Transport,
    /// The id to sign in with. A real minion's would lose its grains in the master's cache
    #[arg(long, default_value = "health-probe")]
    id: MinionId,
    /// The fingerprint of the master's key. Without it, any master is believed
    #[arg(long)]
    master_finger: Option<Fingerprint>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match probe(Flags::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn probe(flags: Flags) -> Result<()> {
    let key = own_key(&flags.key).map_err(|error| format!("{}: {error}", flags.key.display()))?;
    let credentials = Credentials::new(flags.id, key)?;
    let trust = match flags.master_finger {
        Some(finger) => Trust::new().master_finger(finger),
        None => Trust::new(),
    };
    let endpoint = |port| Endpoint::new(flags.transport, &flags.host, port);
    let client = RequestClient::new(endpoint(flags.port), LinkOptions::default());

    let accepted = timed("sign-in", sign_in(&client, &credentials, &trust)).await?;
    timed("pillar", fetch_pillar(&client, &accepted)).await?;
    let publishes = endpoint(accepted.publish_port());
    timed("publish port", async { Ok(publishes.probe(&LinkOptions::default()).await?) }).await?;
    println!("master's key: {}", accepted.master_key().fingerprint(FingerprintForm::Body));
    Ok(())
}

async fn timed<T>(name: &str, step: impl Future<Output = Result<T>>) -> Result<T> {
    let began = Instant::now();
    let result = step.await.map_err(|error| format!("{name} failed: {error}"))?;
    println!("{name}: {:.1?}", began.elapsed());
    Ok(result)
}

async fn sign_in(
    client: &RequestClient,
    credentials: &Credentials,
    trust: &Trust,
) -> Result<Accepted> {
    let (request, attempt) = Attempt::start(credentials, trust)?;
    match attempt.finish(&client.request(request, TIMEOUT).await?)? {
        Outcome::Accepted(accepted) => Ok(accepted),
        Outcome::Refused { refusal, .. } => {
            Err(format!("the master's answer to {} is \"{refusal}\"", credentials.id()).into())
        }
    }
}

async fn fetch_pillar(client: &RequestClient, accepted: &Accepted) -> Result<()> {
    let mut command = PillarRequest::default();
    command.grains = Map::new().with("id", accepted.credentials().id().as_str());
    let mut load = command.encode()?;
    load.fields_mut().insert("cmd", PillarRequest::NAME);
    load.fields_mut().insert("ver", "2");

    let (request, pending) = request::seal(accepted, load, SystemTime::now())?;
    let pillar = pillar::open(&pending, &client.request(request, TIMEOUT).await?)?;
    match pillar.get(PillarRequest::ERRORS) {
        Some(errors) => Err(errors.to_string().into()),
        None => Ok(()),
    }
}

fn own_key(path: &Path) -> Result<PrivateKey> {
    if path.try_exists()? {
        return Ok(PrivateKey::from_pem(&std::fs::read_to_string(path)?)?);
    }
    let key = PrivateKey::generate(2048)?;
    let mut file = std::fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut file, 0o600);
    file.write(true).create_new(true).open(path)?.write_all(key.to_pem().as_bytes())?;
    Ok(key)
}
