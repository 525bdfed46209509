//! Python's values and what they do. Whatever could come out differently here is an error.

mod access;
mod args;
mod collections;
mod compare;
mod data;
mod dict;
mod format;
mod iter;
mod number;
mod object;
mod operators;
mod padding;
mod percent;
mod repr;
mod strings;
mod unicode;
mod value;

pub(super) use access::python_attribute;
pub(super) use args::{Args, Optional};
pub(super) use compare::{Comparison, less, sorted};
pub(super) use dict::{Dict, Flavor, Key};
pub(super) use iter::{Generator, Items};
pub(super) use number::{float_repr, parse_float, parse_int, too_large};
pub(super) use object::{Function, Object};
pub(super) use operators::{Operator, escape, join, repeat};
pub(super) use percent::percent;
pub(super) use strings::{call as string_method, lines, replace};
pub(super) use unicode::{is_space, is_word};
pub(super) use value::{SeqKind, Value, View};
