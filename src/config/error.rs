use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::YamlError;

/// A configuration that cannot be used. The message names the file, the option and the cause,
/// and quotes no text from the file, which may hold secrets.
#[derive(Debug)]
pub struct ConfigError {
    file: Option<PathBuf>,
    option: Option<String>,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Yaml(#[from] YamlError),
    #[error("{0}")]
    Invalid(String),
    #[error("not supported: {0}")]
    Unsupported(&'static str),
}

impl ConfigError {
    pub(super) fn in_file(file: &Path, cause: impl Into<Cause>) -> Self {
        Self { file: Some(file.to_owned()), option: None, cause: cause.into() }
    }

    pub(super) fn in_option(file: Option<&Path>, option: &str, cause: Cause) -> Self {
        Self { file: file.map(Path::to_owned), option: Some(option.to_owned()), cause }
    }

    /// The file or folder at fault, unless the value was set in code.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// The option at fault, unless a whole file is.
    pub fn option(&self) -> Option<&str> {
        self.option.as_deref()
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{}: ", file.display())?;
        }
        if let Some(option) = &self.option {
            write!(f, "option `{}`: ", option.escape_debug())?;
        }
        self.cause.fmt(f)
    }
}

impl std::error::Error for ConfigError {}
