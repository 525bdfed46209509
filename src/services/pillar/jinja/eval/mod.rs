//! Running a template's tree.

mod environment;
mod expressions;
mod globals;
mod loops;
mod macros;
mod modules;
mod scope;
mod statements;
mod variables;

pub(super) use environment::{Environment, ParsedFiles};
pub(super) use variables::Variables;
