use saltstack_sdk::commands::MasterTops;
use testkit::Log;

use super::*;

const STARTED: &str = "running Salt's plug-ins";

async fn only_what_the_engine_lacks_goes_to_python(version: Version) {
    let (log, dir) = (Log::capture(), site(version));
    let config = config(version, &dir);
    let modules = SaltModules::from_config(&config).unwrap();
    let counts = modules.pillar_counts();
    let _master = Master::builder(config).service(modules).start().await.unwrap();
    let ask = async |id, request| pillar(&session(&dir, id).await, request).await;
    let (web, injected) = (json!({"role": "web"}), json!({"role": "web\ninclude: [plain]"}));

    assert_eq!(ask("plain1", json!({"grains": web})).await, web);
    assert_eq!(ask("plain1", json!({"grains": web, "ext": {"lent": 1}})).await, web);
    // This minion also has a file that only Salt can render, and asks for what it may.
    let refused = ask("odd1", json!({"grains": injected, "ext": {"libvirt": 1}})).await;
    assert!(refused["_errors"].to_string().contains("unsafe.sls"), "{refused}");
    assert_eq!((counts.native(), counts.python(), log.has(STARTED)), (3, 0, false));

    for id in ["own1", "own2"] {
        assert_eq!(ask(id, json!({"grains": web})).await, json!({"role": "web", "doubled": 42}));
    }
    assert_eq!((counts.native(), counts.python()), (3, 2));
    let said = log.text();
    assert_eq!(
        (said.matches("pillar goes to").count(), said.matches(STARTED).count()),
        (1, 1),
        "{said}"
    );

    assert!(
        said.lines().any(|line| line.contains("pillar goes to") && line.contains("shop.double"))
    );

    // The engine stops at the first line of these files, before it has met the harmful grain.
    for (id, grains) in [
        ("steered1", json!({"role": "web\n  sudo: true"})),
        ("steered1", json!({"role": "web #\n  admin: true\n<<:\n app:"})),
        ("steered1", json!({"role": "*kept"})),
        ("steered1", json!({"role": "web", "owner": "o\", sudo: \"ALL"})),
        ("counted1", json!({"role": "web, wheel", "cpus": "\u{662}"})),
    ] {
        let refused = ask(id, json!({"grains": grains})).await;
        assert_eq!(refused.as_object().unwrap().len(), 1, "{refused}");
        assert!(refused["_errors"].to_string().contains("read as YAML syntax"), "{refused}");
    }
    let motd = "two\n\"lines\": #1, {it's} [so]";
    let harmless = json!({"role": "web", "motd": motd, "cpus": "\u{662}"});
    assert_eq!(ask("steered1", json!({"grains": harmless})).await["motd"], motd);
    assert_eq!(
        ask("counted1", json!({"grains": harmless})).await,
        json!({"cpus": 2, "groups": ["users", "web"]})
    );
    let climbing = ask("own1", json!({"grains": web, "saltenv": "../x"})).await;
    assert!(climbing["_errors"].to_string().contains("name of an environment"), "{climbing}");
}

async fn salts_own_options_for_pillar_and_tops_apply(version: Version) {
    let dir = site(version).with(json!({
        "renderer": "jinja|yamlex",
        "pillar_source_merging_strategy": "aggregate",
        "pillar_opts": true,
        "pillar_cache": true,
        "ext_pillar": [{"counter": true}],
        "master_tops": {"roles": true},
        "shop": "open",
    }));
    let mut config = config(version, &dir);
    config.options.set("shop", "closed");
    let _master = Master::builder(config).salt_modules().start().await.unwrap();
    let plain = session(&dir, "plain1").await;
    let ask = async |clean| {
        pillar(&plain, json!({"grains": {"role": "web"}, "clean_cache": clean})).await
    };
    let (first, second, fresh) = (ask(false).await, ask(false).await, ask(true).await);
    assert_eq!(
        (&first["role"], &first["master"]["shop"]),
        (&json!("web"), &json!("closed")),
        "{first}"
    );
    // A stock master of 3008.4 caches none either.
    assert_eq!(first["once"] == second["once"], version != Version::V3008);
    assert!(fresh["once"].is_string() && fresh["once"] != second["once"]);

    let mut claim = MasterTops::default();
    claim.opts = saltstack_sdk::Value::from(json!({"id": "web1", "grains": {"role": "web"}}))
        .into_map()
        .unwrap();
    assert_eq!(json!(plain.call(claim.clone()).await.unwrap()), json!({}));
    assert_eq!(
        json!(session(&dir, "web1").await.call(claim).await.unwrap()),
        json!({"base": ["roles.web"]})
    );
}

async fn pillar_cache_works_where_no_option_needs_python(version: Version) {
    let dir = site(version).with(json!({"pillar_cache": true}));
    let _master = master(version, &dir).await;
    let found = pillar(&session(&dir, "own1").await, json!({"grains": {"role": "web"}})).await;
    assert_eq!(found, json!({"role": "web", "doubled": 42}));
    assert_eq!(dir.cachedir().join("pillar_cache/own1").exists(), version != Version::V3008);
}

testkit::versions!(
    pillar_cache_works_where_no_option_needs_python,
    only_what_the_engine_lacks_goes_to_python,
    salts_own_options_for_pillar_and_tops_apply
);
