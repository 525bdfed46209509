//! `saltd minion` without Salt on demand, beside a stock minion on the same host.

use saltstack_sdk::Calls;
use testkit::{MinionDir, Process, StockMinion, Value, Version, eventually, json};

use super::{Site, call, next_event};

const OURS: &str = "web-ours";
const STOCK: &str = "web-stock";

fn minion_dir(site: &Site, id: &str) -> MinionDir {
    let dir = site.master.dir().minion(id);
    let stored = |n| format!("l{n}: [a]\nw{n}: word\nd{n}: {{list: [{{k: [1]}}, word]}}\n");
    dir.write("grains", (1..=4).map(stored).collect::<String>());
    dir.with(json!({
        "salt_call": false,
        "multifunc_ordered": true,
        "cmd_blacklist_glob": ["rm *"],
        "own": {"setting": 5, "both": {"option": 1}},
        "mine_functions": {"test.ping": [], "the_role": [{"mine_function": "grains.get"}, "role"], "no.such": []},
        "grains": {"role": "web", "serialnumber": "ABCDEFGH", "app": {"name": "shop", "ports": [80, 443]}},
    }))
}

/// Leaves out what must differ between two minions and two jobs.
fn comparable(value: Value, dir: &MinionDir) -> Value {
    match value {
        Value::String(text) => {
            text.replace(dir.path().to_str().unwrap(), "@").replace(OURS, STOCK).into()
        }
        Value::Array(items) => items.into_iter().map(|item| comparable(item, dir)).collect(),
        Value::Object(mut map) => {
            for name in ["pid", "__pub_jid", "_stamp"] {
                map.get_mut(name).into_iter().for_each(|it| *it = json!("some"));
            }
            map.into_iter().map(|(name, it)| (name, comparable(it, dir))).collect()
        }
        other => other,
    }
}

/// For each line of the table, what a minion answers.
async fn answers(site: &Site, dir: &MinionDir, lines: &[&str]) -> Vec<Value> {
    let (id, mut answers) = (dir.get("id"), Vec::new());
    let call = |line: &str| call(&line.replace("@/", &format!("{}/", dir.path().display())));
    let is_alone = |line: &str| line.starts_with(['!', '?']);
    // One job of many functions saves a stock minion a fork for each.
    for group in lines.chunk_by(|a, b| !is_alone(a) && !is_alone(b)) {
        let calls = match is_alone(group[0]) {
            true => Calls::One(call(group[0].split_at(1).1)),
            false => Calls::Several(group.iter().map(|line| call(line)).collect()),
        };
        let returned = site.run_calls(id.as_str().unwrap(), calls).await;
        let (value, fields) = (json!(returned.value), json!(returned.fields));
        match group[0].chars().next() {
            Some('?') => answers.push(json!(returned.is_success())),
            Some('!') if returned.is_success() => answers.push(json!([value, fields["out"]])),
            Some('!') => answers.push(json!([value, fields["retcode"]])),
            _ => {
                answers.extend((0..group.len()).map(|at| json!([value[at], fields["retcode"][at]])))
            }
        }
    }
    answers.into_iter().map(|answer| comparable(answer, dir)).collect()
}

async fn the_standard_functions_and_core_grains_are_stocks(version: Version) {
    let site = Site::start(version, |dir| {
        dir.write("files/motd", "Welcome\n");
        dir.write("pillar/top.sls", "base: {'*': [db]}");
        let db =
            "db: {password: hunter2, port: 5432, hosts: [a, b], ssl: false, note: null, load: 0.5}";
        dir.write(
            "pillar/db.sls",
            format!("{db}\nown: {{both: {{pillar: 2}}, more: 3}}\nschedule: {{}}"),
        );
    })
    .await;
    let [ours, stock] = [OURS, STOCK].map(|id| minion_dir(&site, id));
    let mut grains = ours.get("grains");
    grains["saltversion"] = version.number().into();
    ours.set(json!({"grains": grains}));
    let (_saltd, _stock) =
        tokio::join!(site.saltd(&ours), StockMinion::start(version, stock.clone()));
    site.master.wait_for_minion(STOCK).await;

    let mut differences = grains_that_differ(&site).await;
    let table =
        include_str!("calls.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let mut lines: Vec<_> = table.collect();
    if version == Version::V3008 {
        lines.extend([
            "pillar.get ¦ db ¦ unmask=True",
            "pillar.items ¦ unmask=True",
            "pillar.raw ¦ unmask=False",
        ]);
    }
    let mut events = [(); 2].map(|()| site.operator.subscribe());
    let (our_answers, stock_answers) =
        tokio::join!(answers(&site, &ours, &lines), answers(&site, &stock, &lines));
    for (line, (ours, stock)) in lines.iter().zip(our_answers.iter().zip(&stock_answers)) {
        if ours != stock {
            differences.push(format!("{line}\n  ours:  {ours}\n  stock: {stock}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));

    for tag in ["myco/compared", "myco/exact"] {
        let mut seen = Vec::new();
        for (dir, events) in [&ours, &stock].into_iter().zip(&mut events) {
            let is_its = |event: &super::BusEvent| {
                event.tag == tag && json!(event.data.get("id")) == dir.get("id")
            };
            seen.push(comparable(next_event(events, is_its).await["data"].take(), dir));
        }
        assert_eq!(seen[0], seen[1], "{tag}");
    }
    every_standard_function_was_compared(&site, &lines).await;
    the_mine(&site).await;
    salts_tools(&site).await;
}

/// In tests, a stock minion's resolver gives fixed answers. This has Salt ask the real one.
const HOST_NAMES: &str = "
import json, socket, salt.grains.core as core
core.__opts__ = {}
grains = core.hostname()
try:
    found = socket.getaddrinfo(grains['fqdn'], None, socket.AF_INET)
except OSError:
    found = []
print(json.dumps({**grains, 'fqdn_ip4': sorted({it[4][0] for it in found})}))";

async fn grains_that_differ(site: &Site) -> Vec<String> {
    let (ours, mut stock) =
        tokio::join!(site.value(OURS, "grains.items"), site.value(STOCK, "grains.items"));
    let mut python = site.version.command("python");
    let names =
        Process::spawn(python.env_remove("PYTHONPATH").args(["-c", HOST_NAMES])).output().await;
    stock.as_object_mut().unwrap().append(names.success().json().as_object_mut().unwrap());
    let promised = "os os_family osrelease osfinger oscodename kernel cpuarch num_cpus mem_total host \
        fqdn ipv4 ip4_interfaces hwaddr_interfaces virtual saltversioninfo";
    for name in promised.split(' ') {
        assert!(ours.get(name).is_some(), "{name}");
    }
    assert_eq!(ours.get("machine_id"), stock.get("machine_id"));
    // To learn of `fqdn_ip6`, Salt would have to ask a name server.
    let is_comparable = |name: &str| !["id", "server_id", "fqdn_ip6"].contains(&name);
    let all = ours.as_object().unwrap().iter();
    all.filter(|(name, value)| is_comparable(name) && Some(*value) != stock.get(name))
        .map(|(name, value)| format!("grain {name}\n  ours:  {value}\n  stock: {}", stock[name]))
        .collect()
}

async fn every_standard_function_was_compared(site: &Site, lines: &[&str]) {
    // These are compared above or below, or tell of this very minion.
    let elsewhere = ["grains.items", "grains.ls", "mine.flush", "sys.", "saltutil."];
    for name in site.value(OURS, "sys.list_functions").await.as_array().unwrap() {
        let name = name.as_str().unwrap();
        let is_called =
            |line: &&str| line.trim_start_matches(['!', '?']).split(' ').next() == Some(name);
        assert!(
            lines.iter().any(is_called) || elsewhere.iter().any(|it| name.starts_with(it)),
            "{name}"
        );
    }
    let names = site
        .value(OURS, "grains.items")
        .await
        .as_object()
        .unwrap()
        .keys()
        .cloned()
        .collect::<std::collections::BTreeSet<_>>();
    assert_eq!(site.value(OURS, "grains.ls").await, json!(names));
}

async fn the_mine(site: &Site) {
    let both = |value: Value| json!({OURS: value, STOCK: value});
    let line = "mine.get ¦ * ¦ [test.ping, the_role, test.echo, test.true, private]";
    let expected = json!({"test.ping": both(json!(true)), "the_role": both(json!("web")), "test.echo": both(json!("hello"))});
    // A stock minion stores its values some time after the job.
    eventually("the mine", async || site.value(STOCK, line).await == expected).await;
    assert_eq!(site.value(OURS, line).await, expected);
    let others = "mine.get ¦ role:web ¦ the_role ¦ grain ¦ exclude_minion=True";
    assert_eq!(site.value(OURS, others).await, json!({STOCK: "web"}));
    assert_eq!(site.value(OURS, "mine.flush").await, true);
    assert_eq!(site.value(STOCK, "mine.get ¦ * ¦ the_role").await, json!({STOCK: "web"}));
}

async fn salts_tools(site: &Site) {
    let family = site.value(STOCK, "grains.get ¦ os_family").await;
    let target = format!("os_family:{}", family.as_str().unwrap());
    assert_eq!(
        site.master.salt(&["-G", &target, "test.ping"]).await,
        json!({OURS: true, STOCK: true})
    );
    let versions = site.master.salt_run(&["manage.versions"]).await;
    assert_eq!(versions["Up to date"][OURS], site.version.number(), "{versions}");
    let docs = site.master.spawn("salt", &[OURS, "sys.doc"]).output().await.success().stdout;
    assert!(docs.contains("grains.get:") && docs.contains("Gives a grain"), "{docs}");
}

testkit::versions!(the_standard_functions_and_core_grains_are_stocks);
