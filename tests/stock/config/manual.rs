use salt_proto::target::Glob;
use testkit::{Process, Version};

/// The names and globs in the lists of a role's options. A unit test holds them to the code.
fn listed(role: &str) -> Vec<Glob> {
    let page = include_str!("../../../docs/reference/options.md").replace("\n  ", " ");
    let section = page.split("\n## ").find(|it| it.starts_with(&format!("A {role}'s"))).unwrap();
    let items = section.lines().filter_map(|line| line.strip_prefix("- "));
    // A reason can mention other options, so only the names before it count.
    let names = items.filter_map(|item| item.split_once('`')?.1.split("` ").next());
    let names = names.flat_map(|names| names.trim_end_matches('`').split("`, `"));
    names.map(Glob::new).collect()
}

async fn the_manual_lists_every_option_of_salts(version: Version) {
    let script = "from salt.config import *\n\
        for names in DEFAULT_MASTER_OPTS, DEFAULT_MINION_OPTS, VALID_OPTS: print(*names)";
    let python = Process::spawn(version.command("python").args(["-c", script]));
    let stdout = python.output().await.success().stdout;
    let lists: Vec<Vec<_>> = stdout.lines().map(|line| line.split(' ').collect()).collect();
    let [of_master, of_minion, of_either] = lists.try_into().unwrap();
    assert!(of_master.len() > 300 && of_minion.len() > 250 && of_either.len() > 400);

    let listed = ["master", "minion"].map(listed);
    for (role, names, globs) in [
        ("master", of_master, &listed[..1]),
        ("minion", of_minion, &listed[1..]),
        ("either", of_either, &listed[..]),
    ] {
        let is_missing = |name: &&str| !globs.iter().flatten().any(|glob| glob.matches(name));
        let missing: Vec<_> = names.into_iter().filter(is_missing).collect();
        assert!(missing.is_empty(), "{role}: {missing:?}");
    }
}

testkit::versions!(the_manual_lists_every_option_of_salts);
