//! What this machine needs at least for a master's work, in microseconds of CPU time, as JSON.
//! `scripts/compare` puts it beside what masters take.

#![allow(missing_docs, clippy::indexing_slicing, clippy::unwrap_used)]

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use cpu_time::ProcessTime;
use salt_crypto::{EncryptionAlgorithm, PrivateKey, SigningAlgorithm, SymmetricKey};
use salt_proto::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};

const CLIENTS: u32 = 32;
/// About the size of a sealed event.
const MESSAGE: usize = 600;

fn main() {
    let has = |flag: &str| std::env::args().any(|argument| argument == flag);
    if has("--serve-echo") {
        return serve_echo();
    }
    // Under `cargo test`, only see that it runs.
    let rounds = if has("--bench") { 2000 } else { 1 };

    let (key, secret) = (PrivateKey::generate(2048).unwrap(), SymmetricKey::generate());
    let sign_in = cost(rounds, || {
        let wrapping = EncryptionAlgorithm::default();
        let wrapped = key.public_key().encrypt(wrapping, secret.export().as_bytes()).unwrap();
        key.decrypt_key(wrapping, &wrapped).unwrap();
        key.sign(SigningAlgorithm::default(), &wrapped).unwrap();
    });
    let chunk = Value::Bytes(vec![0xff; 1 << 20]);
    let file = cost(rounds, || drop(secret.seal(&chunk, None).unwrap()));
    println!(
        "{}",
        serde_json::json!({"sign-in": sign_in, "file": file, "event": least(|| echo(rounds * 5))})
    );
}

fn cost(rounds: u32, work: impl Fn()) -> f64 {
    least(|| {
        let began = ProcessTime::now();
        (0..rounds).for_each(|_| work());
        began.elapsed().as_secs_f64() * 1e6 / f64::from(rounds)
    })
}

/// As `scripts/compare` does for masters.
fn least(measure: impl Fn() -> f64) -> f64 {
    (0..3).map(|_| measure()).fold(f64::INFINITY, f64::min)
}

/// The server is another process, so that its time can be told from the clients'.
fn echo(rounds: u32) -> f64 {
    let mut server = Command::new(std::env::current_exe().unwrap());
    let mut server =
        server.arg("--serve-echo").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let address = lines.next().unwrap().unwrap();
    let client = async |_| {
        let (mut stream, mut message) = (TcpStream::connect(&address).await.unwrap(), [0; MESSAGE]);
        for _ in 0..rounds {
            stream.write_all(&message).await.unwrap();
            stream.read_exact(&mut message).await.unwrap();
        }
    };
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(futures_util::future::join_all((0..CLIENTS).map(client)));
    server.wait().unwrap();
    lines.next().unwrap().unwrap().parse::<f64>().unwrap() / f64::from(rounds * CLIENTS)
}

/// Prints its address, echoes until its input ends, and prints the time that it took.
fn serve_echo() {
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    println!("{}", listener.local_addr().unwrap());
    let began = ProcessTime::now();
    runtime.spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut buffer = [0; 4096];
                while let Ok(length @ 1..) = stream.read(&mut buffer).await {
                    stream.write_all(&buffer[..length]).await.unwrap();
                }
            });
        }
    });
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
    println!("{}", began.elapsed().as_micros());
}
