//! YAML as Salt reads it, in files and in command-line arguments: version 1.1, with Salt's changes.

mod arguments;
mod construct;
mod document;
mod error;
mod merge;
mod scalar;
mod syntax;
mod tree;
mod write;

pub use arguments::parse_arguments;
#[cfg(feature = "jinja")]
pub(crate) use arguments::typed_argument;
pub use document::parse_yaml;
pub(crate) use document::{parse_yaml_with, parse_yaml_word};
pub use error::YamlError;
pub(crate) use merge::Merging;
pub(crate) use write::to_yaml;
