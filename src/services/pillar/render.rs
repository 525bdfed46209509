//! From a file's text to its data.

use std::sync::Arc;

use salt_proto::{Map, Value};

#[cfg(feature = "jinja")]
pub(super) use super::jinja::{Exposure, Templates};
use super::options::Settings;
use super::tree::{Problem, Source, Tree};
use crate::config::{is_set, parse_yaml};
#[cfg(not(feature = "jinja"))]
pub(super) use without_jinja::{Exposure, Templates};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Renderer {
    JinjaYaml,
    Yaml,
}

impl Renderer {
    /// Reads a pipe, as in the `renderer` option or after `#!`.
    pub(super) fn named(pipe: &str) -> Option<Self> {
        match pipe.split('|').map(str::trim).collect::<Vec<_>>().as_slice() {
            ["jinja", "yaml"] | ["yaml_jinja"] => Some(Self::JinjaYaml),
            ["yaml"] => Some(Self::Yaml),
            _ => None,
        }
    }
}

/// One file to render.
#[cfg_attr(not(feature = "jinja"), expect(dead_code, reason = "only templates read the rest"))]
pub(super) struct Page<'a> {
    pub(super) tree: &'a Arc<Tree>,
    pub(super) source: &'a Source,
    /// Empty for a top file.
    pub(super) sls: &'a str,
    /// The variables that an `include` gave it.
    pub(super) defaults: &'a Map,
    /// What the minion may have put into them.
    pub(super) exposure: Exposure,
}

pub(super) fn render(
    settings: &Settings,
    templates: &mut Templates,
    page: &Page<'_>,
) -> Result<(Map, Exposure), Problem> {
    let Source { path, text } = page.source;
    crate::text::check_indents(text).map_err(|flaw| Problem::new(path, flaw))?;
    let first_line = text.lines().next().unwrap_or_default();
    let renderer = match first_line.strip_prefix("#!").filter(|pipe| !pipe.starts_with('/')) {
        Some(pipe) => Renderer::named(pipe).ok_or_else(|| {
            Problem::new(path, "line 1: only `jinja|yaml` and `yaml` can be rendered")
        })?,
        None => settings.renderer,
    };
    let is_tagged = |line: &str| ["{{", "{%", "{#"].iter().any(|tag| line.contains(tag));
    let is_option = |(index, line): (usize, &str)| index < 2 && line.starts_with("#jinja2:");
    let first_tag = text.lines().position(is_tagged).filter(|_| renderer == Renderer::JinjaYaml);
    if renderer == Renderer::JinjaYaml
        && let Some(index) = text.lines().enumerate().position(is_option)
    {
        return Err(Problem::new(path, format!("line {}: `#jinja2:` is not supported", index + 1)));
    }
    let (data, exposure) = match first_tag {
        Some(index) => templates.render(settings, page, index + 1)?,
        None => (parse_yaml(text).map_err(|error| Problem::new(path, error))?, Exposure::default()),
    };
    match data {
        Value::Map(map) => Ok((map, exposure)),
        empty if !is_set(&empty) => Ok((Map::new(), exposure)),
        _ => Err(Problem::new(path, "it does not render to a dictionary")),
    }
}

#[cfg(not(feature = "jinja"))]
mod without_jinja {
    use super::{Arc, Map, Page, Problem, Settings, Value};

    #[derive(Clone, Copy, Default)]
    pub(crate) struct Exposure {}

    pub(crate) struct Templates;

    impl Templates {
        pub(in super::super) fn new(_grains: Arc<Map>, _opts: Map) -> Self {
            Self
        }

        pub(in super::super) fn render(
            &mut self,
            _: &Settings,
            page: &Page<'_>,
            first_tag_line: usize,
        ) -> Result<(Value, Exposure), Problem> {
            let cause = "Jinja needs a master built with the feature `jinja`";
            Err(Problem::new(&page.source.path, format!("line {first_tag_line}: {cause}")))
        }
    }
}
