//! Salt's options for pillar.

use salt_proto::Map;
use salt_proto::target::Nodegroups;

use super::merge::MergeStrategy;
use super::renderer::{Format, Renderer};
use super::syntax::Syntax;
use crate::config::{ConfigError, MasterConfig, Options, Part, texts};
use crate::services::Roots;
use crate::services::release::SaltRelease;
use crate::yaml::Merging;

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) roots: Roots,
    pub(super) nodegroups: Nodegroups,
    pub(super) strategy: MergeStrategy,
    pub(super) merge_lists: bool,
    pub(super) includes_override_sls: bool,
    pub(super) pillarenv: Option<String>,
    pub(super) pillarenv_from_saltenv: bool,
    pub(super) env_order: Vec<String>,
    pub(super) top_file: String,
    pub(super) renderer: Renderer,
    pub(super) top_syntax: Syntax,
    pub(super) sls_syntax: Syntax,
    pub(super) allow_undefined: bool,
    pub(super) raise_on_missing: bool,
    /// Whether the errors that a minion gets leave out excerpts of templates.
    pub(super) safe_render_error: bool,
    /// The release that templates follow where Salt's releases differ.
    pub(super) release: SaltRelease,
    /// What templates see as `opts`. A service without any takes its master's.
    pub(super) options: Option<Options>,
}

impl Settings {
    pub(super) fn new(roots: Roots) -> Self {
        Self {
            roots,
            nodegroups: Nodegroups::default(),
            strategy: MergeStrategy::default(),
            merge_lists: false,
            includes_override_sls: false,
            pillarenv: None,
            pillarenv_from_saltenv: false,
            env_order: Vec::new(),
            top_file: "top.sls".into(),
            renderer: Renderer { is_template: true, format: Format::Yaml },
            top_syntax: Syntax::default(),
            sls_syntax: Syntax::default(),
            allow_undefined: false,
            raise_on_missing: false,
            safe_render_error: true,
            release: SaltRelease::default(),
            options: None,
        }
    }

    pub(super) fn merge(&self, base: &mut Map, over: Map) {
        let maps = self.strategy != MergeStrategy::Overwrite;
        let lists = self.merge_lists && self.strategy == MergeStrategy::Recurse;
        Merging { maps, lists }.merge(base, over);
    }

    pub(super) fn from_config(config: &MasterConfig) -> Result<Self, ConfigError> {
        let options = &config.options;
        let roots =
            Roots::from_options(options, "pillar_roots", ["/srv/pillar", "/srv/spm/pillar"])?;
        let mut settings = Self { nodegroups: config.nodegroups.clone(), ..Self::new(roots) };
        settings.strategy = strategy(options)?;
        settings.merge_lists = flag(options, "pillar_merge_lists")?;
        settings.includes_override_sls = flag(options, "pillar_includes_override_sls")?;
        settings.pillarenv = options.get("pillarenv")?;
        settings.pillarenv_from_saltenv = flag(options, "pillarenv_from_saltenv")?;
        settings.env_order = texts(options.get("env_order")?.unwrap_or_default())
            .ok_or_else(|| options.invalid("env_order", "a list of environments"))?;
        if let Some(top) = options.get::<String>("state_top")? {
            settings.top_file = top.trim_start_matches("salt://").trim_start_matches('/').into();
        }
        if let Some(pipe) = options.get::<String>("renderer")? {
            let unsupported =
                || options.invalid("renderer", "`jinja|yaml`, `jinja|json`, `yaml` or `json`");
            settings.renderer = Renderer::named(&pipe).ok_or_else(unsupported)?;
        }
        settings.top_syntax = syntax(options, "jinja_env")?;
        settings.sls_syntax = syntax(options, "jinja_sls_env")?;
        settings.allow_undefined = flag(options, "allow_undefined")?;
        settings.raise_on_missing = flag(options, "pillar_raise_on_missing")?;
        settings.safe_render_error = options.get("pillar_safe_render_error")?.unwrap_or(true);
        settings.release = SaltRelease::of(config)?;
        settings.options = Some(options.clone());
        options.check(Part::PillarFiles)?;
        Ok(settings)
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

fn syntax(options: &Options, name: &str) -> Result<Syntax, ConfigError> {
    let syntax = Syntax::default().with(&options.get::<Map>(name)?.unwrap_or_default());
    let mut syntax = syntax.map_err(|setting| {
        options.invalid(
            name,
            format!("delimiters and switches for white space, and not this {setting}"),
        )
    })?;
    syntax.trim_blocks |= flag(options, "jinja_trim_blocks")?;
    syntax.lstrip_blocks |= flag(options, "jinja_lstrip_blocks")?;
    Ok(syntax)
}
