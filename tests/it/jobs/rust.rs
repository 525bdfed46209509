//! How the library fits a program on anyhow and serde.

use std::time::SystemTime;

use anyhow::{Context as _, Result, bail};
use saltstack_sdk::access::Rules;
use saltstack_sdk::commands::{FileEnvs, JobReturn, PillarRequest};
use saltstack_sdk::master::{Next, Presence, PublishError, Published, Raw, Returned};
use saltstack_sdk::testing::Pair;
use saltstack_sdk::{Request, Value, adapt};
use testkit::json;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_program_on_anyhow_needs_no_conversions() -> Result<()> {
    async fn pillar(request: Request<PillarRequest>) -> Result<Map> {
        Ok(Map::new().with("name", request.minion()))
    }
    async fn layer(request: Request<Raw>, next: Next) -> Result<Value> {
        Ok(next.run(request).await?)
    }
    async fn audit(published: Arc<Published>) -> Result<()> {
        if published.job.user() == Some("eve") { bail!("not eve") } else { Ok(()) }
    }
    async fn port(_: Context, text: String) -> Result<u16> {
        text.parse().context("no port")
    }
    async fn environments(_: Request<FileEnvs>) -> Result<Vec<String>> {
        bail!("no database")
    }

    let pair = Pair::start(
        |master| master.pillar(adapt(pillar)).layer(adapt(layer)).before_publish(adapt(audit)),
        |minion| minion.function("port", adapt(port)),
    );
    let pair = pair.await?;
    assert_eq!(pair.minion().pillar().context("no pillar")?["name"], "minion".into());
    assert_eq!(pair.run(pair.job("port").arg("80")).await?.value, 80.into());
    let failed = pair.run(pair.job("port").arg("http")).await?;
    assert_eq!(
        failed.value,
        "ERROR executing 'port': no port: invalid digit found in string".into()
    );
    let refused = anyhow::Error::from(pair.run(pair.job("port").user("eve")).await.unwrap_err());
    assert_eq!(format!("{refused:#}"), "the job was refused: not eve");

    assert!(Rules::delegated(None)?.is_none());
    pair.master().report_return(id("far"), JobReturn::new(pair.master().new_jid(), 1)).await?;
    assert_eq!(
        environments(pair.request(FileEnvs::default())?).await.unwrap_err().to_string(),
        "no database"
    );
    assert_eq!(port(pair.context("port")?, "443".into()).await?, 443);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn arguments_are_anything_that_serializes() {
    #[derive(serde::Serialize)]
    struct Package {
        name: &'static str,
        ports: [u16; 2],
    }
    let job = work().arg(Package { name: "nginx", ports: [80, 443] }).kwarg("data", vec![0xff_u8]);
    let arguments = &job.calls().as_slice()[0].arguments;
    assert_eq!(json!(arguments.positional), json!([{"name": "nginx", "ports": [80, 443]}]));
    assert_eq!(arguments.keywords["data"], Value::Bytes(vec![0xff]));

    let (fleet, runs) = fleet(&["web1"], |master| master).await;
    let unfit = work().arg(BTreeMap::from([((1, 2), "a list cannot be a key")]));
    for job in [unfit.clone(), unfit.batch(1)] {
        assert!(matches!(fleet.master().publish(job).await, Err(PublishError::Unsendable(_))));
    }
    assert!(runs.ids().is_empty());
}

#[track_caller]
fn assert_json<T>(value: T, expected: testkit::Value)
where
    T: serde::Serialize + serde::de::DeserializeOwned + PartialEq + std::fmt::Debug,
{
    assert_eq!(json!(value), expected);
    assert_eq!(serde_json::from_str::<T>(&expected.to_string()).unwrap(), value);
    assert_eq!(Value::encode(&value).unwrap().decode::<T>().unwrap(), value);
}

#[test]
fn jobs_targets_outcomes_and_presence_go_through_serde() {
    let target = Target::grain("os|Debian").with_delimiter("|");
    assert_json(target.clone(), json!({"tgt": "os|Debian", "tgt_type": "grain", "delimiter": "|"}));
    let job =
        Job::new(Target::list(["a"]), "pkg.install").arg("vim").kwarg("refresh", true).user("ada");
    assert_json(
        job.batch_percent(12.5).batch_wait(MINUTE).max_failures(1).hold_for(MINUTE).only([id("a")]),
        json!({
            "tgt": ["a"], "tgt_type": "list", "fun": "pkg.install", "arg": ["vim"], "kwarg": {"refresh": true},
            "fields": {"user": "ada"}, "only": ["a"], "batch": "12.5%", "batch_wait": 60.0,
            "max_failures": 1, "hold_for": 60.0,
        }),
    );
    let returned = Returned::new(id("a"), JobReturn::new(1.into(), vec![true]));
    assert_json(
        Outcome::Returned(returned.into()),
        json!({"outcome": "returned", "minion": "a", "result": {"jid": "1", "return": [true]}, "unprompted": false}),
    );
    let seen = Presence::LastSeen(SystemTime::UNIX_EPOCH + MINUTE);
    assert_json(
        Outcome::NoAnswer { minion: id("a"), reason: Silence::Unresponsive(seen) },
        json!({"outcome": "no_answer", "minion": "a", "reason": {"unresponsive": {"last_seen": "1970-01-01T00:01:00Z"}}}),
    );
    assert_json(Presence::Connected, json!("connected"));
}

#[test]
fn a_job_in_json_needs_two_fields_and_takes_no_misspelt_one() {
    let read = |extra: testkit::Value| {
        let mut fields = json!({"tgt": "web*", "fun": "work"});
        fields.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        serde_json::from_value::<Job>(fields).map_err(|error| error.to_string())
    };
    assert_eq!(read(json!({})), Ok(work()));
    assert_eq!(read(json!({"batch": 2, "timeout": 60})), Ok(work().batch(2).timeout(MINUTE)));
    for (extra, why) in [
        (json!({"max_failure": 0}), "unknown field `max_failure`"),
        (json!({"batch": "half"}), "`batch` must be"),
        (json!({"batch": -1}), "`batch` must be"),
        (json!({"deadline": -1}), "`deadline` must be"),
        (json!({"tgt_type": "regex"}), "regex"),
    ] {
        assert!(read(extra).unwrap_err().contains(why), "{why}");
    }
}
