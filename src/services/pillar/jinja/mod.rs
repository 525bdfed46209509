//! Jinja, as Salt sets it up for pillar.
//!
//! Templates are Python programs in all but syntax, so this is an interpreter of our own over
//! [Python's values](python). An expression gives what it gives in Salt, or an error.

mod cache;
mod document;
mod error;
mod eval;
mod filters;
mod guard;
mod python;
mod runtime;
mod salt;
mod syntax;
mod text;

use std::rc::Rc;
use std::sync::Arc;

use salt_proto::Excerpt;

use super::cache::Cache;
use super::error::Problem;
use super::inputs::Inputs;
use super::options::Settings;
use super::page::{Facts, Page, Rendered, Script};
use super::renderer::Format;
pub(super) use cache::TemplateCache;
use document::{digest_of, masked_copy, read_document};
use error::{Result, invalid, unsupported};
use eval::{Environment, ParsedFiles, Variables};
pub(super) use guard::Taint;
use python::{Flavor, Value};
use runtime::{Dialect, Runtime};
use salt::Minion;
use text::Text;

/// Salt passes `defaults` on as named arguments, and these names are already in use there.
const RESERVED: [&str; 7] = ["salt", "grains", "opts", "pillar", "proxy", "saltenv", "sls"];
/// These mean something to Salt's renderers.
const SPECIAL: [&str; 6] = ["argline", "context", "env", "input_data", "renderers", "tmplpath"];

/// Renders the templates of one minion's pillar. A thread has one at a time.
pub(super) struct Templates {
    minion: Rc<Minion>,
    parsed: Rc<ParsedFiles>,
    _runtime: Runtime,
}

impl Templates {
    pub(super) fn new(
        settings: &Arc<Settings>,
        cache: &Arc<Cache>,
        templates: &Arc<TemplateCache>,
        inputs: &Arc<Inputs>,
        facts: Facts,
    ) -> Self {
        let dialect =
            Dialect { allow_undefined: settings.allow_undefined, release: settings.release };
        let minion = Minion::new(Arc::clone(settings), facts);
        let parsed = Rc::new(ParsedFiles::new(Arc::clone(templates)));
        Self {
            minion,
            parsed,
            _runtime: Runtime::start(dialect, Arc::clone(cache), Arc::clone(inputs)),
        }
    }

    pub(super) fn render(
        &self,
        page: &Page<'_>,
        script: Script<'_>,
        format: Format,
    ) -> Result<Rendered, Problem> {
        let path = &page.source.path;
        let text = self.text(page, script).map_err(|error| error.into_problem(path))?;
        let (masked, taint) = (masked_copy(&text).map(str::to_owned), text.taint());
        let digest = digest_of(b"sls", text.peek(), masked.as_deref(), format);
        Ok(Rendered { text: text.shared(), masked, taint, format, was_template: true, digest })
    }

    /// Fails if text from the minion has changed the structure of the data: see [`guard`].
    pub(super) fn parse(rendered: &Rendered, path: &str) -> Result<salt_proto::Value, Problem> {
        let Rendered { text, masked, format, .. } = rendered;
        read_document(text, masked.as_deref(), *format, Format::parse_sls).map_err(|problem| {
            Problem::of_kind(problem.kind, path, format!("once rendered, {}", problem.cause))
        })
    }

    fn text(&self, page: &Page<'_>, script: Script<'_>) -> Result<Text> {
        let Script { text, first_line, syntax } = script;
        let template = self.parsed.cache.parse(page.source, &text, first_line, &syntax)?;
        let (minion, parsed) = (Rc::clone(&self.minion), Rc::clone(&self.parsed));
        let environment =
            Environment::new(minion, Arc::clone(page.tree), syntax, parsed, variables(page)?);
        let mut out = environment.render(template)?;
        out.end_line();
        // Jinja drops the last line end, and Salt puts it back.
        out.syntax(if text.ends_with('\n') { "\n" } else { "" })?;
        Ok(out.finish())
    }
}

/// The variables that name a file's path, and the `defaults` that an `include` gave it.
fn variables(page: &Page<'_>) -> Result<Variables> {
    let path = page.source.path.as_str();
    // Salt tells a top file only its bare name.
    let file = if page.sls.is_empty() { path.rsplit('/').next().unwrap_or(path) } else { path };
    let folder = file.rsplit_once('/').map_or("", |(folder, _)| folder);
    let variables = Variables::default();
    for (name, value) in [
        ("sls", page.sls),
        ("tplpath", &page.source.full_path.to_string_lossy()),
        ("tplfile", file),
        ("tpldir", if folder.is_empty() { "." } else { folder }),
        ("tpldot", &folder.replace('/', ".")),
        ("slspath", folder),
        ("slsdotpath", &folder.replace('/', ".")),
        ("slscolonpath", &folder.replace('/', ":")),
        ("sls_path", &folder.replace('/', "_")),
    ] {
        variables.set(&name.into(), Text::tainted(value, Taint::NONE).into());
    }
    // With `__env__`, the minion chooses it.
    let saltenv = &page.tree.saltenv;
    let taint = if page.tree.is_dynamic() { Taint::of(saltenv) } else { Taint::NONE };
    variables.set(&"saltenv".into(), Text::tainted(saltenv, taint).into());
    for (name, value) in page.defaults {
        let name = name.as_str().filter(|name| !RESERVED.contains(name));
        let name =
            name.ok_or_else(|| invalid("a name in `defaults` is not text, or is Salt's own"))?;
        if SPECIAL.contains(&name) {
            return Err(unsupported(format!("{} in `defaults`", Excerpt::of(name))));
        }
        variables.set(&name.into(), Value::from_data(value, Flavor::Ordered, &|_| page.taint)?);
    }
    Ok(variables)
}
