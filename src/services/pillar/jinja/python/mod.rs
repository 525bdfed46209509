//! Python's values and what they do. Whatever could come out differently here is an error.

mod access;
mod collections;
mod compare;
mod data;
mod format;
mod iter;
mod number;
mod operators;
mod padding;
mod percent;
mod repr;
mod strings;
mod unicode;
mod value;

pub(super) use super::error::too_large;
pub(super) use super::text::repeat;
pub(super) use access::python_attribute;
pub(super) use compare::{Comparison, less, sorted};
pub(super) use number::{parse_float, parse_int};
pub(super) use operators::{Operator, escape, join};
pub(super) use percent::percent;
pub(super) use salt_proto::python::{float_repr, is_space};
pub(super) use strings::{call as string_method, lines, replace};
pub(super) use unicode::is_word;
pub(super) use value::{
    Args, Dict, Flavor, Function, Generator, Items, Key, Object, Optional, SeqKind, Value, View,
};
