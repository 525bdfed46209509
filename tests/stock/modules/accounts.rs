use testkit::Log;

use super::*;

async fn a_sites_own_back_end_gives_groups_rules_and_tokens(version: Version) {
    let (log, dir) = (Log::capture(), site(version));
    dir.set(json!({
        "external_auth": {"desk": {"admin": [".*"], "ops%": ["versions", "@jobs"]}},
        "eauth_tokens": "drawer",
        "token_file": dir.path().join("token"),
    }));
    if version == Version::V3008 {
        // This name makes 3008 use the module that `eauth_tokens` names.
        dir.set(json!({"eauth_tokens.cache_driver": "rediscluster"}));
    }
    let _master = master(version, &dir).await;
    let _minion = answering_minion(&dir).await;
    fs::remove_file(dir.cachedir().join(".root_key")).unwrap();
    let tools = dir.tools(version);
    let run = async |args: &[&str]| {
        tools.run("salt", &[&["--eauth=desk", "web1"], args].concat()).await.to_string()
    };

    for (user, password, function, expected) in [
        ("guest", "open", "test.echo", "answered"),
        ("guest", "open", "test.version", "Authorization error"),
        ("adm*", "open", "test.version", "Authorization error"),
        ("admin", "shut", "test.version", "Authentication error"),
        ("admin", "a secret that breaks it", "test.version", "Authentication error"),
    ] {
        let said = run(&["--username", user, "--password", password, function]).await;
        assert!(said.contains(expected), "{said}");
    }
    assert!(log.has("external_auth desk") && !log.has("a secret that breaks it"));

    assert!(
        run(&["-T", "--username=ada", "--password=open", "test.version"])
            .await
            .contains("answered")
    );
    assert!(run(&["test.version"]).await.contains("answered"));
    let token = fs::read_to_string(dir.path().join("token")).unwrap();
    dir.write("token", format!("{token}00"));
    assert!(run(&["test.version"]).await.contains("Authentication error"));
    assert!(log.has("cannot look up") && !log.has(&token));
    dir.write("token", &token);
    fs::remove_file(dir.path().join(format!("drawer-{token}"))).unwrap();
    assert!(run(&["test.version"]).await.contains("Authentication error"));
}

testkit::versions!(a_sites_own_back_end_gives_groups_rules_and_tokens);
