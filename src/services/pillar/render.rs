//! From a file's text to its data.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use salt_proto::{Excerpt, Map, MinionId, Value};

use super::error::{PillarErrorKind as Kind, Problem};
#[cfg(feature = "jinja")]
pub(super) use super::jinja::{Exposure, Templates};
use super::json;
use super::options::Settings;
use super::syntax::Syntax;
use super::tree::{Source, Tree};
use crate::config::{is_set, parse_yaml};
#[cfg(not(feature = "jinja"))]
pub(super) use without_jinja::{Exposure, Templates};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Renderer {
    pub(super) is_template: bool,
    pub(super) format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Yaml,
    Json,
}

impl Renderer {
    /// Reads a pipe, as in the `renderer` option or after `#!`.
    pub(super) fn named(pipe: &str) -> Option<Self> {
        let (is_template, format) = match pipe.split('|').map(str::trim).collect::<Vec<_>>()[..] {
            ["jinja", "yaml"] | ["yaml_jinja"] => (true, Format::Yaml),
            ["jinja", "json"] | ["json_jinja"] => (true, Format::Json),
            ["yaml"] => (false, Format::Yaml),
            ["json"] => (false, Format::Json),
            _ => return None,
        };
        Some(Self { is_template, format })
    }
}

impl Format {
    pub(super) fn parse(self, file: &str, text: &str) -> Result<Value, Problem> {
        match self {
            Self::Yaml => parse_yaml(text).map_err(|error| {
                let kind = if error.is_unsupported() { Kind::Unsupported } else { Kind::Invalid };
                Problem::of_kind(kind, file, error)
            }),
            Self::Json => json::parse(file, text),
        }
    }

    /// As [`Self::parse`], for a whole SLS file. In YAML, its `#!` line is a comment anyway.
    pub(super) fn parse_sls(self, file: &str, text: &str) -> Result<Value, Problem> {
        let body = match self {
            Self::Json if text.starts_with("#!") => text.trim_start_matches(|c| c != '\n'),
            _ => text,
        };
        if body.trim_ascii().is_empty() { Ok(Value::Nil) } else { self.parse(file, body) }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Yaml { "YAML" } else { "JSON" })
    }
}

/// What templates can know of the minion.
#[cfg_attr(not(feature = "jinja"), expect(dead_code, reason = "only templates read it"))]
pub(super) struct Facts {
    pub(super) id: MinionId,
    pub(super) grains: Arc<Map>,
    pub(super) saltenv: Option<String>,
    pub(super) pillarenv: Option<String>,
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

/// A file's text as Jinja gets it.
pub(super) struct Script<'a> {
    pub(super) text: Cow<'a, str>,
    /// 2 if the `#jinja2:` line has been taken out.
    pub(super) first_line: usize,
    pub(super) syntax: Syntax,
}

pub(super) struct Rendered<T = Value> {
    pub(super) data: T,
    /// What the minion may have put into the data.
    pub(super) exposure: Exposure,
    /// What the data was parsed from.
    pub(super) text: Arc<str>,
}

pub(super) fn render(
    settings: &Settings,
    templates: &Templates,
    page: &Page<'_>,
) -> Result<Rendered<Map>, Problem> {
    let Source { path, text, .. } = page.source;
    crate::runtime::text::check_indents(text).map_err(|flaw| Problem::new(path, flaw))?;
    let first_line = text.lines().next().unwrap_or_default();
    let pipe = first_line.strip_prefix("#!").filter(|pipe| !pipe.starts_with('/'));
    let Renderer { is_template, format } = match pipe {
        Some(pipe) => Renderer::named(pipe).ok_or_else(|| {
            let cause = format!("line 1: the renderer {} is not supported", Excerpt::of(pipe));
            Problem::of_kind(Kind::Unsupported, path, cause)
        })?,
        None => settings.renderer,
    };
    let syntax = if page.sls.is_empty() { &settings.top_syntax } else { &settings.sls_syntax };
    let script = is_template.then(|| script(page.source, pipe.is_some(), syntax)).transpose()?;
    let Rendered { data, exposure, text } = match script.filter(Script::needs_jinja) {
        Some(script) => templates.render(page, script, format)?,
        None => {
            let data = format.parse_sls(path, text)?;
            Rendered { data, exposure: Exposure::default(), text: text.as_str().into() }
        }
    };
    match data {
        Value::Map(data) => Ok(Rendered { data, exposure, text }),
        empty if !is_set(&empty) => Ok(Rendered { data: Map::new(), exposure, text }),
        _ => Err(Problem::new(path, "it does not render to a dictionary")),
    }
}

impl Script<'_> {
    fn needs_jinja(&self) -> bool {
        self.first_line > 1
            || self.syntax.first_tag(&self.text).is_some()
            || (cfg!(feature = "jinja") && self.syntax.keep_trailing_newline)
    }
}

/// Applies the `#jinja2:` line, which comes first or after the `#!` line.
fn script<'a>(source: &'a Source, has_pipe: bool, syntax: &Syntax) -> Result<Script<'a>, Problem> {
    let Source { path, text, .. } = source;
    let mut lines = text.split_inclusive('\n');
    let before = if has_pipe { lines.next() } else { None };
    let header = lines.next().and_then(|line| line.strip_prefix("#jinja2:"));
    let Some(Ok(Value::Map(settings))) = header.map(|header| json::parse(path, header)) else {
        if header.is_some() {
            // As in Salt, it is then only a comment.
            tracing::warn!(
                "pillar file {}: `#jinja2:` is ignored without a JSON object",
                Excerpt::of(path)
            );
        }
        return Ok(Script { text: text.into(), first_line: 1, syntax: syntax.clone() });
    };
    let syntax = syntax.clone().with(&settings).map_err(|name| {
        let line = 1 + usize::from(has_pipe);
        let cause = format!("line {line}: in `#jinja2:`, {name} or its value is not supported");
        Problem::of_kind(Kind::Unsupported, path, cause)
    })?;
    Ok(Script {
        text: before.into_iter().chain(lines).collect::<String>().into(),
        first_line: 2,
        syntax,
    })
}

#[cfg(not(feature = "jinja"))]
mod without_jinja {
    use super::{Arc, Facts, Format, Kind, Page, Problem, Rendered, Script, Settings};

    #[derive(Clone, Copy, Default)]
    pub(crate) struct Exposure {}

    impl Exposure {
        pub(crate) fn and(self, _: Self) -> Self {
            self
        }
    }

    pub(crate) struct Templates;

    impl Templates {
        pub(in super::super) fn new(_: &Arc<Settings>, _: Facts) -> Self {
            Self
        }

        pub(in super::super) fn render(
            &self,
            page: &Page<'_>,
            script: Script<'_>,
            _: Format,
        ) -> Result<Rendered, Problem> {
            let line = script.syntax.first_tag(&page.source.text).unwrap_or(1);
            let cause = format!("line {line}: Jinja needs a master built with the feature `jinja`");
            Err(Problem::of_kind(Kind::Unsupported, &page.source.path, cause))
        }
    }
}
