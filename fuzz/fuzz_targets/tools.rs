//! A master with the standard services answers every request of Salt's commands. The input is a
//! YAML map of changes to a good request, whose `key` is the master's own.
#![no_main]

use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use salt_proto::{Envelope, Load, Map, Transport, Value};
use salt_transport::{Endpoint, LinkOptions, RequestClient};
use saltstack_sdk::config::{MasterConfig, parse_yaml};
use saltstack_sdk::keys::{KeyRecord, KeyState};
use saltstack_sdk::{Failure, Master};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};

struct Site {
    master: Master,
    client: RequestClient,
    good_request: Map,
    _root: TempDir,
}

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());
static SITE: LazyLock<Site> = LazyLock::new(|| RUNTIME.block_on(start()).unwrap());

async fn start() -> Result<Site, Failure> {
    // Rust's own `main` would ignore this signal, and libFuzzer's does not.
    let _ignored = signal(SignalKind::pipe())?;
    let root = tempfile::tempdir()?;
    let settings = format!(
        "{{root_dir: {:?}, interface: 127.0.0.1, ret_port: 0, publish_port: 0, job_cache: false, \
         file_roots: {{}}, pillar_roots: {{}}}}",
        root.path()
    );
    fs::write(root.path().join("master"), settings)?;
    let config = MasterConfig::load(root.path())?;
    let cachedir = config.cachedir.clone().ok_or("no cachedir")?;
    let master = Master::builder(config).standard_services().start().await?;

    let mut files = fs::read_dir(cachedir)?.flatten();
    let key_file = files.find(|file| file.file_name().to_string_lossy().ends_with("_key"));
    let key = fs::read_to_string(key_file.ok_or("no key file")?.path())?;
    let good_request = parse_yaml("{cmd: publish, tgt: '*', fun: test.ping, arg: [], user: root}")?;
    let good_request = good_request.into_map().ok_or("no map")?.with("key", key);
    let endpoint = Endpoint::new(Transport::ZeroMq, "127.0.0.1", master.local_addr().port());
    let client = RequestClient::new(endpoint, LinkOptions::default());
    Ok(Site { master, client, good_request, _root: root })
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(Ok(Value::Map(changes))) = str::from_utf8(input).map(parse_yaml) else { return };
    // Making a key can take minutes, and a refusal of credentials waits on purpose.
    let is_slow = |name| changes.get(name).is_some();
    if ["key", "user", "eauth", "token"].into_iter().any(is_slow)
        || changes["fun"].to_string().contains("gen")
    {
        return;
    }
    let Site { master, client, good_request, .. } = &*SITE;
    let load = good_request.clone().into_iter().chain(changes).collect();
    let Ok(request) = Envelope::new(Load::Clear(load)).pack() else { return };
    RUNTIME.block_on(async {
        // An earlier input may have deleted it.
        if master.keys().get("web1").is_none() {
            let record =
                KeyRecord::new("web1".parse().unwrap(), KeyState::Accepted, master.public_key());
            master.keys().put(record).await.unwrap();
        }
        client.request(request, Duration::from_secs(15)).await.unwrap();
    });
});
