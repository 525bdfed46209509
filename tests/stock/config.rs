//! Configuration and YAML, compared with what stock Salt makes of the same text.

mod daemons;
mod manual;

use std::fs;
use std::path::Path;

use salt_proto::{Value, msgpack};
use saltstack_sdk::config::{MasterConfig, MinionConfig, Options, Part, parse_yaml};
use testkit::{Process, Version};

/// Runs a script from `config/`, and returns the file that it writes to its last argument.
async fn run(version: Version, script: &str, args: &[&str]) -> Vec<u8> {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stock/config").join(script);
    let out = tempfile::NamedTempFile::new().unwrap();
    let mut python = version.command("python");
    Process::spawn(python.arg(script).args(args).arg(out.path())).output().await.success();
    fs::read(out).unwrap()
}

fn unpack(bytes: &[u8]) -> Value {
    msgpack::unpack(bytes).unwrap()
}

fn assert_passes_silently(options: &Options, parts: &[Part]) {
    let log = testkit::Log::capture();
    parts.iter().for_each(|&part| options.check(part).unwrap());
    assert_eq!(log.text(), "");
}

fn write(dir: &Path, name: &str, text: &str) {
    let path = dir.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text.replace("$DIR", dir.to_str().unwrap())).unwrap();
}

#[tokio::test]
#[ignore = "needs stock Salt: run scripts/test"]
async fn yaml_is_read_as_salt_reads_it() {
    for version in Version::CURRENT {
        let cases = unpack(&run(version, "yaml_cases.py", &[]).await);
        let cases = cases.as_list().unwrap();
        assert!(cases.len() > 10_000);
        let differences = cases.iter().filter_map(|case| {
            let text = case.get("text").and_then(Value::as_str).unwrap();
            let ours = parse_yaml(text).map(|value| value.to_string());
            // A tag that a comma follows is the one construct here that we lack.
            if text.contains('!') && ours.as_ref().is_err_and(|error| error.is_unsupported()) {
                return None;
            }
            // Compared as text, so that order counts and NaN equals itself.
            let stock = case.get("value").map(Value::to_string);
            (ours.as_ref().ok() != stock.as_ref())
                .then(|| format!("{text:?}\n  {ours:?}\n  {stock:?}"))
        });
        let differences: Vec<_> = differences.collect();
        assert!(
            differences.is_empty(),
            "{} differ:\n{}",
            differences.len(),
            differences.join("\n")
        );
    }
}

#[tokio::test]
#[ignore = "needs stock Salt: run scripts/test"]
async fn all_of_salts_defaults_load_and_equal_ours() {
    for version in Version::CURRENT {
        let (spelled_out, empty) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        for role in ["master", "minion"] {
            fs::write(
                spelled_out.path().join(role),
                run(version, "options.py", &["defaults", role]).await,
            )
            .unwrap();
            for dir in [&spelled_out, &empty] {
                write(dir.path(), &format!("{role}.d/id.conf"), "id: web1");
            }
        }

        let mut master = MasterConfig::load(&spelled_out).unwrap();
        let parts = [
            Part::Master,
            Part::MasterKeys,
            Part::Pillar,
            Part::PillarFiles,
            Part::Files,
            Part::Services,
            Part::Tools,
            Part::Operator,
        ];
        assert_passes_silently(&master.options, &parts);
        let ours = MasterConfig::load(&empty).unwrap();
        master.options = ours.options.clone();
        // Its default depends on the version.
        master.master_pubkey_signature = None;
        // Ours is shorter on purpose.
        master.tcp_keepalive_idle = None;
        assert_eq!(format!("{master:#?}"), format!("{ours:#?}"));

        let minion = MinionConfig::load(&spelled_out).unwrap();
        assert_passes_silently(&minion.options, &[Part::Minion]);
        let ours = MinionConfig::load(&empty).unwrap();
        macro_rules! assert_same {
            ($($field:ident)*) => {$(assert_eq!(minion.$field, ours.$field, stringify!($field));)*};
        }
        assert_same!(
            master master_port publish_port master_type random_master master_alive_interval
            master_failback master_failback_interval transport ipv6 zmq_filtering pki_dir cachedir
            keysize master_finger verify_master_pubkey_sign always_verify_signature
            master_sign_key_name minion_sign_messages encryption_algorithm signing_algorithm
            acceptance_wait_time acceptance_wait_time_max rejected_retry auth_timeout
            random_reauth_delay recon_default recon_max recon_randomize request_channel_timeout
            request_channel_tries tcp_keepalive tcp_keepalive_cnt
            tcp_keepalive_intvl grains saltenv pillarenv process_count_max
        );
    }
}

#[tokio::test]
#[ignore = "needs stock Salt: run scripts/test"]
async fn a_host_without_an_id_gets_the_one_that_salt_gives_it() {
    let scratch = tempfile::tempdir().unwrap();
    let dir = scratch.path();
    for role in ["master", "minion"] {
        write(dir, role, "root_dir: $DIR\nminion_id_caching: false");
    }
    let (master, minion) = (MasterConfig::load(dir).unwrap(), MinionConfig::load(dir).unwrap());
    for (role, id) in [("master", master.id), ("minion", minion.id.to_string())] {
        let args = ["load", role, dir.to_str().unwrap()];
        let stock = unpack(&run(Version::V3008, "options.py", &args).await);
        assert_eq!(stock.get("id"), Some(&id.into()));
    }
}

#[tokio::test]
#[ignore = "needs stock Salt: run scripts/test"]
async fn includes_paths_and_ids_come_out_as_in_salt() {
    let settings = [
        "",
        "id: 007\npki_dir: keys/../pki\ncachedir: $DIR/c\nsock_dir: $DIR/a/rather/long/path/to/sockets",
        "append_domain: example.org\npki_dir: $DIR\ncachedir: /var//cache/\nsock_dir: $DIR-beside",
        "id: web1.example.org\nappend_domain: example.org\nappend_minionid_config_dirs: [pki_dir]",
    ];
    for (version, setting) in Version::CURRENT.into_iter().flat_map(|v| settings.map(|s| (v, s))) {
        let scratch = tempfile::tempdir().unwrap();
        let dir = scratch.path();
        write(dir, "etc/salt/minion_id", " saved \nsecond line\n");
        write(dir, "extra/1", "c: {extra: 1}\ninclude: ../nested");
        write(dir, "nested", "d: [nested]");
        for role in ["master", "minion"] {
            let main =
                "root_dir: $DIR\ninclude: [extra/*, absent]\na: {main: 1}\nb: [main]\ne: main";
            write(dir, role, &format!("{main}\n{setting}"));
            write(dir, &format!("{role}.d/10.conf"), "a: {x: [1, 2], y: 1}\nb: [1]\nc: {d: 1}");
            write(dir, &format!("{role}.d/9.conf"), "a: {x: [2, 3, 3], y: {z: 1}}\nb: [0]\nd: [9]");
            write(dir, &format!("{role}.d/.hidden.conf"), "e: hidden");
            write(dir, &format!("{role}.d/old.conf.bak"), "e: backup");
        }
        let (master, minion) = (MasterConfig::load(dir).unwrap(), MinionConfig::load(dir).unwrap());
        let roles = [
            ("master", master.id, master.options, master.pki_dir, master.cachedir, master.sock_dir),
            (
                "minion",
                minion.id.to_string(),
                minion.options,
                minion.pki_dir,
                minion.cachedir,
                None,
            ),
        ];
        for (role, id, options, pki_dir, cachedir, sock_dir) in roles {
            let stock =
                unpack(&run(version, "options.py", &["load", role, dir.to_str().unwrap()]).await);
            let text = |name| stock.get(name).and_then(Value::as_str);
            assert_eq!(Some(&*id), text("id"), "{role} with {setting}");
            for name in ["a", "b", "c", "d", "e"] {
                assert_eq!(options.get::<Value>(name).unwrap().as_ref(), stock.get(name), "{name}");
            }
            assert_eq!(pki_dir.unwrap().to_str(), text("pki_dir"), "{role} with {setting}");
            assert_eq!(cachedir.unwrap().to_str(), text("cachedir"), "{role} with {setting}");
            if role == "master" {
                assert_eq!(sock_dir.unwrap().to_str(), text("sock_dir"), "{setting}");
            }
        }
    }
}
