//! The `ssl` block and the `ws` transport, as options.

use saltstack_sdk::config::{CertReqs, MasterConfig, MinionConfig, TransportSsl};
use saltstack_sdk::{Master, Minion};
use testkit::{MasterDir, Transport, Value, json};

fn load(options: Value) -> Result<MasterConfig, String> {
    MasterConfig::load(MasterDir::new(Transport::Tcp).with(options).path())
        .map_err(|e| e.to_string())
}

/// Why neither role starts.
async fn refusals(transport: Transport, options: Value) -> [String; 2] {
    let dir = MasterDir::new(transport).with(options.clone());
    let minion_dir = dir.minion("web1").with(options);
    let master = Master::builder(MasterConfig::load(dir.path()).unwrap()).start().await;
    let minion = Minion::builder(MinionConfig::load(minion_dir.path()).unwrap()).start().await;
    [master.unwrap_err().to_string(), minion.unwrap_err().to_string()]
}

#[test]
fn the_block_is_read_at_the_top_or_for_one_transport() {
    let block = json!({
        "certfile": "/a.crt",
        "ca_certs": "/b.crt",
        "verify_locations": ["/c.crt", {"cafile": "/d.crt"}],
        "cert_reqs": "CERT_OPTIONAL",
        "ssl_version": "PROTOCOL_TLSv1_2",
    });
    let ssl = load(json!({"ssl": block})).unwrap().ssl.unwrap();
    assert_eq!(ssl.ca_certs, ["/b.crt", "/c.crt", "/d.crt"].map(std::path::PathBuf::from));
    assert_eq!((&ssl.certfile, ssl.cert_reqs), (&Some("/a.crt".into()), Some(CertReqs::Optional)));
    let config = load(json!({"transport_opts": {"ws": {"ssl": block}}})).unwrap();
    assert_eq!((config.ssl, &config.transport_opts[0].ssl), (None, &TransportSsl::Own(ssl)));
    assert!(load(json!({"ssl": {}})).unwrap().ssl.is_some());
    assert!(load(json!({"ssl": false})).unwrap().ssl.is_none());
}

#[test]
fn the_main_transports_own_block_reaches_no_other() {
    let (strict, lax) = (json!({"cert_reqs": "CERT_REQUIRED"}), json!({"cert_reqs": "CERT_NONE"}));
    let top_level = load(json!({"ssl": strict})).unwrap().ssl.unwrap();
    for own in [lax.clone(), json!(false)] {
        let opts = json!({"tcp": {"ssl": own}, "ws": {}});
        let config = load(json!({"ssl": strict, "transport_opts": opts})).unwrap();
        assert_eq!(config.ssl, load(json!({"ssl": own})).unwrap().ssl);
        assert_eq!(config.transport_opts[0].ssl, TransportSsl::Own(top_level.clone()));
    }
    let config = load(json!({"transport_opts": {"tcp": {"ssl": lax}, "ws": {}}})).unwrap();
    assert_eq!(config.transport_opts[0].ssl, TransportSsl::Off);
    let on_zeromq =
        json!({"transport": "zeromq", "transport_opts": {"zeromq": {"ssl": lax}, "tcp": {}}});
    assert!(load(on_zeromq).unwrap_err().contains("has no TLS"));
}

#[test]
fn settings_that_would_be_weaker_than_written_are_errors() {
    for (ssl, fault) in [
        (json!({"ca_cert": "/b.crt"}), "`ssl.ca_cert`: expected one of"),
        (json!({"verify_flags": ["VERIFY_CRL_CHECK_LEAF"]}), "revoked certificates"),
        (json!({"verify_locations": [{"capath": "/certs"}]}), "`ssl.verify_locations`: expected"),
    ] {
        let error = load(json!({"ssl": ssl})).unwrap_err();
        assert!(error.contains(fault), "{error}");
    }
}

#[test]
fn settings_that_are_not_followed_are_named() {
    let log = testkit::Log::capture();
    load(json!({"ssl": {"ssl_version": "PROTOCOL_TLS"}})).unwrap();
    assert_eq!(log.text(), "");
    let flags = ["VERIFY_X509_STRICT"];
    let ssl = json!({"ssl_version": "PROTOCOL_TLSv1_2", "ciphers": "HIGH", "verify_flags": flags});
    load(json!({"ssl": ssl})).unwrap();
    for name in ["`ssl.ssl_version`", "`ssl.ciphers`", "`ssl.verify_flags`"] {
        assert!(log.has(name), "{name}");
    }
}

#[tokio::test]
async fn ssl_on_zeromq_is_an_error_rather_than_a_plain_link() {
    for error in refusals(Transport::ZeroMq, json!({"ssl": true})).await {
        assert!(error.contains("would not use TLS"), "{error}");
    }
}

#[cfg(not(feature = "tls"))]
#[tokio::test]
async fn ssl_without_its_feature_names_the_feature() {
    for error in refusals(Transport::Tcp, json!({"ssl": true})).await {
        assert!(error.contains("feature `tls`"), "{error}");
    }
}

#[cfg(not(feature = "ws"))]
#[tokio::test]
async fn websocket_without_its_feature_names_the_feature() {
    for error in refusals(Transport::WebSocket, json!({})).await {
        assert!(error.contains("feature `ws`"), "{error}");
    }
}
