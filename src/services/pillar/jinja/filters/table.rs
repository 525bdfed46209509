//! What the files that define filters share.

use super::super::error::{Result, unsupported};
use super::super::python::{Args, Value};

pub(super) type Filter = fn(Value, Args) -> Result<Value>;
pub(super) type Table = &'static [(&'static str, Filter)];

/// A count. Python may accept other types here, depending on the input, so those are unsupported
/// rather than invalid.
pub(super) fn whole_number(value: &Value) -> Result<i64> {
    value.defined()?.index().map_err(|_| unsupported(format!("{} for a count", value.type_name())))
}
