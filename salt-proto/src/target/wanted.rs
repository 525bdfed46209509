//! Unpacking only those grains and pillar keys that a target can look at.

use std::collections::BTreeSet;

use super::python;
use crate::msgpack::{self, Error, Limits, Reader};
use crate::{Map, Value};

/// The top-level keys that a target may read.
#[derive(Clone, Debug, Default)]
pub(super) struct Wanted {
    /// The first step of each path. If a map has all of them, no other key is read.
    steps: BTreeSet<Vec<u8>>,
    /// The text that YAML would make of a step, such as `a` of `'a'`.
    respelled: BTreeSet<Vec<u8>>,
    /// Whether a path is `*`, which searches everything.
    is_everything: bool,
}

impl Wanted {
    pub(super) fn add(&mut self, step: &str) {
        self.is_everything |= step == "*";
        if self.steps.insert(step.into())
            && let Some(Value::String(text)) = python::yaml_scalar(step)
        {
            self.respelled.insert(text.into());
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// The map must not repeat a key, as none does that was packed from a [`Map`].
    pub(super) fn unpack(&self, packed: &[u8]) -> Result<Map, Error> {
        if self.is_empty() || packed.is_empty() {
            return Ok(Map::new());
        }
        if self.is_everything {
            return msgpack::unpack(packed)?.into_map().ok_or(Error::Expected("a map"));
        }
        let mut reader = Reader::new(packed, Limits::DEFAULT);
        let (mut entries, mut missing) = (Vec::new(), self.steps.len());
        for _ in 0..reader.checked_map_len()? {
            let whole_key = reader.packed()?;
            let text = Reader::new(whole_key, Limits::DEFAULT).raw();
            let is_step = text.is_some_and(|text| self.steps.contains(text));
            // A step may also stand for a number, a boolean or nil.
            if !is_step && text.is_some_and(|text| !self.respelled.contains(text)) {
                reader.packed()?;
                continue;
            }
            entries.push((msgpack::unpack(whole_key)?, reader.value_at(1)?));
            missing -= usize::from(is_step);
            if missing == 0 {
                break;
            }
        }
        Ok(Map::from_iter(entries))
    }
}
