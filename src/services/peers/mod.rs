mod results;

use std::fmt;
use std::sync::Arc;

use salt_proto::commands::{GetPeerReturns, PeerJob, PeerPublish, PeerRun, RevokeKey};
use salt_proto::{Call, Calls, Excerpt, MinionId, Target, Value};
use salt_transport::lock::Mutex;
use serde::Serialize;

use self::results::Results;
use super::{RunnerContext, RunnerSource, Runners};
use crate::access::{Acl, Blacklist, RunnerKind};
use crate::config::{ConfigError, MasterConfig, parse_arguments};
use crate::master::{MasterEvent, PublishError, Service, Setup};
use crate::runtime::hook::{Hook, hook};
use crate::{Failure, Job, Master, Request};

/// The total length of a call's function names and `no_parse` keywords. This and the number of
/// arguments are far above what anyone types.
const MAX_NAME_BYTES: usize = 2048;
const MAX_WORDS: usize = 10_000;
/// A certificate request takes a few KiB.
const MAX_ARGUMENT_BYTES: usize = 4 << 20;

/// Lets minions run jobs on one another (`publish.publish`), call functions of the master
/// (`publish.runner`) and withdraw their keys, as far as the configuration allows.
///
/// It has one runner of its own, `match.compound_matches`, which x509 signing policies use.
///
/// ```no_run
/// # use saltstack_sdk::{Master, config::MasterConfig, services::Peers};
/// # async fn run() -> Result<(), saltstack_sdk::Failure> {
/// let config = MasterConfig::load("/etc/salt")?;
/// let peers = Peers::from_config(&config)?.runner(async |asked| match &*asked.call.function {
///     "site.whoami" => Ok(asked.minion),
///     other => Err(format!("there is no runner {other}").into()),
/// });
/// let master = Master::builder(config).service(peers).start().await?;
/// # Ok(()) }
/// ```
pub struct Peers {
    publish: Acl,
    run: Acl,
    blacklist: Blacklist,
    may_revoke: bool,
    runners: Runners,
    runner: Option<Hook<RunnerCall, Value>>,
    results: Mutex<Results>,
}

/// A minion's call of one of the master's functions, which `peer_run` allows.
#[derive(Debug)]
#[non_exhaustive]
pub struct RunnerCall {
    /// Who calls.
    pub minion: MinionId,
    /// The function and its arguments.
    pub call: Call,
    /// The master. This handle and its clones do not keep it running.
    pub master: Master,
}

impl Default for Peers {
    fn default() -> Self {
        Self::new()
    }
}

impl Peers {
    /// Lets no minion send a job or call a runner yet, and lets each withdraw its own key.
    pub fn new() -> Self {
        let (publish, run, blacklist, runners, results) = Default::default();
        Self { publish, run, blacklist, may_revoke: true, runners, runner: None, results }
    }

    /// Reads `peer`, `peer_run`, `allow_minion_key_revoke` and the `modules` of
    /// `publisher_acl_blacklist`.
    pub fn from_config(config: &MasterConfig) -> Result<Self, ConfigError> {
        let options = &config.options;
        Ok(Self {
            publish: Acl::for_minions(options, "peer")?.unwrap_or_default(),
            run: Acl::for_minions(options, "peer_run")?.unwrap_or_default(),
            blacklist: Blacklist::read(options)?,
            may_revoke: options.get("allow_minion_key_revoke")?.unwrap_or(true),
            ..Self::new()
        })
    }

    /// Says which minions may send which jobs, as `peer` does.
    #[must_use]
    pub fn allow_jobs(self, publish: Acl) -> Self {
        Self { publish, ..self }
    }

    /// Says which minions may call which runners, as `peer_run` does.
    #[must_use]
    pub fn allow_runners(self, run: Acl) -> Self {
        Self { run, ..self }
    }

    /// Forbids its functions to every minion.
    #[must_use]
    pub fn blacklist(self, blacklist: Blacklist) -> Self {
        Self { blacklist, ..self }
    }

    /// Sets whether a minion may withdraw its own key.
    #[must_use]
    pub fn allow_key_revoke(self, may_revoke: bool) -> Self {
        Self { may_revoke, ..self }
    }

    /// Serves these runners, ahead of those that are added later. No minion can call a wheel function.
    #[must_use]
    pub fn runners(self, runners: impl RunnerSource) -> Self {
        Self { runners: self.runners.source(runners), ..self }
    }

    /// Runs the other functions that `peer_run` allows. Its captures are cloned for each call.
    #[must_use]
    pub fn runner<R: Serialize, F, Fut>(self, runner: F) -> Self
    where
        F: FnOnce(RunnerCall) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        Self {
            runner: Some(hook(async move |call| Ok(Value::encode(&runner(call).await?)?))),
            ..self
        }
    }

    /// Whether the application has supplied any runner.
    #[cfg(all(unix, feature = "python"))]
    pub(super) fn has_runners(&self) -> bool {
        self.runner.is_some() || !self.runners.is_empty()
    }

    async fn publish(self: Arc<Self>, request: Request<PeerPublish>) -> Result<PeerJob, Failure> {
        let (master, minion) = (request.master().clone(), request.minion().clone());
        let (rules, function) =
            (self.publish.rules_of(minion.as_str()), Excerpt::of(&request.function));
        let refuse = || {
            tracing::warn!(%function, "refused a job: `peer` does not allow it for this target");
            Ok(PeerJob::default())
        };
        if rules.is_empty() {
            return refuse();
        }
        check_size(&request.function, &request.words, &request.no_parse)?;
        let (target, timeout, returners) =
            (request.target()?, request.timeout(), request.returners.clone());
        let calls = master
            .pool()
            .sized(parse_cost(&request.words), move || calls(request.into_body()))
            .await;
        if calls.iter().any(|call| call.function.starts_with("publish.")) {
            return refuse();
        }
        if self.blacklist.forbids(&calls) {
            tracing::warn!(%function, "refused a job: `publisher_acl_blacklist` forbids it");
            return Ok(PeerJob::default());
        }
        // With patterns, a minion could guess another's pillar a character at a time.
        let exact = target.clone().with_exact_pillar();
        let matched = master.select(&exact).await?.matched;
        let target = if exact == target { target } else { Target::list(&matched) };
        let Some(target) = rules.permit(&calls, &target, &matched, &master).await else {
            return refuse();
        };

        let jid = master.new_jid();
        self.results.lock().expect(&jid, &minion, timeout);
        let job =
            Job::from_calls(target, calls).jid(jid.clone()).field(results::REQUESTER, &minion);
        let mut answer = PeerJob::default();
        match master.publish(job.field("ret", returners).user(&format!("peer:{minion}"))).await {
            Ok(outcomes) => {
                (answer.jid, answer.minions) =
                    (Some(jid), outcomes.selection().expected().cloned().collect())
            }
            Err(PublishError::NoMatch) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(answer)
    }

    async fn run(self: Arc<Self>, request: Request<PeerRun>) -> Result<Value, Failure> {
        let (master, minion) = (request.master().clone(), request.minion().clone());
        let rules = self.run.rules_of(minion.as_str());
        let PeerRun { function, words, no_parse, .. } = request.into_body();
        let words = if rules.is_empty() { Vec::new() } else { words };
        check_size(&function, &words, &no_parse)?;
        let call = master
            .pool()
            .sized(parse_cost(&words), move || call(&function, words, &no_parse))
            .await;
        if !rules.allow_anywhere(&call) {
            tracing::warn!(function = %Excerpt::of(&call.function), "refused a call: `peer_run` does not allow it");
            return Ok(Value::Map(Default::default()));
        }
        if call.function == "match.compound_matches" {
            return compound_matches(&master, call).await;
        }
        let mut context = RunnerContext::new(
            &master,
            RunnerKind::Runner,
            &call.function,
            &format!("peer:{minion}"),
        );
        context.minion = Some(minion.clone());
        if let Some(result) = self.runners.call(context, call.arguments.clone()).await? {
            return Ok(result);
        }
        match &self.runner {
            Some(runner) => runner(RunnerCall { minion, call, master }).await,
            None => Err(format!("the application supplies no runner for {}", call.function).into()),
        }
    }

    async fn revoke(self: Arc<Self>, request: Request<RevokeKey>) -> Result<Value, Failure> {
        if !self.may_revoke {
            return Err("`allow_minion_key_revoke` is off".into());
        }
        request.master().keys().delete(request.minion()).await?;
        Ok(true.into())
    }
}

/// Parsing YAML is many times slower than encrypting the same bytes.
fn parse_cost(words: &[Value]) -> usize {
    words.iter().map(Value::weight).sum::<usize>().saturating_mul(32)
}

/// Bounds a call before it is parsed, since each comma, space and alias can become a value that is
/// many times its size.
fn check_size(function: &str, words: &[Value], no_parse: &[String]) -> Result<(), Failure> {
    let names = function.len() + no_parse.iter().map(|name| 1 + name.len()).sum::<usize>();
    let spaced = words.iter().filter(|_| function.contains(',')).filter_map(Value::as_str);
    let count = words.len() + spaced.flat_map(str::split_whitespace).count();
    let over = if names > MAX_NAME_BYTES {
        format!("{MAX_NAME_BYTES} bytes of names")
    } else if count > MAX_WORDS {
        format!("{MAX_WORDS} arguments")
    } else if words.iter().map(Value::weight).sum::<usize>() > MAX_ARGUMENT_BYTES {
        format!("{} MiB of arguments", MAX_ARGUMENT_BYTES >> 20)
    } else {
        return Ok(());
    };
    Err(format!("the call has over {over}").into())
}

fn call(function: &str, words: Vec<Value>, no_parse: &[String]) -> Call {
    let no_parse: Vec<_> = no_parse.iter().map(String::as_str).collect();
    Call::new(function, parse_arguments(words, &no_parse))
}

fn calls(PeerPublish { function, words, no_parse, .. }: PeerPublish) -> Calls {
    if !function.contains(',') {
        return Calls::One(call(&function, words, &no_parse));
    }
    // Each function then has one word, with spaces between its arguments.
    let mut words = words.iter().map(|word| {
        word.as_str().unwrap_or_default().split_whitespace().map(Value::from).collect()
    });
    Calls::Several(
        function
            .split(',')
            .map(|function| call(function, words.next().unwrap_or_default(), &no_parse))
            .collect(),
    )
}

async fn compound_matches(master: &Master, call: Call) -> Result<Value, Failure> {
    #[derive(serde::Deserialize)]
    struct Question {
        expr: String,
        minion_id: MinionId,
    }
    let Question { expr, minion_id } = call.arguments.decode()?;
    let selection = master.select(&Target::compound(expr).with_exact_pillar()).await;
    let matches = selection.is_ok_and(|selection| selection.matched.contains(&minion_id));
    let result = if matches { Value::from(&minion_id) } else { false.into() };
    Ok(salt_proto::Map::new().with("res", result).into())
}

impl Service for Peers {
    async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
        let this = Arc::new(self);
        let [publisher, poller, runner, revoker] = [(); 4].map(|()| Arc::clone(&this));
        setup.route(move |request| publisher.publish(request));
        setup.route(move |request| runner.run(request));
        setup.route(move |request| revoker.revoke(request));
        setup.route(async move |request: Request<GetPeerReturns>| {
            let returns = poller.results.lock().of(&request.jid, request.minion());
            let size = returns.iter().map(|returned| returned.weight()).sum();
            Ok(request.master().pool().sized(size, move || results::to_reply(&returns)).await)
        });
        if !this.publish.is_empty() {
            let mut events = setup.master().subscribe();
            setup.spawn(async move {
                while let Some(event) = events.next().await {
                    match event {
                        MasterEvent::Published(published) => {
                            this.results.lock().note(&published.job)
                        }
                        MasterEvent::Returned(returned) => this.results.lock().add(returned),
                        MasterEvent::Missed(count) => {
                            tracing::warn!(count, "peers may have missed returns")
                        }
                        _ => {}
                    }
                }
            });
        }
        Ok(())
    }
}

impl fmt::Debug for Peers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peers")
            .field("peer", &self.publish)
            .field("peer_run", &self.run)
            .finish_non_exhaustive()
    }
}
