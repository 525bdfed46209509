//! Templates that use other templates: `include`, `import` and `extends`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use salt_proto::Excerpt;

use super::super::super::syntax::Syntax;
use super::super::super::tree::{Tree, normalize};
use super::super::error::{Error, Result, invalid, unsupported};
use super::super::filters;
use super::super::python::{Args, Function, Object, Value};
use super::super::runtime::{Container, allocate, reserve, step};
use super::super::salt::Minion;
use super::super::syntax::{Block, Expr, Name, Source, StatementKind as Kind, Template, parse};
use super::super::text::{Builder, Text};
use super::scope::{Context, Scope, Variables};

/// What looking for a file is charged, in bytes' worth of fuel.
const OPEN_COST: usize = 4 << 10;

/// The files that one pillar has imported, by environment and path. Many SLS files share a few.
#[derive(Default)]
pub(crate) struct ParsedFiles(RefCell<HashMap<(String, String), Parsed>>);

/// A template, and the syntax that it was read in.
type Parsed = (Syntax, Arc<Template>);

/// What one SLS file and all the templates that it uses have in common.
pub(crate) struct Environment {
    minion: Rc<Minion>,
    tree: Arc<Tree>,
    syntax: Syntax,
    parsed: Rc<ParsedFiles>,
    /// Salt changes the `tpl…` ones whenever it loads a template.
    globals: Variables,
    /// By the name as written, as in Jinja.
    loaded: RefCell<HashMap<Arc<str>, Arc<Template>>>,
    /// Without context, a template runs only once.
    modules: RefCell<HashMap<Arc<str>, Value>>,
}

impl Container for Environment {
    fn clear(&self) {
        self.globals.clear();
        self.modules.take();
    }
}

impl Environment {
    pub(crate) fn new(
        minion: Rc<Minion>,
        tree: Arc<Tree>,
        syntax: Syntax,
        parsed: Rc<ParsedFiles>,
        globals: Variables,
    ) -> Rc<Self> {
        let (loaded, modules) = Default::default();
        allocate(Self { minion, tree, syntax, parsed, globals, loaded, modules })
    }

    pub(crate) fn render(self: &Rc<Self>, template: Template) -> Result<Builder> {
        let mut out = Builder::default();
        self.run(Arc::new(template), self.current_globals(), &mut out).map(|_| out)
    }

    pub(super) fn global(&self, name: &str) -> Result<Option<Value>> {
        self.minion.variable(name)
    }

    fn current_globals(&self) -> Rc<Variables> {
        let copy = allocate(Variables::default());
        copy.inherit(&self.globals);
        copy
    }

    fn load(&self, name: &Text) -> Result<Option<Arc<Template>>> {
        if let Some(template) = self.loaded.borrow().get(name.peek()) {
            return Ok(Some(Arc::clone(template)));
        }
        let written = name.peek();
        let is_relative = matches!(written.split('/').next(), Some("." | ".."));
        let (path, folder) = if is_relative {
            let folder = self.globals.get("tpldir").unwrap_or_default().text()?.clone();
            (format!("{}/{written}", folder.peek()), folder)
        } else {
            (
                written.to_owned(),
                name.part(written.rsplit_once('/').map_or("", |(folder, _)| folder)),
            )
        };
        let path = normalize(&path).ok_or_else(|| {
            invalid(format!("the template {} is outside the root", Excerpt::of(written)))
        })?;
        // Salt does this even for a file that turns out to be missing.
        self.globals.set(&"tplfile".into(), name.clone().into());
        self.globals.set(&"tpldot".into(), folder.part(&folder.peek().replace('/', ".")).into());
        self.globals.set(
            &"tpldir".into(),
            if folder.is_empty() { folder.part(".") } else { folder }.into(),
        );
        let template = self.parse(path)?;
        self.loaded.borrow_mut().extend(template.clone().map(|template| (name.shared(), template)));
        Ok(template)
    }

    fn parse(&self, path: String) -> Result<Option<Arc<Template>>> {
        let key = (self.tree.saltenv.clone(), path);
        if let Some((syntax, template)) = self.parsed.0.borrow().get(&key)
            && *syntax == self.syntax
        {
            return Ok(Some(Arc::clone(template)));
        }
        reserve(OPEN_COST)?;
        let source =
            self.tree.read(&key.1).map_err(|problem| Error::new(problem.kind, &problem))?;
        let Some(source) = source else { return Ok(None) };
        let template = Arc::new(parse(&source.path, &source.text, 1, &self.syntax)?);
        self.parsed.0.borrow_mut().insert(key, (self.syntax.clone(), Arc::clone(&template)));
        Ok(Some(template))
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
pub(crate) struct Module {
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
