//! Finding and parsing the templates that one SLS file uses.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use salt_proto::Excerpt;

use super::super::super::syntax::Syntax;
use super::super::super::tree::{Tree, normalize};
use super::super::cache::TemplateCache;
use super::super::error::{Error, Result, invalid};
use super::super::python::Value;
use super::super::runtime::{Container, allocate, reserve};
use super::super::salt::{self, Minion};
use super::super::syntax::Template;
use super::super::text::Text;
use super::variables::Variables;

/// The fuel for looking for a file.
const OPEN_COST: usize = 4 << 10;

/// The files that one pillar has imported, by environment and path. Many SLS files share a few.
pub(crate) struct ParsedFiles {
    by_path: RefCell<HashMap<(String, String), Parsed>>,
    pub(crate) cache: Arc<TemplateCache>,
}

impl ParsedFiles {
    pub(crate) fn new(cache: Arc<TemplateCache>) -> Self {
        Self { by_path: RefCell::default(), cache }
    }
}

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
    pub(super) modules: RefCell<HashMap<Arc<str>, Value>>,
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

    pub(super) fn global(&self, name: &str) -> Result<Option<Value>> {
        salt::variable(&self.minion, name)
    }

    pub(super) fn current_globals(&self) -> Rc<Variables> {
        let copy = allocate(Variables::default());
        copy.inherit(&self.globals);
        copy
    }

    pub(super) fn load(&self, name: &Text) -> Result<Option<Arc<Template>>> {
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
        if let Some((syntax, template)) = self.parsed.by_path.borrow().get(&key)
            && *syntax == self.syntax
        {
            return Ok(Some(Arc::clone(template)));
        }
        reserve(OPEN_COST)?;
        let source =
            self.tree.read(&key.1).map_err(|problem| Error::new(problem.kind, &problem))?;
        let Some(source) = source else { return Ok(None) };
        let template = self.parsed.cache.parse(&source, &source.content.text, 1, &self.syntax)?;
        self.parsed.by_path.borrow_mut().insert(key, (self.syntax.clone(), Arc::clone(&template)));
        Ok(Some(template))
    }
}
