//! The types of values. They share a file because they contain one another.

use std::any::Any;
use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;

use super::super::error::{Error, Result, invalid, too_large, unsupported};
use super::super::runtime::{Container, allocate, charge, dialect, reserve, step};
use super::super::text::{Text, operation};

#[derive(Clone, Default)]
pub(crate) enum Value {
    Undefined(Undefined),
    #[default]
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Str(Text),
    Seq(Rc<Seq>),
    Dict(Rc<Dict>),
    /// What `keys()`, `values()` or `items()` gives.
    View(Rc<Dict>, View),
    Generator(Rc<Generator>),
    Object(Rc<dyn Object>),
}

#[derive(Clone)]
pub(crate) struct Undefined {
    name: Option<Arc<str>>,
    /// Whether printing, testing or comparing it is an error.
    pub(super) is_strict: bool,
}

impl Undefined {
    pub(super) fn error(&self) -> Error {
        let error = invalid("undefined value");
        match &self.name {
            Some(name) => error.with_detail(name),
            None => error,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum View {
    Keys,
    Values,
    Items,
}

pub(crate) struct Seq {
    pub(crate) kind: SeqKind,
    pub(super) items: RefCell<Vec<Value>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SeqKind {
    List,
    Tuple,
    /// A tuple from `groupby`, whose items have names.
    Group,
    Range,
    /// Python's order of a set is not ours, so little can be done with one.
    Set,
}

impl Seq {
    pub(crate) fn len(&self) -> usize {
        self.items.borrow().len()
    }

    pub(crate) fn get(&self, index: usize) -> Option<Value> {
        self.items.borrow().get(index).cloned()
    }

    pub(crate) fn to_vec(&self) -> Result<Vec<Value>> {
        reserve(self.len() * size_of::<Value>())?;
        Ok(self.items.borrow().clone())
    }

    pub(crate) fn push(&self, item: Value) {
        charge(size_of::<Value>());
        self.items.borrow_mut().push(item);
    }

    pub(crate) fn is_tuple(&self) -> bool {
        matches!(self.kind, SeqKind::Tuple | SeqKind::Group)
    }
}

impl Container for Seq {
    fn clear(&self) {
        self.items.take();
    }
}

impl Value {
    pub(crate) fn undefined(name: Option<Arc<str>>) -> Self {
        Self::Undefined(Undefined { name, is_strict: !dialect().allow_undefined })
    }

    /// What `a if false` gives, which prints as nothing whatever the options say.
    pub(crate) fn blank() -> Self {
        Self::Undefined(Undefined { name: None, is_strict: false })
    }

    pub(crate) fn seq(kind: SeqKind, items: Vec<Self>) -> Self {
        charge(items.capacity() * size_of::<Self>());
        Self::Seq(allocate(Seq { kind, items: RefCell::new(items) }))
    }

    pub(crate) fn list(items: Vec<Self>) -> Self {
        Self::seq(SeqKind::List, items)
    }

    pub(crate) fn tuple(items: Vec<Self>) -> Self {
        Self::seq(SeqKind::Tuple, items)
    }

    pub(crate) fn object(object: impl Object) -> Self {
        Self::Object(Rc::new(object))
    }

    pub(crate) fn type_name(&self) -> &'static str {
        match self {
            Self::Undefined(_) => "an undefined value",
            Self::None => "none",
            Self::Bool(_) => "a boolean",
            Self::Int(_) => "an integer",
            Self::Float(_) => "a float",
            Self::Str(_) => "a string",
            Self::Seq(seq) => match seq.kind {
                SeqKind::List => "a list",
                SeqKind::Tuple | SeqKind::Group => "a tuple",
                SeqKind::Range => "a range",
                SeqKind::Set => "a set",
            },
            Self::Dict(_) => "a dictionary",
            Self::View(..) => "a view of a dictionary",
            Self::Generator(_) => "a generator",
            Self::Object(object) => object.type_name(),
        }
    }

    /// The error for a value of the wrong type.
    pub(crate) fn is_not(&self, needed: &str) -> Error {
        match self {
            Self::Undefined(undefined) => undefined.error(),
            Self::Object(object) => object.refuse(&format!("making {needed} of")),
            _ => invalid(format!("{} is not {needed}", self.type_name())),
        }
    }

    /// Fails for an undefined value of either kind.
    pub(crate) fn defined(&self) -> Result<&Self> {
        match self {
            Self::Undefined(undefined) => Err(undefined.error()),
            _ => Ok(self),
        }
    }

    /// Fails for an undefined value, unless those are allowed.
    pub(crate) fn usable(&self) -> Result<&Self> {
        match self {
            Self::Undefined(undefined) if undefined.is_strict => Err(undefined.error()),
            _ => Ok(self),
        }
    }

    pub(crate) fn is_undefined(&self) -> bool {
        matches!(self, Self::Undefined(_))
    }

    pub(crate) fn is_none(&self) -> bool {
        matches!(self, Self::None)
    }

    pub(crate) fn is_true(&self) -> Result<bool> {
        Ok(match self.usable()? {
            Self::Undefined(_) | Self::None => false,
            Self::Bool(flag) => *flag,
            Self::Int(number) => *number != 0,
            Self::Float(number) => *number != 0.0,
            Self::Str(text) => !text.is_empty(),
            Self::Seq(_) | Self::Dict(_) | Self::View(..) => self.len()? != 0,
            Self::Generator(_) => true,
            Self::Object(object) => object.is_true()?,
        })
    }

    pub(crate) fn len(&self) -> Result<usize> {
        match self.usable()? {
            Self::Undefined(_) => Ok(0),
            Self::Str(text) => Ok(text.peek().chars().count()),
            Self::Seq(seq) => Ok(seq.len()),
            Self::Dict(dict) | Self::View(dict, _) => Ok(dict.len()),
            _ => Err(self.is_not("a collection")),
        }
    }

    /// A boolean is an integer too.
    pub(crate) fn as_int(&self) -> Option<i128> {
        match self {
            Self::Bool(flag) => Some((*flag).into()),
            Self::Int(number) => Some(*number),
            _ => None,
        }
    }

    pub(crate) fn as_float(&self) -> Option<f64> {
        match self {
            Self::Float(number) => Some(*number),
            _ => self.as_int().map(|number| number as f64),
        }
    }

    pub(crate) fn as_list(&self) -> Option<&Rc<Seq>> {
        match self {
            Self::Seq(seq) if seq.kind == SeqKind::List => Some(seq),
            _ => None,
        }
    }

    pub(crate) fn as_tuple(&self) -> Option<&Rc<Seq>> {
        match self {
            Self::Seq(seq) if seq.is_tuple() => Some(seq),
            _ => None,
        }
    }

    /// An integer that Python takes as an index or a count.
    pub(crate) fn index(&self) -> Result<i64> {
        let number = self.as_int().ok_or_else(|| self.is_not("an integer"))?;
        number.try_into().map_err(|_| too_large())
    }

    /// As [`Self::index`], with a negative number counting as zero.
    pub(crate) fn size(&self) -> Result<usize> {
        self.index()?.max(0).try_into().map_err(|_| too_large())
    }

    pub(crate) fn text(&self) -> Result<&Text> {
        match self {
            Self::Str(text) => Ok(text),
            _ => Err(self.is_not("a string")),
        }
    }

    /// [Reads](Text::read) a string.
    pub(crate) fn read(&self) -> Result<&str> {
        self.text().map(Text::read)
    }

    pub(crate) fn dict(&self) -> Result<&Rc<Dict>> {
        match self {
            Self::Dict(dict) => Ok(dict),
            _ => Err(self.is_not("a dictionary")),
        }
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        Self::Int(number as i128)
    }
}

impl From<Text> for Value {
    fn from(text: Text) -> Self {
        Self::Str(text)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Str(Text::new(text))
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::None, Into::into)
    }
}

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

    /// A key that is there already keeps its position and its first form, such as `1` rather than
    /// `1.0`.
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
}

impl Container for Dict {
    fn clear(&self) {
        self.entries.take();
    }
}

pub(super) fn exact_int(number: f64) -> Option<i128> {
    (number.fract() == 0.0 && number.abs() < i128::MAX as f64).then_some(number as i128)
}

pub(crate) type Items = Box<dyn Iterator<Item = Result<Value>>>;

/// As in Python, it is lazy and can be used only once.
pub(crate) struct Generator(RefCell<Option<Items>>);

impl Generator {
    pub(crate) fn new(items: impl Iterator<Item = Result<Value>> + 'static) -> Rc<Self> {
        charge(size_of_val(&items));
        allocate(Self(RefCell::new(Some(Box::new(items.fuse())))))
    }

    /// Does nothing, and so raises no error, until its first item is wanted.
    pub(crate) fn lazy(start: impl FnOnce() -> Result<Items> + 'static) -> Value {
        let started = std::iter::once_with(start).flat_map(|items| match items {
            Ok(items) => items,
            Err(error) => Box::new(std::iter::once(Err(error))),
        });
        Value::Generator(Self::new(started))
    }

    pub(crate) fn next(&self) -> Result<Option<Value>> {
        step()?;
        let mut items = self.0.try_borrow_mut().map_err(|_| invalid("a generator reads itself"))?;
        items.as_mut().and_then(Iterator::next).transpose()
    }
}

impl Container for Generator {
    fn clear(&self) {
        self.0.take();
    }
}

/// Whatever an object does not implement is unsupported.
pub(crate) trait Object: Any {
    fn type_name(&self) -> &'static str;

    /// `doing` takes the object's type after it, as in "printing a macro".
    fn refuse(&self, doing: &str) -> Error {
        unsupported(format!("{doing} {}", self.type_name()))
    }

    /// `None` is undefined.
    fn attribute(&self, _name: &str) -> Result<Option<Value>> {
        Err(self.refuse("an attribute of"))
    }

    /// Jinja takes the attribute where there is no item.
    fn item(&self, key: &Value) -> Result<Option<Value>> {
        match key {
            Value::Str(name) => self.attribute(name.peek()),
            _ => Err(self.refuse("an item of")),
        }
    }

    fn contains(&self, _item: &Value) -> Result<bool> {
        Err(self.refuse("searching"))
    }

    fn is_callable(&self) -> bool {
        false
    }

    fn is_mapping(&self) -> bool {
        false
    }

    fn call(&self, _args: Args) -> Result<Value> {
        Err(invalid(format!("{} cannot be called", self.type_name())))
    }

    fn is_true(&self) -> Result<bool> {
        Ok(true)
    }

    fn text(&self) -> Result<Text> {
        Err(self.refuse("printing"))
    }
}

/// A function, or a method with its receiver.
pub(crate) struct Function<F> {
    name: &'static str,
    run: F,
}

impl<F: Fn(Args) -> Result<Value> + 'static> Function<F> {
    pub(crate) fn value(name: &'static str, run: F) -> Value {
        Value::object(Self { name, run })
    }
}

impl<F: Fn(Args) -> Result<Value> + 'static> Object for Function<F> {
    fn type_name(&self) -> &'static str {
        "a function"
    }

    fn is_callable(&self) -> bool {
        true
    }

    fn call(&self, args: Args) -> Result<Value> {
        (self.run)(args).map_err(|error| error.within(self.name))
    }
}

impl Value {
    pub(crate) fn downcast<T: Object>(&self) -> Option<&T> {
        match self {
            Self::Object(object) => (&**object as &dyn Any).downcast_ref(),
            _ => None,
        }
    }

    pub(crate) fn call(&self, args: Args) -> Result<Self> {
        match self {
            Self::Object(object) => operation(|| object.call(args)),
            _ => Err(self.is_not("a function")),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Args {
    pub(crate) positional: Vec<Value>,
    pub(crate) named: Vec<(Text, Value)>,
}

impl Args {
    pub(crate) fn of(positional: impl IntoIterator<Item = Value>) -> Self {
        Self { positional: positional.into_iter().collect(), named: Vec::new() }
    }

    pub(crate) fn take(&mut self, name: &str) -> Option<Value> {
        let at =
            self.named.iter().position(|(given, _)| !name.is_empty() && given.peek() == name)?;
        Some(self.named.remove(at).1)
    }

    /// Takes the first positional argument.
    pub(crate) fn shift(&mut self) -> Option<Value> {
        (!self.positional.is_empty()).then(|| self.positional.remove(0))
    }

    /// Binds them as Python does. A parameter with an empty name is taken by position only.
    pub(crate) fn bind<const R: usize, const O: usize>(
        mut self,
        required: [&str; R],
        optional: [&str; O],
    ) -> Result<([Value; R], [Option<Value>; O])> {
        let mut positional = std::mem::take(&mut self.positional).into_iter();
        let mut next = |name| positional.next().or_else(|| self.take(name));
        let (required, optional) = (required.map(&mut next), optional.map(&mut next));
        if required.iter().any(Option::is_none) {
            return Err(invalid("an argument is missing"));
        }
        if positional.next().is_some() || !self.named.is_empty() {
            return Err(invalid("an argument is unexpected"));
        }
        Ok((required.map(Option::unwrap_or_default), optional))
    }

    pub(crate) fn required<const N: usize>(self, names: [&str; N]) -> Result<[Value; N]> {
        Ok(self.bind(names, [])?.0)
    }

    pub(crate) fn optional<const N: usize>(self, names: [&str; N]) -> Result<[Option<Value>; N]> {
        Ok(self.bind([], names)?.1)
    }

    pub(crate) fn none(self) -> Result<()> {
        self.bind([], []).map(drop)
    }
}

/// An optional argument.
pub(crate) trait Optional {
    /// The argument, unless it is absent or none.
    fn given(&self) -> Option<&Value>;

    fn flag(&self, default: bool) -> Result<bool>;
}

impl Optional for Option<Value> {
    fn given(&self) -> Option<&Value> {
        self.as_ref().filter(|value| !value.is_none())
    }

    fn flag(&self, default: bool) -> Result<bool> {
        self.as_ref().map_or(Ok(default), Value::is_true)
    }
}
