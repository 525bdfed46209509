use std::fs;

use testkit::{Process, Version};

use super::*;

const SYSTEMS: &str = include_str!("systems.txt");

/// A folder with each system's files, and what is expected of it.
fn systems() -> Vec<(tempfile::TempDir, &'static str)> {
    let system = |text: &'static str| {
        let (root, (expected, files)) =
            (tempfile::tempdir().unwrap(), text.split_once('\n').unwrap());
        fs::create_dir(root.path().join("etc")).unwrap();
        for (name, content) in
            format!("os-release\n{files}").split("\n-- ").map(|it| it.split_once('\n').unwrap())
        {
            fs::write(root.path().join("etc").join(name), content).unwrap();
        }
        (root, expected)
    };
    SYSTEMS.split("\n== ").skip(1).map(system).collect()
}

fn summary(grains: &Map) -> String {
    let names = ["os", "os_family", "osrelease", "oscodename", "osfinger"];
    names
        .map(|name| {
            grains.get(name).and_then(Value::as_str).filter(|it| !it.is_empty()).unwrap_or("-")
        })
        .join(" | ")
}

#[test]
fn the_common_distributions_get_salts_names() {
    let systems = systems();
    assert!(systems.len() >= 20);
    for (root, expected) in systems {
        assert_eq!(summary(&describe(&ReleaseFiles::read(root.path()))), expected);
    }
}

#[test]
fn a_file_as_people_save_it_gives_the_same_grains() {
    let clean = "NAME=\"Debian GNU/Linux\"\nVERSION_ID=\"12\"\nVERSION_CODENAME=bookworm\n";
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("etc")).unwrap();
    for bytes in [
        format!("\u{feff}{}", clean.replace('\n', " \r\n")).into_bytes(),
        [b"# Ren\xe9's image\n", clean.as_bytes()].concat(),
        clean.replace('"', "'").trim_end().into(),
    ] {
        fs::write(root.path().join("etc/os-release"), bytes).unwrap();
        let grains = describe(&ReleaseFiles::read(root.path()));
        assert_eq!(summary(&grains), "Debian | Debian | 12 | bookworm | Debian-12");
    }
}

/// Has Salt derive the grains of each folder, as if it were the root of a host without `lsb_release`.
const ORACLE: &str = r#"
import builtins, json, os, sys
import distro, salt.grains.core as core
core.__salt__ = {"cmd.run": lambda *args, **kwargs: ""}
core._get_osarch = lambda *args: ""
real = {"open": builtins.open, "stat": os.stat, "listdir": os.listdir}
def moved(function):
    def call(path=".", *args, **kwargs):
        is_moved = isinstance(path, str) and (path.startswith("/etc") or path == "/usr/lib/os-release")
        return function(root + path if is_moved else path, *args, **kwargs)
    return call
builtins.open, os.stat, os.listdir = (moved(function) for function in real.values())
for root in sys.argv[1:]:
    host = distro.LinuxDistribution(include_lsb=False, include_uname=False, include_oslevel=False)
    distro.distro._distro = host
    grains = {"cpuarch": "x86_64", **core._linux_distribution_data()}
    if grains["osrelease"]:
        grains.update(core._osrelease_data(grains["os"], grains["osfullname"], grains["osrelease"]))
    print(json.dumps(grains))
"#;

#[tokio::test]
#[ignore = "needs stock Salt: run scripts/test"]
async fn stock_salt_derives_the_same_grains_from_those_files() {
    let (systems, mut python) = (systems(), Version::V3008.command("python"));
    python.args(["-c", ORACLE]).args(systems.iter().map(|(root, _)| root.path()));
    let stdout = Process::spawn(&mut python).output().await.success().stdout;
    assert_eq!(stdout.lines().count(), systems.len());
    let mut differences = Vec::new();
    for ((root, expected), line) in systems.iter().zip(stdout.lines()) {
        let mut stock: Map = serde_json::from_str(line).unwrap();
        for not_from_files in ["cpuarch", "osarch"] {
            stock.remove(not_from_files);
        }
        let ours = describe(&ReleaseFiles::read(root.path()));
        if ours != stock {
            differences.push(format!(
                "{expected}\n  ours:  {}\n  stock: {}",
                Value::from(ours),
                Value::from(stock)
            ));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
