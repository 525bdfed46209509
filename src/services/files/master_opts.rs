//! `_master_opts`: the master's options for how minions compile states.

use salt_proto::{Map, Value};

use crate::Failure;
use crate::config::MasterConfig;

pub(super) struct StateOptions {
    about_environments: Map,
    all: Map,
}

impl StateOptions {
    pub(super) fn new(config: &MasterConfig) -> Result<Self, Failure> {
        let fill = |mut reply: Map, defaults: Map| {
            for (name, default) in defaults {
                let written = config.options.get::<Value>(name.as_str().unwrap_or_default())?;
                reply.insert(name, written.unwrap_or(default));
            }
            Ok::<_, Failure>(reply)
        };
        let about_environments = fill(
            Map::new(),
            Map::new()
                .with("top_file_merging_strategy", "merge")
                .with("env_order", nothing())
                .with("default_top", "base"),
        )?;
        let all = fill(
            about_environments.clone().with("nodegroups", Value::encode(&config.nodegroups)?),
            Map::new()
                .with("renderer", "jinja|yaml")
                .with("failhard", false)
                .with("state_top", "top.sls")
                .with("state_top_saltenv", ())
                .with("state_auto_order", true)
                .with("state_events", false)
                .with("state_aggregate", false)
                .with("jinja_env", Map::new())
                .with("jinja_sls_env", Map::new())
                .with("jinja_lstrip_blocks", false)
                .with("jinja_trim_blocks", false),
        )?;
        Ok(Self { about_environments, all })
    }

    pub(super) fn reply(&self, environments: Vec<String>, env_only: bool) -> Map {
        // Minions learn the names, and not where the folders are.
        let roots: Map = environments.into_iter().map(|name| (name, nothing())).collect();
        if env_only { &self.about_environments } else { &self.all }
            .clone()
            .with("file_roots", roots)
    }
}

fn nothing() -> Value {
    Value::List(Vec::new())
}
