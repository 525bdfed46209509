//! What a configuration asks of Salt's Python.

use std::path::Path;
use std::time::Duration;

use salt_proto::{Map, Value};

use crate::config::{ConfigError, MasterConfig, Options, is_set, texts};
use crate::master::Ports;
use crate::services::{PillarFiles, SaltRelease};

/// With any of these set, only Salt can compile a pillar.
const FOR_ALL_PILLAR: [&str; 5] =
    ["ext_pillar", "decrypt_pillar", "pillar_opts", "renderer_whitelist", "renderer_blacklist"];
/// The same holds if one of these has a value that [`PillarFiles`] refuses.
const FOR_SOME_VALUES: [&str; 4] =
    ["renderer", "pillar_source_merging_strategy", "jinja_env", "jinja_sls_env"];
const FOR_OTHER_WORK: [&str; 7] = [
    "master_tops",
    "fileserver_events",
    "reactor",
    "engines",
    "schedule",
    "event_return",
    "ext_job_cache",
];
/// Far above the `worker_threads` of any real master.
const MAX_WORKERS: usize = 1024;

#[derive(Debug)]
pub(super) struct Settings {
    /// The options that cannot be honoured without Python.
    pub(super) needs: Vec<&'static str>,
    /// The first option for which every pillar goes to Salt.
    pub(super) all_pillar: Option<&'static str>,
    pub(super) on_demand: Vec<String>,
    /// `fileserver_backend`, by the names of Salt's modules.
    pub(super) back_ends: Vec<String>,
    pub(super) has_tops: bool,
    /// Unless it is `local_cache`.
    pub(super) master_job_cache: Option<String>,
    pub(super) ext_job_cache: Option<String>,
    /// Whether tokens are kept somewhere else than in files.
    pub(super) keeps_tokens: bool,
    /// Whether `peer_run` allows more than the runner that is built in.
    pub(super) has_peer_runners: bool,
    pub(super) workers: usize,
    pub(super) module_timeout: Duration,
    pub(super) runner_timeout: Duration,
    pub(super) idle_timeout: Duration,
}

impl Settings {
    /// Leaves `config` with what the standard services are to implement. Blocks.
    pub(super) fn take_from(config: &mut MasterConfig) -> Result<Self, ConfigError> {
        config.options.implement(crate::config::run_by_python());
        // The values are not read one by one, since Salt's own may hold `sdb://` references.
        let written = config.options.to_map();
        let has = |name: &&str| written.get(name).is_some_and(is_set);
        let mut needs: Vec<_> = FOR_ALL_PILLAR.into_iter().filter(has).collect();
        while let Some(name) = refused_for_pillar(config).filter(|name| !needs.contains(name)) {
            needs.push(name);
            config.options.set(name, ());
        }
        let all_pillar = needs.first().copied();
        needs.extend(FOR_OTHER_WORK.into_iter().filter(has));

        let options = &config.options;
        let mut back_ends = names(options, "fileserver_backend", &["roots"])?;
        for name in &mut back_ends {
            if matches!(name.as_str(), "git" | "hg" | "svn" | "minion") {
                name.push_str("fs");
            }
        }
        needs.extend(back_ends.iter().any(|name| name != "roots").then_some("fileserver_backend"));
        let other_than = |name, default: &str| -> Result<_, ConfigError> {
            Ok(options.get::<String>(name)?.filter(|it| !it.is_empty() && it != default))
        };
        let master_job_cache = other_than("master_job_cache", "local_cache")?;
        needs.extend(master_job_cache.as_ref().map(|_| "master_job_cache"));
        let token_store = match SaltRelease::of(config)? {
            SaltRelease::V3008 if has(&"eauth_tokens.cache_driver") => "eauth_tokens.cache_driver",
            SaltRelease::V3008 => "cache",
            _ => "eauth_tokens",
        };
        let keeps_tokens = has(&"external_auth") && other_than(token_store, "localfs")?.is_some();
        needs.extend(keeps_tokens.then_some(token_store));

        let workers = options.get("worker_threads")?.unwrap_or(5);
        Ok(Self {
            needs,
            all_pillar,
            on_demand: match written.get("on_demand_ext_pillar") {
                None => vec!["libvirt".into(), "virtkey".into()],
                Some(_) => names(options, "on_demand_ext_pillar", &[])?,
            },
            back_ends,
            has_tops: has(&"master_tops"),
            master_job_cache,
            ext_job_cache: has(&"ext_job_cache")
                .then(|| other_than("ext_job_cache", ""))
                .transpose()?
                .flatten(),
            keeps_tokens,
            has_peer_runners: written.get("peer_run").is_some_and(allows_other_runners),
            workers: usize::clamp(workers, 1, MAX_WORKERS),
            module_timeout: seconds(options, "salt_module_timeout", Duration::from_mins(5))?,
            runner_timeout: seconds(options, "salt_runner_timeout", Duration::from_hours(24))?,
            idle_timeout: seconds(options, "salt_helper_idle_timeout", Duration::from_mins(5))?,
        })
    }
}

fn refused_for_pillar(config: &MasterConfig) -> Option<&'static str> {
    let error = PillarFiles::from_config(config).err()?;
    FOR_SOME_VALUES.into_iter().find(|name| error.option() == Some(name))
}

fn allows_other_runners(peer_run: &Value) -> bool {
    let rules = peer_run.as_map().into_iter().flatten().filter_map(|(_, rules)| rules.as_list());
    rules.flatten().any(|rule| rule.as_str() != Some("match.compound_matches"))
}

fn names(options: &Options, name: &str, default: &[&str]) -> Result<Vec<String>, ConfigError> {
    let names = texts(options.get(name)?.unwrap_or_default());
    let names = names.ok_or_else(|| options.invalid(name, "a list of names"))?;
    Ok(if names.is_empty() { default.iter().map(|&it| it.into()).collect() } else { names })
}

fn seconds(options: &Options, name: &str, default: Duration) -> Result<Duration, ConfigError> {
    let Some(seconds) = options.get(name)? else { return Ok(default) };
    let time = Duration::try_from_secs_f64(seconds).ok().filter(|time| !time.is_zero());
    let time = time.ok_or_else(|| options.invalid(name, "a number of seconds above zero"))?;
    Ok(time.min(crate::runtime::tasks::FOREVER))
}

/// The options for Salt: those that the master has loaded, and the final values of a few.
pub(super) fn options_for_salt(
    config: &MasterConfig,
    ports: &[Ports],
    main_file: &Path,
    back_ends: &[String],
) -> Value {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let mut written =
        config.options.to_map().with("conf_file", text(main_file)).with("id", &*config.id);
    written.insert("fileserver_backend", back_ends.to_vec());
    // Session keys are derived from its secret, and `pillar_opts` would send that to minions.
    written.remove("nats_cluster");

    let mut in_use = Map::new();
    for (name, path) in [
        ("pki_dir", &config.pki_dir),
        ("cachedir", &config.cachedir),
        ("sock_dir", &config.sock_dir),
    ] {
        let path = path.as_ref().and_then(|path| std::path::absolute(path).ok());
        in_use.extend(path.map(|path| (name, text(&path))));
    }
    if let Some(ports) = ports.first() {
        in_use.extend([
            ("ret_port", ports.requests.port()),
            ("publish_port", ports.publishes.port()),
        ]);
    }
    vec![written, in_use].into()
}
