//! The types of values.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::super::error::{Error, Result, invalid};
use super::super::runtime::{Container, allocate, charge, dialect, reserve};
use super::super::text::Text;
use super::{Dict, Generator, Object};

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
        number.try_into().map_err(|_| super::too_large())
    }

    /// As [`Self::index`], with a negative number counting as zero.
    pub(crate) fn size(&self) -> Result<usize> {
        self.index()?.max(0).try_into().map_err(|_| super::too_large())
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
