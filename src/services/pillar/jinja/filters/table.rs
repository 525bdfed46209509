//! What the files that define filters share.

use super::super::error::{Result, unsupported};
use super::super::python::{Args, Value};

pub(super) type Filter = fn(Value, Args) -> Result<Value>;
pub(super) type Table = &'static [(&'static str, Filter)];

/// An argument for which Python takes a float, or even any value, as long as it needs none.
pub(super) fn whole_number(value: &Value) -> Result<i64> {
    value.defined()?.index().map_err(|_| unsupported(format!("{} for a count", value.type_name())))
}
