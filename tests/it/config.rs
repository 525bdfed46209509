//! Loading Salt's configuration files.

mod checks;
mod spelling;
mod yaml;

use std::fs;
use std::time::Duration;

use salt_proto::{Transport, Value};
use saltstack_sdk::config::{
    MasterAddress, MasterConfig, MasterType, MinionConfig, TransportOpts, parse_yaml,
};
use tempfile::TempDir;

/// A configuration folder that is its own `root_dir`.
fn folder(files: &[(&str, &str)]) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let root = format!("root_dir: {:?}", dir.path());
    for (name, text) in
        [("master.d/root.conf", &*root), ("minion.d/root.conf", &*root)].iter().chain(files)
    {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    dir
}

fn master(text: &str) -> MasterConfig {
    MasterConfig::load(folder(&[("master", text)])).unwrap()
}

fn minion(text: &str) -> MinionConfig {
    MinionConfig::load(folder(&[("minion", text)])).unwrap()
}

/// The error, with the folder left out.
fn refusal(files: &[(&str, &str)]) -> String {
    let dir = folder(files);
    let error = MasterConfig::load(&dir).and_then(|_| MinionConfig::load(&dir)).unwrap_err();
    error.to_string().replace(&format!("{}/", dir.path().display()), "")
}

fn yaml(text: &str) -> String {
    parse_yaml(text).map_or_else(|error| error.to_string(), |value| value.to_string())
}

#[test]
fn a_file_of_comments_or_no_file_gives_the_defaults() {
    for dir in [folder(&[]), folder(&[("master", "##### Primary #####\n#ret_port: 1\n\n")])] {
        let config = MasterConfig::load(&dir).unwrap();
        assert_eq!((config.ret_port, config.auto_accept), (4506, false));
        assert_eq!(config.pki_dir, Some(dir.path().join("etc/salt/pki/master")));
    }
}

#[test]
fn a_missing_folder_is_an_error() {
    let absent = folder(&[]).path().join("absent");
    assert_eq!(MasterConfig::load(&absent).unwrap_err().file(), Some(&*absent));
    assert_eq!(MinionConfig::load(&absent).unwrap_err().file(), Some(&*absent));
}

#[test]
fn settings_made_in_code_name_no_folder() {
    let master = MasterConfig::new();
    assert_eq!((master.pki_dir, master.cachedir, master.sock_dir), (None, None, None));
    let minion = MinionConfig::new("web1".parse().unwrap(), "127.0.0.1".parse().unwrap());
    assert_eq!((minion.pki_dir, minion.cachedir), (None, None));
    assert!(minion.sign_pub_messages);
}

#[test]
fn drop_ins_replace_the_main_file_and_merge_with_each_other() {
    let dir = folder(&[
        ("master", "own: {main: 1}\ntimeout: 1\ninclude: extra/*"),
        ("master.d/a.conf", "own: {list: [1, 2], a: 1}\ntimeout: 2"),
        ("master.d/b.conf", "own: {list: [2, 3]}"),
        ("master.d/.editor-lock.conf", "["),
        ("extra/x", "timeout: 3\ninclude: ../nested"),
        ("nested", "timeout: 4"),
    ]);
    let config = MasterConfig::load(&dir).unwrap();
    let own = config.options.get::<Value>("own").unwrap().unwrap();
    assert_eq!(own.to_string(), r#"{"list": [1, 2, 3], "a": 1}"#);
    assert_eq!(config.options.file("own"), Some(&*dir.path().join("master.d/b.conf")));
    assert_eq!(config.timeout, Duration::from_secs(4));
}

#[test]
fn mistakes_name_the_file_and_the_cause() {
    for (file, text, message) in [
        ("master", "ret_port: 70000", "option `ret_port`: expected a port from 0 to 65535"),
        ("master", "auto_accept: 'False'", "option `auto_accept`: expected true or false"),
        ("master", "timeout: .nan", "option `timeout`: expected a number of seconds"),
        ("master", "auto_accept:True", "expected lines of `name: value`"),
        ("master", "auto_accept\u{200b}: true", r"option `auto_accept\u{200b}`: the name has"),
        ("master", "include: master", "option `include`: master ends up including itself"),
        ("master.d/x.conf", "a: 1\n\na: 2", "line 3: this key conflicts with the one on line 1"),
        ("minion", "grains:\n\u{a0} role: web", "line 2: indented with a no-break space"),
        (
            "minion",
            "id:\u{a0}a\nb: 1",
            "line 2: mapping values are not allowed in this context (line 1 has a no-break",
        ),
        ("minion", "master: one, two", "option `master`: expected `host`, `host:port`"),
        ("minion", "master: []", "option `master`: expected at least one master"),
        ("minion", "master_type: func", "option `master_type`: expected `str`"),
        ("minion", "master_finger: sdb://vault/finger", "option `master_finger`: not supported"),
        ("minion", "master_finger: 'ab:cd'", "option `master_finger`: expected a fingerprint"),
        ("minion", "id: a/b", "option `id`: invalid minion id"),
        ("minion", "id_function: my.id", "option `id_function`: not supported"),
        ("minion_id", "web\u{200b}1", "invalid minion id"),
    ] {
        let refusal = refusal(&[(file, text)]);
        assert!(refusal.starts_with(&format!("{file}: {message}")), "{refusal}");
    }
}

#[test]
fn secrets_reach_neither_errors_nor_debug_output() {
    let config = minion("password: hunter2\ngrains: {token: hunter2}");
    let error = config.options.get::<u32>("password").unwrap_err();
    let syntax =
        ["a: 'hunter2", "hunter2: 1\nhunter2: 2", "a: *hunter2", "a: !hunter2 x"].map(yaml);
    assert!(syntax.iter().all(|message| message.starts_with("line ")), "{syntax:?}");
    let shown =
        format!("{config:?} {error} {error:?} {syntax:?} {:?}", master("key_pass: hunter2"));
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[test]
fn times_have_salts_units_and_zero_turns_a_limit_off() {
    let config = master("autosign_timeout: 2\nmax_minions: 0\npublish_session: 0\ntimeout: 0.5");
    assert_eq!(config.autosign_timeout, Some(Duration::from_secs(120)));
    assert_eq!((config.max_minions, config.publish_session), (None, None));
    assert_eq!(config.timeout, Duration::from_millis(500));
    let config = minion("recon_max: 2500\nprocess_count_max: -1\nmaster_port: '14506'");
    assert_eq!(config.recon_max, Duration::from_millis(2500));
    assert_eq!((config.process_count_max, config.master_port), (None, 14506));
}

#[test]
fn further_transports_inherit_the_interface() {
    let config = master(
        "interface: '::1'\ntransport_opts: {tcp: {ret_port: 2, publish_port: 1}, zeromq: {ret_port: 3}}",
    );
    assert_eq!(config.transport_opts, [TransportOpts::new(Transport::Tcp, config.interface, 2, 1)]);
    assert_eq!((config.interface.to_string().as_str(), config.ret_port), ("::1", 3));
    for text in [
        "transport_opts: {tcp: {auto_accept: true}}",
        "auto_accept: true\ntransport_opts: {tcp: {auto_accept: false}}",
    ] {
        let refusal = refusal(&[("master", text)]);
        assert!(refusal.contains("`transport_opts.tcp.auto_accept`: not supported"), "{refusal}");
    }
}

#[test]
fn nodegroups_may_be_a_map_or_a_list_of_maps() {
    let expected = salt_proto::target::Nodegroups::default().with("web", "web* or L@a,b");
    assert_eq!(master("nodegroups: {web: 'web* or L@a,b'}").nodegroups, expected);
    assert_eq!(master("nodegroups: [web: 'web* or L@a,b']").nodegroups, expected);
}

#[test]
fn master_addresses_take_every_usual_form() {
    for (text, host, port) in [
        (" salt.example.org ", "salt.example.org", None),
        ("10.0.0.1:14506", "10.0.0.1", Some(14506)),
        ("[::1]:4506", "::1", Some(4506)),
        ("[::1]", "::1", None),
        ("2001:db8::4506", "2001:db8::4506", None),
        ("fe80::1%eth0", "fe80::1%eth0", None),
    ] {
        let address: MasterAddress = text.parse().unwrap();
        assert_eq!((address.host.as_str(), address.port), (host, port));
        assert_eq!(address.to_string().parse(), Ok(address));
    }
    for text in
        ["", ":4506", "salt:", "salt:0", "salt:65536", "tcp://salt", "[salt]", "a:b:c", "“salt”"]
    {
        assert!(text.parse::<MasterAddress>().is_err(), "{text}");
    }
    let config = minion("master: [a, 'b:1', a]\nmaster_type: failover\npublish_port: 4506");
    assert_eq!(config.master, ["a".parse().unwrap(), "b:1".parse().unwrap()]);
    assert_eq!((config.master_type, config.publish_port), (MasterType::Failover, None));
}

#[test]
fn files_saved_on_windows_read_as_the_person_sees_them() {
    let dir = folder(&[("etc/salt/minion_id", "")]);
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    fs::write(dir.path().join("etc/salt/minion_id"), utf16("\u{feff}Žluť-1 \r\n")).unwrap();
    fs::write(dir.path().join("minion"), utf16("\u{feff}master: a\r\ngrains:\r\n  role: web\r\n"))
        .unwrap();
    fs::write(dir.path().join("grains"), "\u{feff}role: db\r\nrack: 4\r\n").unwrap();
    let config = MinionConfig::load(&dir).unwrap();
    assert_eq!((config.id.as_str(), config.master[0].host.as_str()), ("Žluť-1", "a"));
    assert_eq!(config.grains.to_string(), r#"{"role": "web", "rack": 4}"#);
    assert_eq!(MasterConfig::load(&dir).unwrap().id, "Žluť-1_master");
}

#[test]
fn the_id_option_beats_the_file_and_gets_the_domain() {
    let dir = folder(&[("minion", "id: 007\nappend_domain: example.org"), ("minion_id", "saved")]);
    assert_eq!(MinionConfig::load(&dir).unwrap().id, "7.example.org");
}

#[test]
fn a_detected_id_is_saved_unless_caching_is_off() {
    let dir = folder(&[]);
    let id = MinionConfig::load(&dir).unwrap().id;
    assert_eq!(fs::read_to_string(dir.path().join("minion_id")).unwrap(), id.as_str());

    let dir = folder(&[("minion", "minion_id_caching: false"), ("minion_id", "saved")]);
    assert_eq!(MinionConfig::load(&dir).unwrap().id, id);
    assert_eq!(fs::read_to_string(dir.path().join("minion_id")).unwrap(), "saved");
}
