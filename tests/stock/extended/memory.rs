use std::fs;
use std::os::unix::fs::PermissionsExt;

use saltstack_sdk::StateReport;
use saltstack_sdk::services::{FileServer, MemoryFiles};

use super::*;
use crate::master::run;

const STATES: &str = "
motd:
  file.managed: [{name: '{{ grains.out }}/motd'}, {source: 'salt://app/motd'}, {template: jinja}]
tree:
  file.recurse: [{name: '{{ grains.out }}/tree'}, {source: 'salt://app/tree'}, {file_mode: keep}]
quiet:
  test.succeed_without_changes
broken:
  test.fail_without_changes
";

async fn a_highstate_runs_from_files_in_memory(version: Version) {
    let (_log, dir, files) =
        (Log::capture(), MasterDir::new(Transport::ZeroMq), MemoryFiles::new());
    let large: Vec<_> = (0..2_500_000_u32).map(|number| (number % 251) as u8).collect();
    files.insert("base", "top.sls", "base: {'*': [app]}").unwrap();
    files.insert("base", "app/init.sls", STATES).unwrap();
    files.insert("base", "app/motd", "hello, {{ grains.id }}\n").unwrap();
    files.insert_with_mode("base", "app/tree/bin/large", large.clone(), 0o750).unwrap();
    let server = FileServer::empty().source(files.clone());
    let master = Master::builder(config(&dir)).service(server).start().await.unwrap();
    let out = testkit::scratch();
    let _minion = StockMinion::start(
        version,
        dir.minion("web1").with(json!({"grains": {"out": out.path()}})),
    )
    .await;
    let highstate = async || {
        let value = run(&master, Job::new(Target::glob("web1"), "state.highstate")).await;
        StateReport::from_value(&value.into()).unwrap()
    };
    let ids = |report: &StateReport| {
        let groups = [
            Vec::from_iter(report.changed()),
            report.failed().collect(),
            report.unchanged().collect(),
        ];
        json!(groups.map(|states| Vec::from_iter(states.iter().map(|state| &state.id))))
    };

    assert_eq!(ids(&highstate().await), json!([["motd", "tree"], ["broken"], ["quiet"]]));
    let copy = out.path().join("tree/bin/large");
    assert!(
        fs::read(&copy).unwrap() == large
            && fs::metadata(copy).unwrap().permissions().mode() & 0o777 == 0o750
    );

    files.insert("base", "app/motd", "HELLO, {{ grains.id }}\n").unwrap();
    assert_eq!(ids(&highstate().await), json!([["motd"], ["broken"], ["tree", "quiet"]]));
    assert_eq!(fs::read_to_string(out.path().join("motd")).unwrap(), "HELLO, web1\n");

    files.remove("base", "app/init.sls");
    assert!(highstate().await.errors()[0].contains("No matching sls found for 'app'"));
}

testkit::versions!(a_highstate_runs_from_files_in_memory);
