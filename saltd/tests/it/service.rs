//! The four roles as system services.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use testkit::{ConfigDir, HttpReply, Process, Signal, eventually, free_port, json};
use tokio::net::UnixDatagram;

use super::{command, join, master_dir, minion_dir, output, start};

fn read(dir: &ConfigDir, name: &str) -> String {
    fs::read_to_string(dir.path().join(name)).unwrap_or_default()
}

#[tokio::test]
async fn each_role_tells_systemd_keeps_a_pidfile_reports_its_status_and_stops_cleanly() {
    let top = master_dir().with(json!({"order_masters": true, "syndics": {"site": "*"}}));
    let files = |dir: &ConfigDir| json!({"syndic_pidfile": dir.path().join("pid"), "syndic_log_file": dir.path().join("log")});
    let syndic = master_dir().with(
        json!({"id": "site", "syndic_master": "127.0.0.1", "syndic_master_port": top.ret_port()}),
    );
    syndic.set(files(&syndic));
    let broker = master_dir();
    broker.set(json!({"upstream": {"master": "127.0.0.1", "transport": "tcp", "master_port": syndic.ret_port(), "publish_port": syndic.publish_port()}}));
    let minion = minion_dir(&broker, "web1").with(json!({"publish_port": broker.publish_port()}));
    let roles: [(_, &ConfigDir, _); 4] = [
        ("master", &top, "keys: 1 accepted"),
        ("syndic", &syndic, "site is connected to 127.0.0.1"),
        ("broker", &broker, "upstream: 127.0.0.1"),
        ("minion", &minion, "web1 is connected to 127.0.0.1"),
    ];
    let mut running = Vec::new();
    for (role, dir, _) in roles {
        let systemd = UnixDatagram::bind(dir.path().join("notify")).unwrap();
        let process =
            Process::spawn(command(dir, &[role]).env("NOTIFY_SOCKET", dir.path().join("notify")));
        assert_eq!(message(&systemd).await, "READY=1");
        assert_eq!(read(dir, "pid"), format!("{}\n", process.id()));
        let second = output(dir, &[role]).await;
        assert!(
            second
                .stderr
                .contains(&format!("another {role} is running, as process {}", process.id())),
            "{second}"
        );
        running.push((process, systemd));
    }
    let asked = async || {
        output(&top, &["run", "-t1", "web1", "cmd.run", "echo ${NOTIFY_SOCKET:-unset}"])
            .await
            .stdout
    };
    eventually("a job to go through them all", async || asked().await == "web1: \"unset\"\n").await;

    for ((role, dir, status), (process, systemd)) in roles.into_iter().zip(running).rev() {
        process.signal(Signal::USR1);
        process.wait_for_line(status).await;
        assert!(process.terminate().await.success(), "{role}");
        assert_eq!(message(&systemd).await, "STOPPING=1");
        assert!(read(dir, "log").contains(status) && !dir.path().join("pid").exists());
    }
}

async fn message(systemd: &UnixDatagram) -> String {
    let mut buffer = [0; 100];
    let length = testkit::within("a message for systemd", systemd.recv(&mut buffer)).await.unwrap();
    String::from_utf8_lossy(&buffer[..length]).trim().to_owned()
}

#[tokio::test]
async fn the_log_has_its_own_level_and_is_opened_again_after_a_rotation() {
    let dir = master_dir().with(json!({"log_level": "error", "log_level_logfile": "INFO"}));
    let (master, log) = (start(&dir, &["master"]).await, dir.path().join("log"));
    assert!(read(&dir, "log").contains("listening") && !master.stderr().contains("listening"));
    assert_eq!(fs::metadata(&log).unwrap().mode() & 0o007, 0);

    fs::rename(&log, dir.path().join("log.1")).unwrap();
    master.signal(Signal::HUP);
    eventually("a new log", async || log.exists()).await;
    // The rules for logrotate that come with Salt send no signal.
    fs::rename(&log, dir.path().join("log.2")).unwrap();
    assert!(master.terminate().await.success());
    assert!(read(&dir, "log").contains("has stopped") && read(&dir, "log.2").is_empty());
}

#[tokio::test]
async fn a_job_under_way_returns_before_the_minion_stops() {
    let dir = master_dir();
    let (_master, minion_dir) = (start(&dir, &["master"]).await, minion_dir(&dir, "web1"));
    let minion = join(&minion_dir).await;
    let line = format!("kill -TERM {}; sleep 0.2; echo finished", minion.id());
    assert_eq!(
        output(&dir, &["run", "web1", "cmd.run", &line]).await.success().stdout,
        "web1: \"finished\"\n"
    );
    assert!(minion.wait().await.success());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn masters_raise_their_limit_on_descriptors() {
    let full_master = testkit::example("full_master");
    let dir = master_dir().with(json!({"max_open_files": 700}));
    for (program, role, least) in
        [(env!("CARGO_BIN_EXE_saltd").as_ref(), "master", 700), (&*full_master, "-linfo", 1024)]
    {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", r#"ulimit -Sn 256; exec "$@""#, "sh"])
            .arg(program)
            .args([role, "-c"])
            .arg(dir.path());
        let master = Process::spawn(&mut shell);
        master.wait_for_line(if role == "master" { "is ready" } else { "listening" }).await;
        let limits = fs::read_to_string(format!("/proc/{}/limits", master.id())).unwrap();
        let line = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
        assert!(line.split_whitespace().next().unwrap().parse::<u64>().unwrap() >= least, "{line}");
        assert!(master.terminate().await.success());
    }
}

#[tokio::test]
async fn root_is_given_up_for_the_configured_user_and_no_other_user_goes_on_as_itself() {
    let dir = master_dir();
    let (_master, minion) = (start(&dir, &["master"]).await, minion_dir(&dir, "web1"));
    minion.set(json!({"user": "no-such-user"}));
    assert_eq!(output(&minion, &["minion"]).await.status.code(), Some(78));

    minion.set(json!({"user": "nobody", "log_file": minion.path().join("logs/minion")}));
    if !nix::unistd::geteuid().is_root() {
        let refused = output(&minion, &["minion"]).await;
        return assert!(refused.stderr.contains("start saltd as that user"), "{refused}");
    }
    minion.set(json!({"pidfile": minion.cachedir().join("pid")}));
    fs::set_permissions(minion.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let process = Process::spawn(command(&minion, &["minion"]).env("USER", "root"));
    process.wait_for_line("connected").await;
    let ids =
        output(&dir, &["run", "web1", "cmd.run", "echo $(id -un) $USER; id -G | grep -cw 0; true"])
            .await;
    assert_eq!(ids.success().stdout, "web1: \"nobody nobody\\n0\"\n");
    assert_eq!(fs::metadata(minion.pki_dir()).unwrap().mode() & 0o777, 0o700);
    assert_ne!(fs::metadata(minion.cachedir()).unwrap().uid(), 0);
    assert_ne!(fs::metadata(minion.pki_dir().join("minion.pem")).unwrap().uid(), 0);
    assert!(
        process.terminate().await.success() && read(&minion, "logs/minion").contains("has stopped")
    );
}

#[tokio::test]
async fn prometheus_is_served_on_loopback_by_flag_or_by_salts_option() {
    let (dir, ports) = (master_dir(), [free_port(), free_port()]);
    let _master = start(&dir, &["master", "--prometheus", &ports[0].to_string()]).await;
    let metrics =
        json!({"enabled": true, "exporter": "prometheus", "prometheus": {"port": ports[1]}});
    let minion_dir = minion_dir(&dir, "web1").with(json!({"metrics": metrics}));
    let minion = join(&minion_dir).await;
    assert!(!minion.stderr().contains("is ignored"));
    for (port, name) in ports.into_iter().zip(["salt_master_sign_ins_total", "salt_minion_links 1"])
    {
        let mut reply = HttpReply::of(
            &format!("127.0.0.1:{port}"),
            "GET /metrics",
            "accept: text/plain",
            &json!(null),
        )
        .await;
        while !reply.text().await.expect(name).contains(name) {}
        // A listener on every address would hold this one too.
        #[cfg(target_os = "linux")]
        std::net::TcpListener::bind(("127.0.0.2", port)).unwrap();
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_minion_runs_in_the_small_executable_if_that_is_there_and_otherwise_in_saltd() {
    let dir = minion_dir(&master_dir(), "web1");
    let executable =
        |process: &Process| fs::read_link(format!("/proc/{}/exe", process.id())).unwrap();
    let beside = start(&dir, &["minion"]).await;
    assert!(executable(&beside).ends_with("saltd-minion") && beside.terminate().await.success());

    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(dir.path().file_name().unwrap());
    fs::create_dir(&folder).unwrap();
    fs::hard_link(env!("CARGO_BIN_EXE_saltd"), folder.join("saltd")).unwrap();
    // It answers `--version` with other words.
    std::os::unix::fs::symlink("/bin/true", folder.join("saltd-minion")).unwrap();
    let alone =
        Process::spawn(Command::new(folder.join("saltd")).args(["minion", "-c"]).arg(dir.path()));
    alone.wait_for_line("is ready").await;
    assert!(executable(&alone).ends_with("saltd"));
    fs::remove_dir_all(folder).unwrap();
}

#[tokio::test]
async fn a_faulty_configuration_has_its_own_exit_code_and_leaves_no_pidfile() {
    for (options, name) in
        [(json!({"fips_mode": true}), "fips_mode"), (json!({"log_level": "loud"}), "log_level")]
    {
        let dir = master_dir().with(options);
        let failed = output(&dir, &["master"]).await;
        assert!(
            failed.status.code() == Some(78) && failed.stderr.matches(name).count() == 1,
            "{failed}"
        );
        assert!(!dir.path().join("pid").exists());
    }
}

#[tokio::test]
async fn at_the_default_level_a_failed_request_names_its_minion() {
    let dir = master_dir().with(json!({"log_level": "warning"}));
    dir.write("formula/a", "");
    dir.write("states/top.sls", "");
    dir.set(json!({"file_roots": {"base": [dir.path().join("states")]}}));
    std::os::unix::fs::symlink(dir.path().join("formula"), dir.path().join("states/out")).unwrap();
    let master = start(&dir, &["master"]).await;

    let config = saltstack_sdk::config::MinionConfig::load(dir.minion("web1").path()).unwrap();
    let session = saltstack_sdk::Session::connect(config).await.unwrap();
    session.files("base").list("").await.unwrap_err();
    master.wait_for_line("request{minion=web1").await;
}
