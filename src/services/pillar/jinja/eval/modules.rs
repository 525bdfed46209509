//! Templates that use other templates: `include`, `import` and `extends`.

use std::rc::Rc;
use std::sync::Arc;

use salt_proto::Excerpt;

use super::super::error::{Error, Result, invalid, unsupported};
use super::super::filters;
use super::super::python::{Args, Function, Object, Value};
use super::super::runtime::{allocate, reserve, step};
use super::super::syntax::{Block, Expr, Name, Source, StatementKind as Kind, Template};
use super::super::text::{Builder, Text};
use super::environment::Environment;
use super::scope::{Context, Scope};
use super::variables::Variables;

impl Environment {
    pub(crate) fn render(self: &Rc<Self>, template: Arc<Template>) -> Result<Builder> {
        let mut out = Builder::default();
        self.run(template, self.current_globals(), &mut out).map(|_| out)
    }

    fn run(
        self: &Rc<Self>,
        template: Arc<Template>,
        given: Rc<Variables>,
        out: &mut Builder,
    ) -> Result<Rc<Context>> {
        let (environment, top) = (Rc::clone(self), allocate(Variables::default()));
        let (imported, blocks) = Default::default();
        let context = Rc::new(Context { environment, given, top, imported, blocks });
        let mut next = Some(template);
        while let Some(template) = next {
            reserve(template.blocks.len() * size_of::<Value>())?;
            let blocks =
                template.blocks.iter().map(|block| (Arc::clone(&template), Arc::clone(block)));
            context.blocks.borrow_mut().extend(blocks);
            next = Scope::top(Rc::clone(&context), template).run_top_level(out)?;
        }
        Ok(context)
    }
}

impl Scope {
    /// Gives the template that this one extends.
    fn run_top_level(&self, out: &mut Builder) -> Result<Option<Arc<Template>>> {
        let mut parent = None;
        for statement in &self.template.body {
            let locate = |error| self.locate(error, statement.line);
            match (&statement.kind, &parent) {
                (Kind::Extends(name), None) => {
                    parent = Some(self.template_named(name).map_err(locate)?.1)
                }
                (Kind::Text(_) | Kind::Print(_) | Kind::Block(_), Some(_)) => {}
                (Kind::If(..) | Kind::For(_) | Kind::With(..) | Kind::Call(..), Some(_))
                | (Kind::Include { .. } | Kind::Capture(None, ..), Some(_)) => {
                    return Err(locate(unsupported("this tag outside a block, after `extends`,")));
                }
                _ => drop(self.run(std::slice::from_ref(statement), out)?),
            }
        }
        Ok(parent)
    }

    fn template_named(&self, name: &Expr) -> Result<(Text, Arc<Template>)> {
        let name = self.evaluate(name)?.text()?.clone();
        let template = self.context.environment.load(&name)?.ok_or_else(|| missing(&name))?;
        Ok((name, template))
    }

    fn module(&self, name: &Text, template: Arc<Template>, with_context: bool) -> Result<Value> {
        let environment = &self.context.environment;
        if let Some(module) =
            environment.modules.borrow().get(name.peek()).filter(|_| !with_context)
        {
            return Ok(module.clone());
        }
        let given = if with_context { self.visible() } else { environment.current_globals() };
        let mut out = Builder::default();
        let context = environment.run(template, given, &mut out)?;
        let module = Value::object(Module { context, text: out.finish() });
        if !with_context {
            environment.modules.borrow_mut().insert(name.shared(), module.clone());
        }
        Ok(module)
    }

    pub(super) fn include(
        &self,
        source: &Source,
        ignore_missing: bool,
        out: &mut Builder,
    ) -> Result<()> {
        let names = self.evaluate(&source.name)?;
        let names = if names.text().is_ok() { vec![names] } else { names.defined()?.to_vec()? };
        for name in names.iter().filter(|name| !name.is_undefined()) {
            let (name, environment) = (name.text()?, &self.context.environment);
            let Some(template) = environment.load(name)? else { continue };
            return match source.with_context {
                true => environment.run(template, self.visible(), out).map(drop),
                false => out.push(&self.module(name, template, false)?.to_text()?),
            };
        }
        match ignore_missing {
            true => Ok(()),
            false => Err(missing(&names.first().cloned().unwrap_or_default().to_text()?)),
        }
    }

    pub(super) fn import(&self, source: &Source, alias: &Name, loader: Option<&str>) -> Result<()> {
        let (name, template) = self.template_named(&source.name)?;
        let module = self.module(&name, template, source.with_context)?;
        match loader {
            Some(loader) => self.set(alias, filters::apply(loader, module, Args::default())?),
            None => self.set_imported(alias, module),
        }
        Ok(())
    }

    pub(super) fn import_names(&self, source: &Source, names: &[(Name, Name)]) -> Result<()> {
        let (name, template) = self.template_named(&source.name)?;
        let module = self.module(&name, template, source.with_context)?;
        for (name, alias) in names {
            self.set_imported(alias, module.attribute(name)?);
        }
        Ok(())
    }

    pub(super) fn block(&self, block: &Block, out: &mut Builder) -> Result<()> {
        let top = Self::top(Rc::clone(&self.context), Arc::clone(&self.template));
        (if block.is_scoped { self } else { &top }).run_block(&block.name, 0, out)
    }

    /// Runs the block of this name that is `level` steps from the most derived one.
    fn run_block(&self, name: &Name, level: usize, out: &mut Builder) -> Result<()> {
        step()?;
        let blocks = self.context.blocks.borrow();
        reserve(blocks.len())?;
        let found = blocks.iter().filter(|(_, block)| block.name == *name).nth(level).cloned();
        drop(blocks);
        let (template, block) = found.ok_or_else(|| invalid("the block has no parent"))?;
        let (mut inner, outer, name) = (self.inner(), self.captured(), Arc::clone(name));
        inner.template = template;
        let parent = Function::value("super", move |args| {
            let mut out = Builder::default();
            args.none().and_then(|()| outer.run_block(&name, level + 1, &mut out))?;
            Ok(out.finish().into())
        });
        inner.set(&"super".into(), parent);
        inner.run(&block.body, out).map(drop)
    }
}

fn missing(name: &Text) -> Error {
    invalid(format!("the template {} is not found", Excerpt::of(name.peek())))
}

/// What `import` gives: a template's variables and macros, and the text that it printed.
struct Module {
    context: Rc<Context>,
    text: Text,
}

impl Object for Module {
    fn type_name(&self) -> &'static str {
        "an imported template"
    }

    fn attribute(&self, name: &str) -> Result<Option<Value>> {
        let imported = self.context.imported.borrow();
        reserve(imported.len())?;
        let is_exported = !name.starts_with('_') && !imported.iter().any(|it| **it == *name);
        Ok(self.context.top.get(name).filter(|_| is_exported))
    }

    fn text(&self) -> Result<Text> {
        Ok(self.text.clone())
    }
}
