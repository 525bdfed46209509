//! Dictionaries, which keep their order.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;

use super::super::error::{Result, invalid, unsupported};
use super::super::runtime::{Container, allocate, reserve, step};
use super::number::exact_int;
use super::{Args, SeqKind, Value, View};

type Entries = IndexMap<Key, (Value, Value)>;
const ENTRY_BYTES: usize = size_of::<(Key, Value, Value)>();

/// Equal for values that Python takes as one key, such as `1`, `1.0` and `true`.
#[derive(Clone, Hash, PartialEq, Eq)]
pub(crate) enum Key {
    None,
    Int(i128),
    Float(u64),
    Str(Arc<str>),
    Tuple(Vec<Key>),
}

impl Key {
    pub(crate) fn of(value: &Value) -> Result<Self> {
        Self::if_hashable(value)?
            .ok_or_else(|| invalid(format!("{} cannot be a key", value.type_name())))
    }

    pub(crate) fn if_hashable(value: &Value) -> Result<Option<Self>> {
        step()?;
        Ok(Some(match value.usable()? {
            Value::None => Self::None,
            Value::Bool(flag) => Self::Int((*flag).into()),
            Value::Int(number) => Self::Int(*number),
            Value::Float(number) => {
                exact_int(*number).map_or(Self::Float(number.to_bits()), Self::Int)
            }
            Value::Str(text) => reserve(text.peek().len()).map(|()| Self::Str(text.shared()))?,
            Value::Seq(seq) if seq.is_tuple() => {
                let keys =
                    seq.to_vec()?.iter().map(Self::if_hashable).collect::<Result<Option<_>>>();
                return Ok(keys?.map(Self::Tuple));
            }
            Value::Seq(seq) if seq.kind != SeqKind::Range => return Ok(None),
            Value::Dict(_) | Value::View(_, View::Keys | View::Items) => return Ok(None),
            _ => return Err(unsupported(format!("{} as a key", value.type_name()))),
        }))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flavor {
    Plain,
    /// An `OrderedDict`, whose order counts when it is compared or written as YAML.
    Ordered,
    /// In Salt, changing it would change how the rest of the pillar is compiled.
    ReadOnly,
}

pub(crate) struct Dict {
    pub(crate) flavor: Flavor,
    entries: RefCell<Entries>,
}

impl Dict {
    pub(crate) fn new(flavor: Flavor) -> Rc<Self> {
        allocate(Self { flavor, entries: RefCell::default() })
    }

    pub(crate) fn of(
        flavor: Flavor,
        entries: impl IntoIterator<Item = (Value, Value)>,
    ) -> Result<Rc<Self>> {
        let dict = Self::new(flavor);
        for (key, value) in entries {
            reserve(ENTRY_BYTES)?;
            let hashed = Key::of(&key)?;
            dict.entries.borrow_mut().entry(hashed).or_insert((key, Value::None)).1 = value;
        }
        Ok(dict)
    }

    pub(crate) fn plain(entries: impl IntoIterator<Item = (Value, Value)>) -> Result<Value> {
        Self::of(Flavor::Plain, entries).map(Value::Dict)
    }

    /// The flavor of a copy.
    pub(crate) fn copied_flavor(&self) -> Flavor {
        if self.flavor == Flavor::Ordered { Flavor::Ordered } else { Flavor::Plain }
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.borrow().len()
    }

    pub(crate) fn get(&self, key: &Value) -> Result<Option<Value>> {
        Ok(self.lookup(&Key::of(key)?))
    }

    pub(crate) fn lookup(&self, key: &Key) -> Option<Value> {
        self.entries.borrow().get(key).map(|(_, value)| value.clone())
    }

    pub(crate) fn at(&self, index: usize) -> Option<(Value, Value)> {
        self.entries.borrow().get_index(index).map(|(_, entry)| entry.clone())
    }

    pub(crate) fn entries(&self) -> Result<Vec<(Value, Value)>> {
        reserve(self.len() * size_of::<(Value, Value)>())?;
        Ok(self.entries.borrow().values().cloned().collect())
    }

    fn change(&self) -> Result<RefMut<'_, Entries>> {
        match self.flavor {
            Flavor::ReadOnly => Err(unsupported("changing `pillar` or `opts`")),
            _ => Ok(self.entries.borrow_mut()),
        }
    }

    /// A key that is there already keeps its place and its spelling.
    pub(crate) fn insert(&self, key: Value, value: Value) -> Result<()> {
        reserve(ENTRY_BYTES)?;
        let hashed = Key::of(&key)?;
        self.change()?.entry(hashed).or_insert((key, Value::None)).1 = value;
        Ok(())
    }

    pub(crate) fn remove(&self, key: &Value) -> Result<Option<Value>> {
        reserve(self.len() * size_of::<usize>())?;
        let hashed = Key::of(key)?;
        Ok(self.change()?.shift_remove(&hashed).map(|(_, value)| value))
    }

    pub(super) fn pop_last(&self) -> Result<Option<(Value, Value)>> {
        Ok(self.change()?.pop().map(|(_, entry)| entry))
    }

    pub(super) fn remove_all(&self) -> Result<()> {
        self.change().map(|mut entries| *entries = Entries::new())
    }

    /// Takes what `dict()` takes: a dictionary or pairs, and named values.
    pub(crate) fn update(&self, mut args: Args) -> Result<()> {
        let named = std::mem::take(&mut args.named);
        match args.optional([""])? {
            [None] => {}
            [Some(Value::Dict(other))] => {
                other
                    .entries()?
                    .into_iter()
                    .try_for_each(|(key, value)| self.insert(key, value))?;
            }
            [Some(pairs)] => {
                for pair in pairs.defined()?.iter()? {
                    let [key, value] = pair?.unpack()?;
                    self.insert(key, value)?;
                }
            }
        }
        named.into_iter().try_for_each(|(name, value)| self.insert(name.into(), value))
    }
}

impl Container for Dict {
    fn clear(&self) {
        self.entries.take();
    }
}
