//! Values that are not data: functions, macros, modules and the like.

use std::any::Any;

use super::super::error::{Error, Result, invalid, unsupported};
use super::super::text::{Text, operation};
use super::{Args, Value};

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
