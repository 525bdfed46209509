//! The renderers that a file can name, and the formats that they parse.

use std::fmt;

use salt_proto::Value;

use super::error::{PillarErrorKind as Kind, Problem};
use super::json;
use crate::yaml::parse_yaml;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Renderer {
    pub(super) is_template: bool,
    pub(super) format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Yaml,
    Json,
}

impl Renderer {
    /// Reads a pipe, as in the `renderer` option or after `#!`.
    pub(super) fn named(pipe: &str) -> Option<Self> {
        let (is_template, format) = match pipe.split('|').map(str::trim).collect::<Vec<_>>()[..] {
            ["jinja", "yaml"] | ["yaml_jinja"] => (true, Format::Yaml),
            ["jinja", "json"] | ["json_jinja"] => (true, Format::Json),
            ["yaml"] => (false, Format::Yaml),
            ["json"] => (false, Format::Json),
            _ => return None,
        };
        Some(Self { is_template, format })
    }
}

impl Format {
    pub(super) fn parse(self, file: &str, text: &str) -> Result<Value, Problem> {
        match self {
            Self::Yaml => parse_yaml(text).map_err(|error| {
                let kind = if error.is_unsupported() { Kind::Unsupported } else { Kind::Invalid };
                Problem::of_kind(kind, file, error)
            }),
            Self::Json => json::parse(file, text),
        }
    }

    /// As [`Self::parse`], for a whole SLS file. In YAML, its `#!` line is a comment anyway.
    pub(super) fn parse_sls(self, file: &str, text: &str) -> Result<Value, Problem> {
        let body = match self {
            Self::Json if text.starts_with("#!") => text.trim_start_matches(|c| c != '\n'),
            _ => text,
        };
        if body.trim_ascii().is_empty() { Ok(Value::Nil) } else { self.parse(file, body) }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Yaml { "YAML" } else { "JSON" })
    }
}
