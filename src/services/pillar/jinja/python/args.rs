//! The arguments of a call.

use super::super::error::{Result, invalid};
use super::super::text::Text;
use super::Value;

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
