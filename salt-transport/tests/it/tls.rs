use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};
use salt_proto::Transport;
use salt_transport::memory::Network;
use salt_transport::{
    Capacity, ClientCertificates, ClientTls, ServerTls, TlsError, TlsIdentity, TlsRoots,
};

use crate::support::*;

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// It names the host `master`, so that it can stand for a self-signed certificate too.
    fn new(change: impl FnOnce(&mut CertificateParams)) -> Self {
        let mut params = CertificateParams::new(["master".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "authority");
        change(&mut params);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn roots(&self) -> TlsRoots {
        let mut roots = TlsRoots::empty();
        roots.add_pem(&self.0.pem()).unwrap();
        roots
    }

    fn own(&self) -> TlsIdentity {
        TlsIdentity::from_pem(&self.0.pem(), &self.0.key().serialize_pem()).unwrap()
    }

    fn issue_pem(&self, name: &str) -> (String, String) {
        let (key, params) =
            (KeyPair::generate().unwrap(), CertificateParams::new([name.to_owned()]));
        (params.unwrap().signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    fn issue(&self, name: &str) -> TlsIdentity {
        let (certificate, key) = self.issue_pem(name);
        TlsIdentity::from_pem(&certificate, &key).unwrap()
    }
}

async fn attempt(server: Option<ServerTls>, client_tls: Option<ClientTls>) -> Result<(), String> {
    let (mut listener, mut endpoint) = listen_in(&Network::new(), Transport::Tcp);
    if let Some(tls) = server {
        listener = listener.with_tls(tls);
    }
    if let Some(tls) = client_tls {
        endpoint = endpoint.with_tls(tls);
    }
    let _server = plain_echo(listener);
    client(&endpoint).request(packed("x"), LONG).await.map(drop).map_err(|error| error.to_string())
}

#[tokio::test]
async fn requests_and_publishes_cross_tls_and_show_nothing_in_the_clear() {
    let authority = Authority::new(|_| {});
    let clients = ClientCertificates::Required(authority.roots());
    let server = ServerTls::new(authority.issue("127.0.0.1"), clients).unwrap();
    let tls = ClientTls::new(authority.roots(), Some(authority.issue("web1"))).unwrap();
    for &transport in &TRANSPORTS[1..] {
        let (listener, _) = listen(transport);
        let relay = testkit::Relay::start(listener.local_addr().port()).await;
        let _server = plain_echo(listener.with_tls(server.clone()));
        let client = client(&loopback(transport, relay.port()).with_tls(tls.clone()));
        assert_echoes(&client).await;
        assert!(
            !relay.recorded(testkit::Direction::Down).windows(5).any(|bytes| bytes == b"hello")
        );
        assert!(
            client.request(blob(1, 3 << 20), testkit::DEADLINE).await.unwrap() == blob(1, 3 << 20)
        );

        let (listener, endpoint) = listen(transport);
        let publisher = publisher(listener.with_tls(server.clone()), Capacity::default());
        let mut subscriber = subscribe(&endpoint.with_tls(tls.clone()), "web1").await;
        publish(&publisher, blob(2, 3 << 20)).await;
        assert!(received(&mut subscriber).await == blob(2, 3 << 20));
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_must_show_a_trusted_certificate_for_its_name() {
    let (ours, other) = (Authority::new(|_| {}), Authority::new(|_| {}));
    let server = |identity| ServerTls::new(identity, ClientCertificates::Ignored).ok();
    let strict = || ClientTls::new(ours.roots(), None).ok();
    attempt(server(ours.issue("master")), strict()).await.unwrap();
    let error = attempt(server(ours.issue("elsewhere")), strict()).await.unwrap_err();
    assert!(error.contains("not valid for name \"master\""), "{error}");
    attempt(server(other.issue("master")), strict()).await.unwrap_err();
    attempt(server(other.issue("elsewhere")), ClientTls::danger_unverified(None).ok())
        .await
        .unwrap();
    attempt(None, strict()).await.unwrap_err();
    attempt(server(ours.issue("master")), None).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn client_certificates_are_required_optional_or_ignored() {
    let (ours, other) = (Authority::new(|_| {}), Authority::new(|_| {}));
    for (clients, expected) in [
        (ClientCertificates::Required(ours.roots()), [true, false, false]),
        (ClientCertificates::Optional(ours.roots()), [true, false, true]),
        (ClientCertificates::Ignored, [true, true, true]),
    ] {
        let server = ServerTls::new(ours.issue("master"), clients).ok();
        let identities = [Some(ours.issue("web1")), Some(other.issue("web1")), None];
        for (identity, expected) in identities.into_iter().zip(expected) {
            let outcome =
                attempt(server.clone(), ClientTls::new(ours.roots(), identity).ok()).await;
            assert_eq!(outcome.is_ok(), expected, "{outcome:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_self_signed_certificate_works_only_while_trusted_valid_and_rightly_named() {
    let good = Authority::new(|_| {});
    let expired = Authority::new(|params| params.not_after = date_time_ymd(2001, 1, 1));
    let nameless = Authority::new(|params| params.subject_alt_names.clear());
    for (shown, trusted, as_server, as_client) in [
        (&good, &good, true, true),
        (&good, &nameless, false, false),
        (&expired, &expired, false, false),
        (&nameless, &nameless, false, true),
    ] {
        let server = ServerTls::new(shown.own(), ClientCertificates::Ignored).ok();
        assert_eq!(
            attempt(server, ClientTls::new(trusted.roots(), None).ok()).await.is_ok(),
            as_server
        );
        let server = ServerTls::new(good.own(), ClientCertificates::Required(trusted.roots())).ok();
        let client = ClientTls::new(good.roots(), Some(shown.own())).ok();
        assert_eq!(attempt(server, client).await.is_ok(), as_client);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_never_starts_tls_is_closed_after_the_handshake_timeout() {
    let server = ServerTls::new(Authority::new(|_| {}).own(), ClientCertificates::Ignored).unwrap();
    let (listener, endpoint) = listen_in(&Network::new(), Transport::Tcp);
    let _server = plain_echo(listener.with_tls(server));
    let mute = options(|options| options.heartbeat_interval = LONG);
    let (topics, backoff) = (salt_transport::Topics::all(), salt_transport::Backoff::default());
    let mut peer = salt_transport::Subscriber::start(endpoint, mute, topics, backoff);
    let (_connected, since) = (peer.next().await, tokio::time::Instant::now());
    disconnected(&mut peer).await;
    assert_eq!(since.elapsed().as_secs(), 30);
}

#[test]
fn pem_is_read_as_people_paste_it_and_faults_are_named() {
    let authority = Authority::new(|_| {});
    let (certificate, key) = authority.issue_pem("master");
    let joined = format!("Bag Attributes\n{}{}", key.trim_end(), certificate.trim_end());
    for text in [joined.clone(), joined.replace('\n', " \r\n\t  ")] {
        TlsIdentity::from_pem(&text, &text).unwrap();
    }
    let fault = |certificate, key| TlsIdentity::from_pem(certificate, key).unwrap_err();
    let (_, other_key) = authority.issue_pem("master");
    let locked = key.replace("PRIVATE", "ENCRYPTED PRIVATE");
    assert!(
        matches!(fault(&certificate, &other_key), TlsError::Key(m) if m.contains("does not belong"))
    );
    assert!(matches!(fault(&certificate, &locked), TlsError::Key(m) if m.contains("passphrase")));
    assert!(matches!(fault(&key, &key), TlsError::Certificate(m) if m.contains("no certificate")));
    let (cut, _) = certificate.split_at(200);
    assert!(matches!(fault(cut, &key), TlsError::Certificate(m) if m.contains("cut short")));
}
