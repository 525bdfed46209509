//! Named values: those of a scope, and those of a `namespace()`.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::super::error::Result;
use super::super::python::{Object, Value};
use super::super::runtime::{Container, charge};
use super::super::syntax::Name;

/// A scope has few variables, so searching beats hashing.
#[derive(Default)]
pub(crate) struct Variables(RefCell<Vec<(Name, Value)>>);

impl Variables {
    pub(crate) fn get(&self, name: &str) -> Option<Value> {
        let variables = self.0.borrow();
        charge(variables.len());
        variables.iter().find(|(known, _)| **known == *name).map(|(_, value)| value.clone())
    }

    pub(crate) fn set(&self, name: &Name, value: Value) {
        let mut variables = self.0.borrow_mut();
        charge(variables.len() + size_of::<Value>());
        match variables.iter_mut().find(|(known, _)| known == name) {
            Some((_, known)) => *known = value,
            None => variables.push((Arc::clone(name), value)),
        }
    }

    /// Adds the variables of an outer scope. Those that are here already take precedence.
    pub(super) fn inherit(&self, outer: &Self) {
        charge(size_of_val(outer.0.borrow().as_slice()));
        self.0.borrow_mut().extend_from_slice(&outer.0.borrow());
    }
}

impl Container for Variables {
    fn clear(&self) {
        self.0.take();
    }
}

pub(super) struct Namespace(pub(super) Rc<Variables>);

impl Object for Namespace {
    fn type_name(&self) -> &'static str {
        "a namespace"
    }

    /// Jinja's sandbox hides what starts with an underscore.
    fn attribute(&self, name: &str) -> Result<Option<Value>> {
        Ok(self.0.get(name).filter(|_| !name.starts_with('_')))
    }
}
