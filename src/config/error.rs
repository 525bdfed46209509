use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::Part;
use crate::yaml::YamlError;

/// A configuration that cannot be used. The message names the file, the option and the cause of
/// every fault that was found, and quotes no text from the file, which may hold secrets.
#[derive(Debug)]
pub struct ConfigError {
    /// Never empty.
    faults: Vec<Fault>,
}

#[derive(Debug)]
struct Fault {
    file: Option<PathBuf>,
    option: Option<String>,
    cause: Cause,
    /// The part that will refuse the option, if the application has yet to start that part.
    later_part: Option<Part>,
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
        Self::new(Some(file), None, cause.into())
    }

    pub(super) fn in_option(file: Option<&Path>, option: &str, cause: Cause) -> Self {
        Self::new(file, Some(option), cause)
    }

    fn new(file: Option<&Path>, option: Option<&str>, cause: Cause) -> Self {
        let (file, option) = (file.map(Path::to_owned), option.map(str::to_owned));
        Self { faults: vec![Fault { file, option, cause, later_part: None }] }
    }

    /// Marks the faults as ones that count only if the application uses this part.
    pub(super) fn for_later(mut self, part: Part) -> Self {
        self.faults.iter_mut().for_each(|fault| fault.later_part = Some(part));
        self
    }

    /// Both errors in one, which names each option once.
    pub(crate) fn and(mut self, other: Self) -> Self {
        for fault in other.faults {
            let is_same =
                |known: &&mut Fault| known.file == fault.file && known.option == fault.option;
            match self.faults.iter_mut().find(is_same) {
                Some(known) if known.later_part.is_some() && fault.later_part.is_none() => {
                    *known = fault;
                }
                Some(_) => {}
                None => self.faults.push(fault),
            }
        }
        self
    }

    /// The file or folder of the first fault, unless the value was set in code.
    pub fn file(&self) -> Option<&Path> {
        self.faults.first()?.file.as_deref()
    }

    /// The option of the first fault, unless a whole file is at fault.
    pub fn option(&self) -> Option<&str> {
        self.faults.first()?.option.as_deref()
    }

    /// Each fault on a line of its own.
    pub fn faults(&self) -> impl Iterator<Item = String> {
        self.faults.iter().map(Fault::to_string)
    }

    /// The faults of a master that will have the service `SaltModules`.
    #[cfg(all(unix, feature = "python"))]
    pub(crate) fn with_modules(mut self) -> Self {
        self.faults.retain(|fault| fault.later_part != Some(Part::Modules));
        self.faults.iter_mut().for_each(|fault| fault.later_part = None);
        self
    }

    /// Every option that the message names.
    pub fn options(&self) -> impl Iterator<Item = &str> {
        self.faults.iter().filter_map(|fault| fault.option.as_deref())
    }
}

/// Collects errors, so that one attempt to start reports them all.
#[derive(Debug, Default)]
pub(crate) struct Faults(Option<ConfigError>);

impl Faults {
    pub(crate) fn add(&mut self, error: ConfigError) {
        self.0 = Some(match self.0.take() {
            Some(earlier) => earlier.and(error),
            None => error,
        });
    }

    /// The value, or `None` after adding the error.
    pub(crate) fn note<T>(&mut self, result: Result<T, ConfigError>) -> Option<T> {
        result.map_err(|error| self.add(error)).ok()
    }

    pub(crate) fn finish(self) -> Result<(), ConfigError> {
        self.0.map_or(Ok(()), Err)
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let [only] = self.faults.as_slice() {
            return only.fmt(f);
        }
        write!(f, "the configuration has {} faults:", self.faults.len())?;
        self.faults.iter().try_for_each(|fault| write!(f, "\n- {fault}"))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{}: ", file.display())?;
        }
        if let Some(option) = &self.option {
            write!(f, "option `{}`", option.escape_debug())?;
            if let Some(part) = self.later_part {
                write!(f, " (if {})", part.condition())?;
            }
            f.write_str(": ")?;
        }
        self.cause.fmt(f)
    }
}

impl std::error::Error for ConfigError {}
