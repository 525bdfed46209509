//! Numbers in quotes, and text that looks like a number.

use std::collections::BTreeMap;

use salt_proto::Value;
use saltstack_sdk::config::MasterConfig;
use saltstack_sdk::services::JobCache;

use super::{folder, master, minion, refusal};

const LIKE_NUMBERS: [&str; 8] = ["007", "1234", "12:30", "1_000", "0x1f", "1.10", "+5", ".inf"];

fn cluster(more: &str) -> String {
    let secret = "07".repeat(32);
    format!("nats_cluster:\n name: a\n servers: nats://127.0.0.1:1\n secret: {secret}\n {more}")
}

#[test]
fn every_number_may_be_in_quotes() {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Pool {
        size: Option<u8>,
        shares: Vec<f64>,
        code: String,
    }
    let config = master(
        "keep_jobs_seconds: \"3600\"\nown: {a: {size: ' 5', shares: ['0.5', 1_0], code: 007}}",
    );
    let _ = JobCache::from_config(&config).unwrap();
    assert_eq!(config.options.get::<u32>("keep_jobs_seconds").unwrap(), Some(3600));
    let pools: BTreeMap<String, Pool> = config.options.get("own").unwrap().unwrap();
    assert_eq!(pools["a"], Pool { size: Some(5), shares: vec![0.5, 10.0], code: "007".into() });

    let error = master("own: {a: '300'}").options.get::<BTreeMap<String, u8>>("own").unwrap_err();
    assert!(error.to_string().ends_with("`own`: a: expected u8, found text"), "{error}");
}

#[test]
fn a_secret_that_looks_like_a_number_is_kept_as_typed() {
    for typed in LIKE_NUMBERS {
        let text = cluster(&format!("user: {typed}\n password: {typed}\n token: {typed}"));
        let config = master(&format!("{text}\nown: {typed}"));
        let cluster = config.nats_cluster.unwrap();
        for read in
            [cluster.user, cluster.password, cluster.token, config.options.get("own").unwrap()]
        {
            assert_eq!(read.as_deref(), Some(typed));
        }
    }
}

#[test]
fn a_secret_that_looks_like_a_boolean_is_refused_with_the_remedy() {
    let refusal = refusal(&[("master", &cluster("token: off"))]);
    assert!(
        refusal.ends_with("`nats_cluster.token`: expected text; put it in quotes"),
        "{refusal}"
    );
    let error = master("own: yes").options.get::<String>("own").unwrap_err();
    assert!(error.to_string().ends_with("put it in quotes"), "{error}");
}

#[test]
fn a_spelling_survives_the_merging_of_files() {
    let dir = folder(&[("master.d/a.conf", "own: [007]"), ("master.d/b.conf", "own: [1.10]")]);
    let options = MasterConfig::load(&dir).unwrap().options;
    assert_eq!(options.get::<Vec<String>>("own").unwrap().unwrap(), ["007", "1.10"]);
    assert_eq!(options.get::<Value>("own").unwrap().unwrap().to_string(), "[7, 1.1]");
}

#[test]
fn numbers_data_and_names_that_salt_shares_are_read_as_salt_reads_them() {
    let config = minion("id: 007\nsaltenv: 1.10\nmaster_port: 14_506\ngrains: {rack: [007]}");
    assert_eq!((config.id.as_str(), config.saltenv.as_deref()), ("7", Some("1.1")));
    assert_eq!((config.master_port, &*config.grains.to_string()), (14506, r#"{"rack": [7]}"#));
}
