//! Lists and dictionaries that `{% do %}` can change, as the engine's own cannot be.

use std::sync::Arc;

use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};
use parking_lot::Mutex;

use super::refuse;
use super::values::{bind, charge, descend, entries, is_module};

/// The names under which templates reach [`thaw`] and [`settle`].
pub(super) const THAW: &str = "_thaw";
pub(super) const SETTLE: &str = "_settle";

#[derive(Debug)]
struct List(Mutex<Vec<Value>>);

/// Holds one of the engine's maps, which each change replaces.
#[derive(Debug)]
struct Dict(Mutex<Value>);

/// The value with its lists and maps made changeable. Those that already are stay shared.
pub(super) fn thaw(state: &State<'_, '_>, value: &Value) -> Result<Value, Error> {
    thaw_within(state, value, 0)
}

/// Works out a sum or a slice of lists, which would otherwise show later changes to them.
pub(super) fn settle(state: &State<'_, '_>, value: &Value) -> Result<Value, Error> {
    if value.kind() == ValueKind::Iterable { thaw(state, value) } else { Ok(value.clone()) }
}

fn thaw_within(state: &State<'_, '_>, value: &Value, depth: usize) -> Result<Value, Error> {
    let is_changeable = value.downcast_object_ref::<List>().is_some()
        || value.downcast_object_ref::<Dict>().is_some();
    let depth = descend(state, &Value::UNDEFINED, depth)?;
    Ok(match value.kind() {
        _ if is_changeable || value.is_tuple() || is_module(value) => value.clone(),
        ValueKind::Seq | ValueKind::Iterable => {
            let items = value.try_iter()?.map(|item| thaw_within(state, &item, depth));
            Value::from_object(List(Mutex::new(items.collect::<Result<_, _>>()?)))
        }
        ValueKind::Map => {
            let entry = |(key, item)| Ok((key, thaw_within(state, &item, depth)?));
            let entries: Vec<_> =
                entries(value)?.into_iter().map(entry).collect::<Result<_, Error>>()?;
            Value::from_object(Dict(Mutex::new(Value::from_pairs(entries))))
        }
        _ => value.clone(),
    })
}

/// Refuses to put a container inside itself, which could never be printed or freed.
fn admit<T: 'static>(
    state: &State<'_, '_>,
    container: &T,
    value: &Value,
    depth: usize,
) -> Result<(), Error> {
    let depth = descend(state, &Value::UNDEFINED, depth)?;
    if value.downcast_object_ref::<T>().is_some_and(|inner| std::ptr::eq(inner, container)) {
        return Err(refuse("a list or a dictionary cannot hold itself"));
    }
    let parts = match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => value.try_iter()?.collect(),
        ValueKind::Map => entries(value)?.into_iter().flat_map(|(key, item)| [key, item]).collect(),
        _ => Vec::new(),
    };
    parts.iter().try_for_each(|part| admit(state, container, part, depth))
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.lock().get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.0.lock().len())
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        method: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        let added = match (method, args) {
            ("append", [item]) => Value::from(vec![item.clone()]),
            ("extend", [items]) => items.try_iter()?.collect(),
            _ => return Err(ErrorKind::UnknownMethod.into()),
        };
        admit(state, &**self, &added, 0)?;
        let added: Vec<_> =
            added.try_iter()?.map(|item| thaw(state, &item)).collect::<Result<_, _>>()?;
        self.0.lock().extend(added);
        Ok(().into())
    }
}

impl Dict {
    fn map(&self) -> Value {
        self.0.lock().clone()
    }

    fn replace(&self, state: &State<'_, '_>, entries: Vec<(Value, Value)>) -> Result<(), Error> {
        charge(state, entries.len() * size_of::<Value>())?;
        let map = Value::from_pairs(entries);
        *self.0.lock() = map;
        Ok(())
    }

    fn update(&self, state: &State<'_, '_>, more: &Value) -> Result<(), Error> {
        admit(state, self, more, 0)?;
        let mut all = entries(&self.map())?;
        all.extend(entries(&thaw(state, more)?)?);
        self.replace(state, all)
    }
}

impl Object for Dict {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.map().as_object()?.get_value(key)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.map().as_object().map_or(Enumerator::Empty, |map| map.enumerate())
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        method: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        match method {
            "update" => args.iter().try_for_each(|more| self.update(state, more)).map(Value::from),
            "setdefault" => {
                let [key, default] = bind(args, ["key", "default"])?;
                if self.get_value(&key).is_none() {
                    self.update(
                        state,
                        &Value::from_pairs([(key.clone(), super::values::or(default, ()))]),
                    )?;
                }
                Ok(self.get_value(&key).into())
            }
            "pop" => {
                let [key, default] = bind(args, ["key", "default"])?;
                let (removed, mut rest) =
                    (self.get_value(&key).unwrap_or(default), entries(&self.map())?);
                rest.retain(|(known, _)| *known != key);
                self.replace(state, rest)?;
                Some(removed)
                    .filter(|found| !found.is_undefined())
                    .ok_or_else(|| refuse("no such key"))
            }
            _ => Err(ErrorKind::UnknownMethod.into()),
        }
    }
}
