//! Jinja, as Salt sets it up for pillar.

mod filters;
mod globals;
mod guard;
mod mutable;
mod python;
mod regex;
mod serialize;
mod tags;
mod values;

use std::borrow::Cow;
use std::error::Error as _;
use std::sync::Arc;
use std::{fmt, io};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior};
use salt_proto::{Map, Value};

use super::options::Settings;
use super::render::Page;
use super::tree::Problem;
use crate::config::parse_yaml;
use globals::Minion;
pub(super) use guard::Exposure;
use guard::Guard;

/// The work that all templates of one pillar may do. One unit is an instruction, or 64 bytes built.
const FUEL: u64 = 4_000_000;
/// Ten times the largest real pillar file.
const MAX_OUTPUT_BYTES: usize = 16 << 20;
/// Enough for includes in includes and for recursive macros, on a thread's usual stack.
const MAX_RECURSION: usize = 120;

/// Renders the templates of one minion's pillar.
pub(super) struct Templates {
    minion: Minion,
    fuel: u64,
}

impl Templates {
    pub(super) fn new(grains: Arc<Map>, opts: Map) -> Self {
        Self { minion: Minion::new(grains, opts), fuel: FUEL }
    }

    /// The data that Salt would get, unless the minion's words have shaped it: see [`guard`].
    pub(super) fn render(
        &mut self,
        settings: &Settings,
        page: &Page<'_>,
        _first_tag_line: usize,
    ) -> Result<(Value, Exposure), Problem> {
        let path = &page.source.path;
        let watching = Guard::watching(if page.defaults.is_empty() {
            Exposure::default()
        } else {
            page.exposure
        });
        let text = self.text(settings, page, &watching)?;
        let data = parse_yaml(&text)
            .map_err(|error| Problem::new(path, format!("once rendered, {error}")))?;
        let exposure = watching.exposure();
        if let Some(shielding) = Guard::shielding(exposure, &data) {
            let shielded = self.text(settings, page, &shielding)?;
            if !parse_yaml(&shielded).is_ok_and(|shielded| guard::agrees(shielded, &data)) {
                let line = guard::first_shielded_line(&shielded);
                let cause = "a grain would be read as YAML syntax; pass it through `| json`";
                return Err(Problem::new(
                    path,
                    format!("once rendered, near line {line}: {cause}"),
                ));
            }
        }
        Ok((data, exposure))
    }

    fn text(
        &mut self,
        settings: &Settings,
        page: &Page<'_>,
        guard: &Guard,
    ) -> Result<String, Problem> {
        let (path, written) = (&page.source.path, &page.source.text);
        let source = tags::rewrite(&guard.mark_includes(written, true));
        let mut output = Limited(Vec::new());
        let rendered = self.environment(settings, page, guard).and_then(|environment| {
            let context = self.minion.context(page, guard);
            let template = environment.template_from_named_str(path, &source)?;
            let finished = template.render_captured_to(context, &mut output)?;
            Ok(finished.state().fuel_levels().map_or(0, |(_, left)| left))
        });
        // A failure does not say what it used. It is charged enough that failures cannot add up.
        self.fuel = *rendered.as_ref().unwrap_or(&(self.fuel / 2));
        rendered.map_err(|error| describe(path, &error))?;
        let mut text = String::from_utf8(output.0).map_err(|error| Problem::new(path, error))?;
        // Jinja drops the last line end, and Salt puts it back.
        text.extend(written.ends_with('\n').then_some('\n'));
        Ok(text)
    }

    fn environment<'s>(
        &self,
        settings: &Settings,
        page: &Page<'_>,
        guard: &Guard,
    ) -> Result<Environment<'s>, Error> {
        let whitespace =
            if page.sls.is_empty() { settings.top_whitespace } else { settings.sls_whitespace };
        let mut syntax = SyntaxConfig::builder();
        syntax.trim_blocks(whitespace.trim_blocks).lstrip_blocks(whitespace.lstrip_blocks);
        let mut environment = Environment::new();
        environment.set_syntax(syntax.build()?);
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_fuel(Some(self.fuel));
        environment.set_recursion_limit(MAX_RECURSION);
        environment.set_path_join_callback(join_path);
        filters::add(&mut environment, guard);

        // With escaping on, what macros and blocks produce is marked as the author's own text.
        let escape =
            if guard.is_shielding() { AutoEscape::Custom("yaml".into()) } else { AutoEscape::None };
        environment.set_auto_escape_callback(move |_| escape.clone());
        let (tree, loading, printing) = (Arc::clone(page.tree), guard.clone(), guard.clone());
        environment.set_loader(move |path| {
            let source = tree.read(path).map_err(|problem| refuse(problem.to_string()))?;
            Ok(source.map(|source| tags::rewrite(&loading.mark_includes(&source.text, false))))
        });
        environment.set_formatter(move |output, _, value| {
            let text = value.to_string();
            let text = match value.kind() {
                _ if value.is_safe() || values::is_module(value) => text,
                ValueKind::Seq | ValueKind::Map => printing.shield_within_quotes(&text),
                // Python would print the address of a generator.
                ValueKind::Iterable => {
                    let items = minijinja::Value::from_iter(value.try_iter()?);
                    printing.shield_within_quotes(&items.to_string())
                }
                _ => printing.shield(&text),
            };
            Ok(output.write_str(&text)?)
        });
        Ok(environment)
    }
}

/// A name that starts with `./` or `../` is relative to the template that has it.
fn join_path<'s>(name: &'s str, parent: &'s str) -> Cow<'s, str> {
    if !name.starts_with("./") && !name.starts_with("../") {
        return name.into();
    }
    let mut steps: Vec<_> = parent.split('/').collect();
    steps.pop();
    for step in name.split('/') {
        match step {
            "." => {}
            ".." if steps.last().is_some_and(|last| *last != "..") => drop(steps.pop()),
            other => steps.push(other),
        }
    }
    steps.join("/").into()
}

/// A cause in our own words. Those of the engine can quote the template or its values.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(String);

fn refuse(cause: impl fmt::Display) -> Error {
    Error::from(ErrorKind::InvalidOperation).with_source(Refusal(cause.to_string()))
}

/// The innermost template and line, and the kind of fault.
fn describe(path: &str, mut error: &Error) -> Problem {
    let (mut file, mut line) = (path, 1);
    loop {
        (file, line) = error.name().zip(error.line()).unwrap_or((file, line));
        match error.source().and_then(|cause| cause.downcast_ref()) {
            Some(inner) => error = inner,
            None => break,
        }
    }
    let cause = match (error.source().and_then(|cause| cause.downcast_ref()), error.kind()) {
        (Some(Refusal(cause)), _) => cause.clone(),
        (_, ErrorKind::OutOfFuel) => "the templates do too much work".into(),
        (_, ErrorKind::WriteFailure) => {
            format!("the output is over {} MiB", MAX_OUTPUT_BYTES >> 20)
        }
        (_, kind) => kind.to_string(),
    };
    Problem::new(file, format!("line {line}: {cause}"))
}

struct Limited(Vec<u8>);

impl io::Write for Limited {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_OUTPUT_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
