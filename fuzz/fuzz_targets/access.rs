//! Any rules and any job are read or refused, and a job that is authorised is in its user's name.
//! The input is the rules as JSON, a line end, and the job as JSON.
#![no_main]

use std::sync::LazyLock;

use saltstack_sdk::Job;
use saltstack_sdk::access::{Rules, User};
use saltstack_sdk::testing::Fleet;
use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());
static FLEET: LazyLock<Fleet> =
    LazyLock::new(|| RUNTIME.block_on(Fleet::start(2, |it| it, |_, it| it)).unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((rules, job)) = str::from_utf8(input).ok().and_then(|it| it.split_once('\n')) else {
        return;
    };
    let rules = serde_json::from_str::<serde_json::Value>(rules).map(Rules::new);
    let (Ok(Ok(rules)), Ok(job)) = (rules, serde_json::from_str::<Job>(job)) else { return };
    let (allows_nothing, master) = (rules.is_empty(), FLEET.master());

    if let Ok(job) = RUNTIME.block_on(User::new("ada", rules).authorize(job, master)) {
        assert!(!allows_nothing);
        assert_eq!(serde_json::to_value(&job).unwrap()["fields"]["user"], "ada");
    }
});
