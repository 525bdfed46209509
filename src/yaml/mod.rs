//! YAML as Salt reads it, in files and in command-line arguments: version 1.1, with Salt's changes.

mod arguments;
mod construct;
mod document;
mod error;
mod scalar;
mod syntax;
mod tree;

pub use arguments::parse_arguments;
pub use document::parse_yaml;
pub(crate) use document::{parse_yaml_with, parse_yaml_word};
pub use error::YamlError;
