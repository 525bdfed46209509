use std::fs;

use super::*;

const SYSTEMS: &str = include_str!("systems.txt");
/// All the grains of each system, one line each. A test in `tests/stock` checks that they are Salt's.
const STOCK_GRAINS: &str = include_str!("systems.jsonl");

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
    assert!(systems.len() >= 20 && systems.len() == STOCK_GRAINS.lines().count());
    for ((root, expected), stock) in systems.iter().zip(STOCK_GRAINS.lines()) {
        let grains = describe(&ReleaseFiles::read(root.path()));
        assert_eq!(summary(&grains), *expected);
        assert_eq!(grains, serde_json::from_str::<Map>(stock).unwrap());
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
