//! Running a template's tree.

mod expressions;
mod globals;
mod loops;
mod macros;
mod modules;
mod scope;
mod statements;

pub(super) use modules::{Environment, Module, ParsedFiles};
pub(super) use scope::Variables;
