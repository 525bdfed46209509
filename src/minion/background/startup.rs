//! `startup_states`: a state run when the minion has its first pillar.

use std::sync::Arc;

use salt_proto::{Arguments, Call, Value};

use crate::config::{ConfigError, Options, is_set};
use crate::minion::core::Core;
use crate::minion::uplink::Uplink;

const OPTION: &str = "startup_states";

pub(in crate::minion) struct Startup(Option<Box<Call>>);

impl Startup {
    pub(in crate::minion) fn of(options: &Options) -> Result<Self, ConfigError> {
        let kind = options
            .get::<Value>(OPTION)?
            .filter(|it| is_set(it) && !options.is_implemented(OPTION));
        let (function, argument) = match kind.as_ref().map(Value::as_str) {
            None => return Ok(Self(None)),
            Some(Some("sls")) => ("state.sls", options.get("sls_list")?),
            Some(Some("top")) => ("state.top", options.get("top_file")?),
            Some(Some(_)) => ("state.highstate", None),
            Some(None) if kind == Some(true.into()) => ("state.highstate", None),
            Some(None) => return Err(options.invalid(OPTION, "`highstate`, `sls` or `top`")),
        };
        let arguments = Arguments { positional: Vec::from_iter(argument), ..Arguments::default() };
        Ok(Self(Some(Call::new(function, arguments).into())))
    }

    pub(in crate::minion) fn function(self) -> Option<String> {
        self.0.map(|call| call.function)
    }

    #[cfg_attr(not(feature = "schedule"), expect(unused_variables))]
    pub(super) fn run(self, core: &Core, uplink: &Arc<Uplink>) {
        let Some(call) = self.0 else { return };
        #[cfg(feature = "schedule")]
        if core.jobs.may_have(&call.function) {
            let job = crate::minion::schedule::publication(core, *call);
            return core.jobs.start_scheduled(uplink, job, Some(salt_proto::Jid::unprompted()));
        }
        tracing::warn!(
            "ignored `{OPTION}`: it needs `{}` and the feature `schedule`",
            call.function
        );
    }
}
