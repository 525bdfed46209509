//! From a file's text to its data.

use std::sync::Arc;

use salt_proto::{Excerpt, Map, Value};

use super::cache::{Cache, Content, Digest};
use super::error::{PillarErrorKind as Kind, Problem};
#[cfg(feature = "jinja")]
pub(super) use super::jinja::{TemplateCache, Templates};
use super::json;
use super::options::Settings;
use super::page::{Page, Rendered, Script, Taint};
use super::renderer::Renderer;
use super::syntax::Syntax;
use super::tree::Source;
use crate::config::is_set;

/// Runs a file's template. [`parse`] then gives its data.
pub(super) fn render(
    settings: &Settings,
    templates: &Templates,
    page: &Page<'_>,
) -> Result<Rendered, Problem> {
    let Source { path, content, .. } = page.source;
    content.indents.as_ref().map_err(|cause| Problem::new(path, cause))?;
    let first_line = content.text.lines().next().unwrap_or_default();
    let pipe = first_line.strip_prefix("#!").filter(|pipe| !pipe.starts_with('/'));
    let render = |renderer| render_as(renderer, pipe.is_some(), settings, templates, page);
    let Some(pipe) = pipe else { return render(settings.renderer) };
    if let Some(renderer) = Renderer::named(pipe) {
        return render(renderer);
    }
    // Salt may be asked next, so the grains are checked for the start of a pipe like `jinja|yaml|gpg`.
    let start = pipe.rsplit_once('|').and_then(|(start, _)| Renderer::named(start));
    match start.map(|start| parse(&render(start)?, path, &page.tree.cache)) {
        Some(Err(problem)) if !matches!(problem.kind, Kind::Invalid) && !problem.is_named => {
            Err(problem)
        }
        _ => {
            let cause = format!("line 1: the renderer {} is not supported", Excerpt::of(pipe));
            Err(Problem { is_named: true, ..Problem::of_kind(Kind::Unsupported, path, cause) })
        }
    }
}

fn render_as(
    Renderer { is_template, format }: Renderer,
    has_pipe: bool,
    settings: &Settings,
    templates: &Templates,
    page: &Page<'_>,
) -> Result<Rendered, Problem> {
    let syntax = if page.sls.is_empty() { &settings.top_syntax } else { &settings.sls_syntax };
    let script = is_template.then(|| script(page.source, has_pipe, syntax)).transpose()?;
    if let Some(script) = script.filter(Script::needs_jinja) {
        return templates.render(page, script, format);
    }
    let Content { text, digest, .. } = &*page.source.content;
    let digest = Digest::of(&[b"file", &[format as u8], digest.as_bytes()]);
    let (text, taint) = (Arc::clone(text), Taint::default());
    Ok(Rendered { text, masked: None, taint, format, was_template: false, digest })
}

/// The data that Salt would get, unless text from the minion has changed its structure.
pub(super) fn parse(rendered: &Rendered, path: &str, cache: &Cache) -> Result<Map, Problem> {
    let parse = || match rendered.was_template {
        true => Templates::parse(rendered, path),
        false => rendered.format.parse_sls(path, &rendered.text),
    };
    match cache.document(rendered.digest, parse)? {
        Value::Map(data) => Ok(data),
        empty if !is_set(&empty) => Ok(Map::new()),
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
    let (path, text) = (&source.path, &*source.content.text);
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
pub(super) struct Templates;

#[cfg(not(feature = "jinja"))]
#[derive(Debug, Default)]
pub(super) struct TemplateCache {}

#[cfg(not(feature = "jinja"))]
impl Templates {
    pub(super) fn new(
        _: &Arc<Settings>,
        _: &Arc<Cache>,
        _: &Arc<TemplateCache>,
        _: &Arc<super::inputs::Inputs>,
        _: super::page::Facts,
    ) -> Self {
        Self
    }

    fn parse(rendered: &Rendered, path: &str) -> Result<Value, Problem> {
        rendered.format.parse_sls(path, &rendered.text)
    }

    fn render(
        &self,
        page: &Page<'_>,
        script: Script<'_>,
        _: super::renderer::Format,
    ) -> Result<Rendered, Problem> {
        let line = script.syntax.first_tag(&page.source.content.text).unwrap_or(1);
        let cause = format!("line {line}: Jinja needs a master built with the feature `jinja`");
        Err(Problem::of_kind(Kind::Unsupported, &page.source.path, cause))
    }
}
