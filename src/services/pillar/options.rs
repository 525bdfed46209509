//! Salt's options for pillar.

use std::sync::Arc;

use salt_proto::target::Nodegroups;
use salt_proto::{Map, Value};

use super::PillarFiles;
use super::merge::{MergeStrategy, Merging};
use super::render::Renderer;
use crate::config::{ConfigError, MasterConfig, Options, Part};
use crate::services::{Roots, texts};

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) roots: Roots,
    pub(super) nodegroups: Nodegroups,
    pub(super) merging: Merging,
    pub(super) includes_override_sls: bool,
    pub(super) pillarenv: Option<String>,
    pub(super) pillarenv_from_saltenv: bool,
    pub(super) env_order: Vec<String>,
    pub(super) top_file: String,
    pub(super) renderer: Renderer,
    pub(super) top_whitespace: Whitespace,
    pub(super) sls_whitespace: Whitespace,
}

/// What Jinja does with the space around its tags.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Whitespace {
    pub(super) trim_blocks: bool,
    pub(super) lstrip_blocks: bool,
}

impl Settings {
    pub(super) fn new(roots: Roots) -> Self {
        Self {
            roots,
            nodegroups: Nodegroups::default(),
            merging: Merging::default(),
            includes_override_sls: false,
            pillarenv: None,
            pillarenv_from_saltenv: false,
            env_order: Vec::new(),
            top_file: "top.sls".into(),
            renderer: Renderer::JinjaYaml,
            top_whitespace: Whitespace::default(),
            sls_whitespace: Whitespace::default(),
        }
    }
}

impl PillarFiles {
    /// Compiles from `pillar_roots` as Salt's options say. Blocks, to expand wildcards in them.
    pub fn from_config(config: &MasterConfig) -> Result<Self, ConfigError> {
        let options = &config.options;
        let roots =
            Roots::from_options(options, "pillar_roots", ["/srv/pillar", "/srv/spm/pillar"])?;
        let mut files = Self::new(roots).nodegroups(config.nodegroups.clone());
        let settings = Arc::make_mut(&mut files.settings);
        settings.merging =
            Merging { strategy: strategy(options)?, lists: flag(options, "pillar_merge_lists")? };
        settings.includes_override_sls = flag(options, "pillar_includes_override_sls")?;
        settings.pillarenv = options.get("pillarenv")?;
        settings.pillarenv_from_saltenv = flag(options, "pillarenv_from_saltenv")?;
        settings.env_order = texts(options.get("env_order")?.unwrap_or_default())
            .ok_or_else(|| options.invalid("env_order", "a list of environments"))?;
        if let Some(top) = options.get::<String>("state_top")? {
            settings.top_file = top.trim_start_matches("salt://").trim_start_matches('/').into();
        }
        if let Some(pipe) = options.get::<String>("renderer")? {
            let unsupported = || options.invalid("renderer", "`jinja|yaml` or `yaml`");
            settings.renderer = Renderer::named(&pipe).ok_or_else(unsupported)?;
        }
        settings.top_whitespace = whitespace(options, "jinja_env")?;
        settings.sls_whitespace = whitespace(options, "jinja_sls_env")?;
        options.check(Part::PillarFiles)?;
        Ok(files)
    }
}

fn flag(options: &Options, name: &str) -> Result<bool, ConfigError> {
    Ok(options.get(name)?.unwrap_or(false))
}

fn strategy(options: &Options) -> Result<MergeStrategy, ConfigError> {
    const NAME: &str = "pillar_source_merging_strategy";
    match options.get::<String>(NAME)?.as_deref() {
        None | Some("" | "smart" | "recurse") => Ok(MergeStrategy::Recurse),
        Some("overwrite") => Ok(MergeStrategy::Overwrite),
        Some("none") => Ok(MergeStrategy::OneEnvironment),
        Some(_) => Err(options.invalid(NAME, "`smart`, `recurse`, `overwrite` or `none`")),
    }
}

fn whitespace(options: &Options, name: &str) -> Result<Whitespace, ConfigError> {
    let mut whitespace = Whitespace {
        trim_blocks: flag(options, "jinja_trim_blocks")?,
        lstrip_blocks: flag(options, "jinja_lstrip_blocks")?,
    };
    for (key, value) in options.get::<Map>(name)?.unwrap_or_default() {
        match (key.as_str(), value) {
            (Some("trim_blocks"), Value::Bool(on)) => whitespace.trim_blocks |= on,
            (Some("lstrip_blocks"), Value::Bool(on)) => whitespace.lstrip_blocks |= on,
            _ => {
                return Err(options
                    .invalid(name, "only `trim_blocks` and `lstrip_blocks`, each true or false"));
            }
        }
    }
    Ok(whitespace)
}
