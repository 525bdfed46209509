//! What keeps a function from running: the options that restrict modules, and blackouts.

use salt_proto::{Map, Value};

use super::job::Job;
use crate::Failure;
use crate::config::{ConfigError, Options, is_set, one_or_more};
use crate::minion::blackout::Blackout;

/// Salt's options name a module by its file, which for these is not the name that jobs use.
const FILE_NAMES: [(&str, &str); 2] = [("cmd", "cmdmod"), ("sys", "sysmod")];

/// `disable_modules` and `whitelist_modules`.
#[derive(Default)]
pub(super) struct Restrictions {
    disabled: Vec<String>,
    whitelist: Vec<String>,
}

impl Restrictions {
    pub(super) fn of(options: &Options) -> Result<Self, ConfigError> {
        let (disabled, whitelist) = ("disable_modules", "whitelist_modules");
        Ok(Self { disabled: options.texts(disabled)?, whitelist: options.texts(whitelist)? })
    }

    pub(super) fn allow(&self, function: &str) -> bool {
        !self.disable(function) && (self.whitelist.is_empty() || names(&self.whitelist, function))
    }

    pub(super) fn disable(&self, function: &str) -> bool {
        names(&self.disabled, function)
    }
}

fn names(list: &[String], function: &str) -> bool {
    let module = module_of(function);
    let is_its_file = |name: &str| FILE_NAMES.contains(&(module, name));
    list.iter().any(|name| name == module || name == function || is_its_file(name))
}

pub(super) fn module_of(function: &str) -> &str {
    function.split_once('.').map_or(function, |(module, _)| module)
}

/// Fails if the job may not call the function now.
pub(super) fn admit(job: &Job, function: &str) -> Result<(), Failure> {
    let blocks = |settings: &Map| Blackout::of(settings).is_some_and(|it| !it.allows(function));
    let (pillar, grains) = (job.uplink.pillar(), job.uplink.session.profile().grains());
    if function != "saltutil.refresh_pillar"
        && (pillar.is_some_and(|it| blocks(&it)) || blocks(&grains))
    {
        return Err(
            "Minion in blackout mode: `minion_blackout` in its pillar or grains allows only \
                    saltutil.refresh_pillar and the `minion_blackout_whitelist`"
                .into(),
        );
    }
    job.publication.fields.get("module_executors").map_or(Ok(()), check_executors)
}

/// An executor can run a function as another user, later or in a container. To run it here and now
/// instead would be wrong.
fn check_executors(named: &Value) -> Result<(), Failure> {
    let other = one_or_more(named).iter().find(|executor| executor.as_str() != Some("direct_call"));
    match other.filter(|_| is_set(named)) {
        Some(other) => {
            Err(format!("Executor '{}' is not available", other.to_python_text()).into())
        }
        None => Ok(()),
    }
}
