//! Against running stock daemons, with every optional signature on. TCP needs the least framing.

use std::sync::Arc;
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use salt_crypto::hello::Hello;
use salt_crypto::request::{Checks, Opened, SignatureState};
use salt_crypto::sign_in::{Attempt, Trust};
use salt_crypto::*;
use salt_proto::msgpack::{self, Style};
use salt_proto::{Map, Value};
use testkit::{MasterDir, MinionDir, StockMaster, StockMinion, Transport, Version, json, within};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use crate::fixture::*;

async fn send(link: &mut TcpStream, head: Value, body: Value) {
    let (frame, mut packed) = (Map::new().with("head", head).with("body", body), Vec::new());
    msgpack::pack_map_into(&mut packed, &frame, Style::Bin).unwrap();
    link.write_all(&packed).await.unwrap();
}

/// The head and the packed body of the next frame. Frames may follow each other closely.
async fn receive(link: &mut TcpStream) -> Option<(Value, Bytes)> {
    let mut packed = Vec::new();
    while msgpack::unpack(&packed) == Err(msgpack::Error::Truncated) {
        packed.push(link.read_u8().await.ok()?);
    }
    let mut frame = unpack_map(&packed);
    Some((frame.remove("head")?, pack(frame.remove("body")?)))
}

async fn exchange(link: &mut TcpStream, packed: &[u8]) -> Bytes {
    let head = Map::new().with("mid", Nonce::generate());
    send(link, head.into(), msgpack::unpack(packed).unwrap()).await;
    within("a reply", receive(link)).await.unwrap().1
}

async fn a_stock_master_serves_us(version: Version) {
    let (minion, signing) = match version {
        Version::V3007_1 => (web1(), SHA1),
        _ => {
            let signing = SigningAlgorithm::Pkcs1v15Sha224;
            (web1().algorithms(EncryptionAlgorithm::OaepSha224, signing), signing)
        }
    };
    let dir = MasterDir::new(Transport::Tcp).with(json!({
        "master_sign_pubkey": true,
        "require_minion_sign_messages": true,
        "drop_messages_signature_fail": true,
        "signing_algorithm": signing.as_str(),
    }));
    for (name, key) in [("master", stranger()), ("master_sign", key("master_sign"))] {
        dir.write(format!("pki/{name}.pem"), key.to_pem());
        dir.write(format!("pki/{name}.pub"), key.public_key().to_pem());
    }
    dir.write("pillar/top.sls", "base: {'*': [role]}");
    dir.write("pillar/role.sls", "role: web");
    let master = StockMaster::start(version, dir).await;
    let link = &mut TcpStream::connect(("127.0.0.1", master.dir().ret_port())).await.unwrap();

    let trust = Trust::new().pinned(stranger().public_key().clone()).minimum_auth_version(2);
    let trust = trust.signing_key(public("master_sign")).always_verify_signature(true);
    let (packed, attempt) = Attempt::start(&minion.sign_messages(true), &trust).unwrap();
    let accepted = accepted(attempt.finish(&exchange(link, &packed).await));
    assert_eq!(accepted.protocol(), if version == Version::V3007_1 { 2 } else { 3 });

    let mut call = async |cmd, load: Map| {
        let load = load.with("cmd", cmd);
        // Salt 3008 can fail to reach its own workers just after it starts.
        testkit::eventually_some("a worker's answer", async || {
            let (packed, pending) =
                request::seal(&accepted, load.clone(), SystemTime::now()).unwrap();
            let reply = exchange(link, &packed).await;
            let is_routed = !String::from_utf8_lossy(&reply).contains("Internal routing error");
            is_routed.then_some((pending, reply))
        })
        .await
    };
    let load = Map::new().with("ver", "2").with("grains", Map::new()).with("saltenv", ());
    let (pending, reply) = call("_pillar", load).await;
    assert_eq!(pillar::open(&pending, &reply), Ok(Map::new().with("role", "web")));

    let (pending, reply) = call("_file_envs", Map::new()).await;
    assert_eq!(pending.open(&reply), Ok(vec!["base"].into()));
    let (pending, reply) = call("_mine", Map::new().with("data", Map::new().with("a", 1))).await;
    assert_eq!(pending.open(&reply), Ok(true.into()));

    // A refused signature is answered with `false`.
    let returned = vec![Value::Bytes(vec![0xff]), Value::Bytes(vec![b'x'; 40]), 1.5.into()];
    let load = Map::new().with("jid", "req").with("fun", "test.echo").with("return", returned);
    let (pending, reply) = call("_return", load).await;
    assert_eq!(pending.open(&reply), Ok(Value::Nil));
}

/// Answers one request link, and passes on what was asked.
async fn serve(mut link: TcpStream, master: Arc<Master>, port: u16, seen: mpsc::Sender<Opened>) {
    while let Some((head, packed)) = receive(&mut link).await {
        if sign_in::is_sign_in(&envelope(&packed)) {
            let reply = master.accept(&parse(&packed), port);
            send(&mut link, head, msgpack::unpack(&reply).unwrap()).await;
            continue;
        }
        let opened = master.open(&packed, Checks::new().verify_signature(true)).unwrap();
        let pillar = Map::new().with("role", "web");
        let reply = match opened.cmd.as_str() {
            "_pillar" => pillar::seal(&opened.sealer, pillar, &master.identity, &master.cache),
            _ => opened.sealer.seal(&Value::Nil),
        };
        send(&mut link, head, msgpack::unpack(&reply.unwrap()).unwrap()).await;
        seen.send(opened).await.unwrap();
    }
}

async fn we_serve_a_stock_minion(version: Version) {
    let signing = SigningAlgorithm::Pkcs1v15Sha224;
    // Over the final newline too, as older releases made it.
    let pem = public("master").to_pem() + "\n";
    let signature = BASE64.encode(key("master_sign").sign(signing, pem.as_bytes()).unwrap());
    let signing_key = public("master_sign");
    let identity = MasterIdentity::with_signature(key("master"), &signature, Some(&signing_key));
    let master = Arc::new(Master::with(identity.unwrap()));

    let requests = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let publishes = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let [ret_port, publish_port] = [&requests, &publishes].map(|l| l.local_addr().unwrap().port());
    let (shared, (sender, mut seen)) = (master.clone(), mpsc::channel(64));
    tokio::spawn(async move {
        while let Ok((link, _)) = requests.accept().await {
            tokio::spawn(serve(link, shared.clone(), publish_port, sender.clone()));
        }
    });

    let dir = MinionDir::new("web1", Transport::Tcp, ret_port).with(json!({
        "encryption_algorithm": "OAEP-SHA224",
        "signing_algorithm": signing.as_str(),
        "verify_master_pubkey_sign": true,
        "always_verify_signature": true,
        "master_finger": public("master").fingerprint(FingerprintForm::Body).to_string(),
        "minion_sign_messages": true,
        "sign_pub_messages": true,
    }));
    dir.write("pki/minion.pem", key("minion").to_pem());
    dir.write("pki/minion.pub", public("minion").to_pem());
    dir.write("pki/minion_master.pub", public("master").to_pem());
    dir.write("pki/master_sign.pub", signing_key.to_pem());
    let _minion = StockMinion::start(version, dir).await;

    let (mut link, _) = within("a subscriber", publishes.accept()).await.unwrap();
    let (_, hello) = within("a hello", receive(&mut link)).await.unwrap();
    let hello = Hello::open(&envelope(&hello), &master.publish_key).unwrap();
    assert_eq!(hello.verify(&public("minion"), &master.cache).unwrap().as_str(), "web1");

    let job = Map::new().with("fun", "config.get").with("arg", vec!["role"]).with("ret", "");
    let job = job.with("tgt", "*").with("tgt_type", "glob").with("jid", "20260101000000000000");
    let signer = Some((&master.identity, signing));
    let packed = publish::seal(job, &master.publish_key, Some(1), signer).unwrap();
    send(&mut link, Map::new().into(), packed.as_ref().into()).await;
    let returned = loop {
        let opened = within("a return", seen.recv()).await.unwrap();
        if opened.cmd == "_return" {
            break opened;
        }
    };
    assert_eq!(returned.load.into_map().get("return"), Some(&"web".into()));
    assert_eq!(returned.signature, SignatureState::Valid);
}

testkit::versions!(a_stock_master_serves_us, we_serve_a_stock_minion);
testkit::stock_test!(a_protocol_2_master_serves_us, a_stock_master_serves_us(Version::V3007_1));
