//! What Salt's functions know of the minion.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use salt_proto::Value as Data;

use super::super::super::options::Settings;
use super::super::super::page::Facts;
use super::super::error::Result;
use super::super::guard::Taint;
use super::super::python::{Args, Dict, Flavor, Value};
use super::super::runtime::dialect;
use crate::services::release::SaltRelease;

pub(super) type SaltFunction = fn(&Rc<Minion>, Args) -> Result<Value>;
pub(super) type Table = &'static [(&'static str, SaltFunction)];

/// The minion whose pillar is being compiled.
pub(crate) struct Minion {
    pub(super) settings: Arc<Settings>,
    pub(super) facts: Facts,
    /// Converted when a template first needs them. What one file changes, the next one sees.
    grains: OnceCell<Value>,
    /// Before 3008, Salt's functions have a copy of their own.
    grains_of_functions: OnceCell<Value>,
}

impl Minion {
    pub(in crate::services::pillar) fn new(settings: Arc<Settings>, facts: Facts) -> Rc<Self> {
        Rc::new(Self {
            settings,
            facts,
            grains: OnceCell::new(),
            grains_of_functions: OnceCell::new(),
        })
    }

    /// The grains as the variable `grains` shows them.
    pub(super) fn grains_variable(&self) -> Result<Value> {
        self.converted(&self.grains)
    }

    /// The grains as Salt's functions see them.
    pub(super) fn grains(&self) -> Result<Value> {
        let is_shared = dialect().release == SaltRelease::V3008;
        self.converted(if is_shared { &self.grains } else { &self.grains_of_functions })
    }

    fn converted(&self, cell: &OnceCell<Value>) -> Result<Value> {
        if let Some(grains) = cell.get() {
            return Ok(grains.clone());
        }
        let convert = |data: &Data| Value::from_data(data, Flavor::Plain, &Taint::of);
        let is_text = |(key, _): &(&Data, &Data)| !matches!(key, Data::Bytes(_) | Data::Ext(..));
        let entries = self
            .facts
            .grains
            .iter()
            .filter(is_text)
            .map(|(key, it)| Ok((convert(key)?, convert(it)?)));
        let grains = Dict::plain(entries.collect::<Result<Vec<_>>>()?)?;
        Ok(cell.get_or_init(|| grains).clone())
    }
}
