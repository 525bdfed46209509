//! Where a name is looked up.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use salt_proto::Excerpt;

use super::super::error::{Error, Result, invalid, unsupported};
use super::super::python::Value;
use super::super::runtime::{allocate, charge, retain, step};
use super::super::syntax::{Block, Name, Target, Template};
use super::environment::Environment;
use super::globals;
use super::variables::{Namespace, Variables};

/// One run of a template, with those that it extends.
pub(super) struct Context {
    pub(super) environment: Rc<Environment>,
    /// What the template was given, besides the environment's globals.
    pub(super) given: Rc<Variables>,
    /// What the top levels have set.
    pub(super) top: Rc<Variables>,
    /// The names in `top` that only an import has set, and that others cannot import in turn.
    pub(super) imported: RefCell<Vec<Name>>,
    /// A template's blocks come before those of the template that it extends.
    pub(super) blocks: RefCell<Vec<(Arc<Template>, Arc<Block>)>>,
}

#[derive(Clone)]
pub(super) struct Scope {
    pub(super) context: Rc<Context>,
    pub(super) template: Arc<Template>,
    /// `None` at the top level.
    frame: Option<Rc<Frame>>,
}

struct Frame {
    variables: Rc<Variables>,
    outer: Option<Rc<Frame>>,
}

impl Scope {
    pub(super) fn top(context: Rc<Context>, template: Arc<Template>) -> Self {
        Self { context, template, frame: None }
    }

    pub(super) fn inner(&self) -> Self {
        let frame = Frame { variables: Rc::default(), outer: self.frame.clone() };
        Self { frame: Some(Rc::new(frame)), ..self.clone() }
    }

    fn levels(&self) -> impl Iterator<Item = &Rc<Variables>> {
        let frames = std::iter::successors(self.frame.as_ref(), |frame| frame.outer.as_ref());
        frames.map(|frame| &frame.variables).chain([&self.context.top])
    }

    /// This scope, for a closure to keep. The closure may be stored in the scope, so the runtime is
    /// told to break that cycle at the end.
    pub(super) fn captured(&self) -> Self {
        self.levels().cloned().for_each(retain);
        self.clone()
    }

    /// A copy of all the variables that can be seen from here.
    pub(super) fn visible(&self) -> Rc<Variables> {
        let visible = allocate(Variables::default());
        self.levels().chain([&self.context.given]).for_each(|level| visible.inherit(level));
        visible
    }

    pub(super) fn get(&self, name: &Name) -> Result<Value> {
        if let Some(value) = self.levels().find_map(|level| level.get(name)) {
            return Ok(value);
        }
        let given = match self.context.given.get(name) {
            Some(value) => Some(value),
            None => self.context.environment.global(name)?,
        };
        match given {
            Some(_) if self.template.set_late.contains(name) => Err(unsupported(format!(
                "reading {} in an inner scope before the template sets it",
                Excerpt::of(&**name)
            ))),
            Some(value) => Ok(value),
            None => {
                Ok(globals::builtin(name)?.unwrap_or_else(|| Value::undefined(Some(name.clone()))))
            }
        }
    }

    pub(super) fn set(&self, name: &Name, value: Value) {
        match &self.frame {
            Some(frame) => frame.variables.set(name, value),
            None => {
                let mut imported = self.context.imported.borrow_mut();
                charge(imported.len());
                imported.retain(|imported| imported != name);
                self.context.top.set(name, value);
            }
        }
    }

    pub(super) fn set_imported(&self, name: &Name, value: Value) {
        self.set(name, value);
        self.context.imported.borrow_mut().extend(self.frame.is_none().then(|| Arc::clone(name)));
    }

    pub(super) fn assign(&self, target: &Target, value: Value) -> Result<()> {
        step()?;
        match target {
            Target::Name(name) => self.set(name, value),
            Target::Attribute(namespace, name) => match self.get(namespace)?.downcast() {
                Some(Namespace(attributes)) => attributes.set(name, value),
                None => return Err(invalid("only a namespace has attributes that can be set")),
            },
            Target::Tuple(targets) => {
                let items = value.iter()?.take(targets.len() + 1).collect::<Result<Vec<_>>>()?;
                if items.len() != targets.len() {
                    return Err(invalid(format!("{} values are needed here", targets.len())));
                }
                targets
                    .iter()
                    .zip(items)
                    .try_for_each(|(target, item)| self.assign(target, item))?;
            }
        }
        Ok(())
    }

    pub(super) fn locate(&self, error: Error, line: usize) -> Error {
        error.at(&self.template.path, line)
    }
}
