//! TLS and WebSocket with stock Salt, in both directions. Salt 3007.16 cannot use TLS on Python 3.11.

use std::path::PathBuf;
use std::process::Command;

use saltstack_sdk::config::{MasterConfig, MinionConfig};
use saltstack_sdk::master::Outcome;
use saltstack_sdk::operator::Operator;
use saltstack_sdk::services::SaltTools;
use saltstack_sdk::{Job, Minion, Target};
use testkit::Transport::Tcp;
use testkit::Version::{V3006, V3007, V3008};
use testkit::{MasterDir, Process, StockMaster, StockMinion, Transport, Value, Version, json};

use crate::master::{builder, ping, run, wait_for_minion};

/// An authority, and what it has signed, made as an administrator would.
struct Certificates(tempfile::TempDir);

impl Certificates {
    async fn new() -> Self {
        let this = Self(testkit::scratch());
        this.openssl("req -x509 -newkey rsa:2048 -nodes -subj /CN=ca -keyout ca.key -out ca.crt")
            .await;
        for (name, key) in
            [("master", "rsa:2048"), ("minion", "ec -pkeyopt ec_paramgen_curve:P-256")]
        {
            this.openssl(&format!(
                "req -x509 -CA ca.crt -CAkey ca.key -newkey {key} -nodes -subj /CN={name} \
                 -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1 \
                 -keyout {name}.key -out {name}.crt"
            ))
            .await;
        }
        this
    }

    async fn openssl(&self, arguments: &str) {
        let mut command = Command::new("openssl");
        command.current_dir(self.0.path()).args(arguments.split_whitespace());
        Process::spawn(&mut command).output().await.success();
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    fn block(&self, name: &str) -> Value {
        json!({"ssl": {
            "certfile": self.path(&format!("{name}.crt")),
            "keyfile": self.path(&format!("{name}.key")),
            "ca_certs": self.path("ca.crt"),
            "cert_reqs": "CERT_REQUIRED",
        }})
    }
}

async fn options(has_tls: bool) -> (Option<Certificates>, [Value; 2]) {
    if !has_tls {
        return (None, [json!({}), json!({})]);
    }
    let certificates = Certificates::new().await;
    let blocks = ["master", "minion"].map(|name| certificates.block(name));
    (Some(certificates), blocks)
}

async fn stock_minion(version: Version, transport: Transport, has_tls: bool) {
    let (_files, [for_master, for_minion]) = options(has_tls).await;
    let dir = MasterDir::new(transport).with(for_master);
    let master = builder(&dir).start().await.unwrap();
    let _minion = StockMinion::start(version, dir.minion("web1").with(for_minion)).await;
    wait_for_minion(&master, "web1").await;
    let text = "ž".repeat(100_000);
    let echo = Job::new(Target::glob("web1"), "test.echo").arg(text.as_str());
    assert!(run(&master, echo).await == text);
}

async fn stock_master(version: Version, transport: Transport, has_tls: bool) {
    let (_files, [for_master, for_minion]) = options(has_tls).await;
    let master = StockMaster::start(version, MasterDir::new(transport).with(for_master)).await;
    let config = MinionConfig::load(master.dir().minion("web1").with(for_minion).path()).unwrap();
    let long = async |_, ()| Ok("x".repeat(200_000));
    let minion = Minion::builder(config).function("test.long", long).start().await.unwrap();
    testkit::within("our minion", minion.connected()).await.unwrap();
    master.wait_for_minion("web1").await;
    assert!(master.salt(&["web1", "test.long"]).await == json!({"web1": "x".repeat(200_000)}));
    let operator = Operator::connect(MasterConfig::load(master.dir().path()).unwrap()).await;
    assert_returns(&operator.unwrap()).await;
    let complaints = master.process().lines_with("Exception parsing response");
    assert!(complaints.is_empty(), "heartbeats are not ignored: {complaints:?}");
}

async fn assert_returns(operator: &Operator) {
    let mut outcomes = operator.publish(ping("web1").timeout(testkit::DEADLINE)).await.unwrap();
    assert!(matches!(outcomes.next().await, Some(Outcome::Returned(_))));
}

#[tokio::test]
#[ignore = "needs openssl: run scripts/test"]
async fn an_operator_believes_its_masters_certificate_under_any_name_and_no_strangers() {
    let files = Certificates::new().await;
    for name in ["named", "stranger"] {
        files
            .openssl(&format!(
                "req -x509 -newkey rsa:2048 -nodes -subj /CN=salt -keyout {name}.key \
                 -addext subjectAltName=DNS:salt.example.org -out {name}.crt"
            ))
            .await;
    }
    let block = |name: &str| {
        let [certfile, keyfile] = ["crt", "key"].map(|kind| files.path(&format!("{name}.{kind}")));
        json!({"ssl": {"certfile": certfile, "keyfile": keyfile}})
    };
    let dir = MasterDir::new(Tcp).with(block("named"));
    let config = || MasterConfig::load(dir.path()).unwrap();
    let tools = SaltTools::from_config(&config()).unwrap();
    let _master = builder(&dir).service(tools).start().await.unwrap();
    let minion = dir.minion("web1").with(json!({"ssl": {"cert_reqs": "CERT_NONE"}}));
    let minion = Minion::builder(MinionConfig::load(minion.path()).unwrap()).start().await.unwrap();
    testkit::within("our minion", minion.connected()).await.unwrap();
    assert_returns(&Operator::connect(config()).await.unwrap()).await;

    dir.set(block("stranger"));
    let error = Operator::connect(config()).await.unwrap().publish(ping("web1")).await.unwrap_err();
    assert!(format!("{error:?}").contains("invalid peer certificate"), "{error:?}");
}

mod tcp {
    use super::*;

    testkit::stock_test!(v3006_minion, stock_minion(V3006, Tcp, true));
    testkit::stock_test!(v3008_minion, stock_minion(V3008, Tcp, true));
    testkit::stock_test!(v3006_master, stock_master(V3006, Tcp, true));
    testkit::stock_test!(v3008_master, stock_master(V3008, Tcp, true));
}

mod websocket {
    use testkit::Transport::WebSocket;

    use super::*;

    testkit::stock_test!(v3007_minion, stock_minion(V3007, WebSocket, false));
    testkit::stock_test!(v3008_minion, stock_minion(V3008, WebSocket, false));
    testkit::stock_test!(v3007_master, stock_master(V3007, WebSocket, false));
    testkit::stock_test!(v3008_master, stock_master(V3008, WebSocket, false));
    testkit::stock_test!(v3008_minion_with_tls, stock_minion(V3008, WebSocket, true));
    testkit::stock_test!(v3008_master_with_tls, stock_master(V3008, WebSocket, true));
}

#[tokio::test]
#[ignore = "needs openssl: run scripts/test"]
async fn certificate_files_work_as_people_save_them_or_the_fault_is_named() {
    let files = Certificates::new().await;
    files.openssl("rsa -in master.key -traditional -out pkcs1.key").await;
    files.openssl("pkey -in master.key -aes128 -passout pass:secret -out locked.key").await;
    files.openssl("x509 -in master.crt -text -out described.crt").await;
    files.openssl("x509 -in master.crt -outform DER -out der.crt").await;
    let both =
        ["master.key", "master.crt"].map(|f| std::fs::read_to_string(files.path(f)).unwrap());
    let windows = format!("\u{feff}{}", both.concat().replace('\n', "\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(files.path("utf16.pem"), utf16).unwrap();

    for (certfile, keyfile, fault) in [
        ("described.crt", Some("pkcs1.key"), None),
        ("utf16.pem", None, None),
        ("der.crt", Some("master.key"), Some("der.crt: option `ssl.certfile`: expected PEM")),
        (
            "master.crt",
            Some("locked.key"),
            Some("locked.key: option `ssl.keyfile`: the private key has a passphrase"),
        ),
        (
            "master.crt",
            Some("minion.key"),
            Some("minion.key: option `ssl.keyfile`: the private key does not belong"),
        ),
        ("master.crt", None, Some("no whole private key")),
        ("absent.crt", None, Some("absent.crt: option `ssl.certfile`")),
    ] {
        let block =
            json!({"certfile": files.path(certfile), "keyfile": keyfile.map(|f| files.path(f))});
        let started = builder(&MasterDir::new(Tcp).with(json!({"ssl": block}))).start().await;
        match (started, fault) {
            (Ok(_), None) => {}
            (Err(error), Some(fault)) if error.to_string().contains(fault) => {}
            (outcome, _) => panic!("{certfile}, {keyfile:?}: {outcome:?}"),
        }
    }
}
