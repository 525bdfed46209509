//! The functions that every minion has, because Salt's tools rely on them.

use std::collections::{BTreeMap, BTreeSet};

use salt_proto::target::Glob;
use salt_proto::{Arguments, Map, Value};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Context;
use super::registry::Registry;
use super::rules::module_of;
use crate::Failure;
use crate::minion::grains::SaltVersion;

#[derive(Clone, Copy)]
pub(super) enum BuiltIn {
    Ping,
    Version,
    FindJob,
    Running,
    IsRunning,
    KillJob,
    SignalJob,
    KillAllJobs,
    RefreshPillar,
    Listing(Listing),
}

/// The functions that tell of the others.
#[derive(Clone, Copy)]
pub(super) enum Listing {
    Functions,
    Modules,
    Descriptions,
}

#[rustfmt::skip]
pub(super) const TABLE: [(&str, BuiltIn, &str); 14] = [
    ("test.ping", BuiltIn::Ping, "Returns true."),
    ("test.version", BuiltIn::Version, "Gives the release of Salt that this minion follows."),
    ("saltutil.find_job", BuiltIn::FindJob,
        "JID: Describes a job that is waiting or running, or whose return is on its way."),
    ("saltutil.running", BuiltIn::Running, "Lists the jobs that are waiting or running."),
    ("saltutil.is_running", BuiltIn::IsRunning,
        "FUN: Lists the waiting or running jobs whose function matches a glob."),
    ("saltutil.kill_job", BuiltIn::KillJob, "JID: Cancels a job, which then returns a failure."),
    ("saltutil.term_job", BuiltIn::KillJob, "JID: The same as saltutil.kill_job."),
    ("saltutil.signal_job", BuiltIn::SignalJob, "JID SIG: Cancels a job, for signal 2, 9 or 15."),
    ("saltutil.kill_all_jobs", BuiltIn::KillAllJobs, "Cancels every job."),
    ("saltutil.term_all_jobs", BuiltIn::KillAllJobs, "The same as saltutil.kill_all_jobs."),
    ("saltutil.refresh_pillar", BuiltIn::RefreshPillar, "Fetches the pillar, and waits for it."),
    ("sys.list_functions", BuiltIn::Listing(Listing::Functions),
        "[MODULE or GLOB]...: Lists functions."),
    ("sys.list_modules", BuiltIn::Listing(Listing::Modules), "[MODULE or GLOB]...: Lists modules."),
    ("sys.doc", BuiltIn::Listing(Listing::Descriptions),
        "[MODULE, FUNCTION or GLOB]...: Describes functions."),
];

/// The functions that jobs can call, with their descriptions.
pub(super) type Catalog<'a> = BTreeMap<&'a str, Option<&'a str>>;

pub(super) fn bind<A: DeserializeOwned>(arguments: Arguments) -> Result<A, Failure> {
    arguments.decode().map_err(|error| format!("invalid arguments: {error}").into())
}

impl BuiltIn {
    pub(super) fn named(function: &str) -> Option<Self> {
        TABLE.iter().find(|(name, ..)| *name == function).map(|(_, built_in, _)| *built_in)
    }

    /// Whether it changes nothing, and so needs no protection from a replay.
    pub(super) fn is_probe(self) -> bool {
        !matches!(self, Self::KillJob | Self::SignalJob | Self::KillAllJobs | Self::RefreshPillar)
    }

    pub(super) async fn call<'a>(
        self,
        context: &Context,
        arguments: Arguments,
        jobs: &Registry,
        catalog: impl FnOnce() -> Catalog<'a>,
    ) -> Result<Value, Failure> {
        #[derive(Deserialize)]
        struct OneJob {
            jid: String,
        }
        #[derive(Deserialize)]
        struct Signal {
            jid: String,
            sig: i64,
        }
        #[derive(Deserialize)]
        struct OneFunction {
            fun: String,
        }
        let kill = |jid: &str| match jobs.kill(jid) {
            true => format!("Job {jid} was cancelled"),
            false => String::new(),
        };
        let all = || jobs.all().into_iter();
        Ok(match self {
            Self::Ping => bind(arguments).map(|()| true)?.into(),
            Self::Version => bind(arguments).map(|()| SaltVersion::of(&context.grains()).0)?.into(),
            Self::FindJob => jobs.describe(&bind::<OneJob>(arguments)?.jid).into(),
            Self::Running => bind(arguments).map(|()| all().map(|job| job.describe()).collect())?,
            Self::IsRunning => {
                let glob = Glob::new(&bind::<OneFunction>(arguments)?.fun);
                let matching = all().filter(|job| job.calls(|name| glob.matches(name)));
                matching.map(|job| job.describe()).collect()
            }
            Self::KillJob => kill(&bind::<OneJob>(arguments)?.jid).into(),
            Self::SignalJob => match bind(arguments)? {
                Signal { jid, sig: 2 | 9 | 15 } => kill(&jid).into(),
                _ => return Err("a job here can only be ended, with signal 2, 9 or 15".into()),
            },
            Self::KillAllJobs => {
                bind::<()>(arguments)?;
                let others = all().filter(|job| job.publication.jid != *context.jid());
                others.map(|job| kill(job.publication.jid.as_str())).collect()
            }
            // The arguments are ignored: in Salt they say only whether to wait, and this always
            // waits.
            Self::RefreshPillar => {
                Box::pin(context.uplink().refresh_pillar()).await.map(|()| true)?.into()
            }
            Self::Listing(listing) => listing.of(catalog(), &bind::<Vec<String>>(arguments)?),
        })
    }
}

impl Listing {
    fn of(self, mut catalog: Catalog<'_>, filters: &[String]) -> Value {
        let filters: Vec<_> = filters.iter().map(|text| (text, Glob::new(text))).collect();
        catalog.retain(|name, _| {
            let is_wanted = |(text, glob): &(&String, Glob)| match self {
                _ if text.contains('*') => glob.matches(name),
                Self::Functions if text.contains('.') => glob.matches(name),
                Self::Functions | Self::Modules => module_of(name) == *text,
                Self::Descriptions => {
                    [name, module_of(name), ""].contains(&text.trim_end_matches('.'))
                }
            };
            filters.is_empty() || filters.iter().any(is_wanted)
        });
        match self {
            Self::Functions => catalog.into_keys().collect(),
            Self::Modules => {
                BTreeSet::from_iter(catalog.into_keys().map(module_of)).into_iter().collect()
            }
            Self::Descriptions => Map::from_iter(catalog).into(),
        }
    }

    /// Adds Salt's answer to this minion's, without the names that are not `allowed`.
    pub(super) fn merge(own: Value, of_salt: Value, allowed: impl Fn(&str) -> bool) -> Value {
        let is_allowed = |name: &Value| name.as_str().is_some_and(&allowed);
        match (own, of_salt) {
            (Value::Map(own), Value::Map(more)) => more
                .into_iter()
                .filter(|(name, _)| is_allowed(name))
                .chain(own)
                .collect::<Map>()
                .into(),
            (Value::List(own), Value::List(more)) => {
                let names = more.iter().filter(|name| is_allowed(name)).chain(&own);
                BTreeSet::from_iter(names.filter_map(Value::as_str)).into_iter().collect()
            }
            (own, _) => own,
        }
    }
}
