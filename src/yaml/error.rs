/// A document that Salt would not load, that is [not supported](Self::is_unsupported), or that
/// exceeds a limit. It quotes none of the text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct YamlError {
    line: usize,
    pub(super) cause: String,
    is_unsupported: bool,
}

impl YamlError {
    pub(super) fn new(line: usize, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into(), is_unsupported: false }
    }

    pub(super) fn unsupported(line: usize, cause: impl Into<String>) -> Self {
        Self { is_unsupported: true, ..Self::new(line, cause) }
    }

    /// Whether the fault is a construct that Salt has and this library lacks, such as `!!set`.
    pub fn is_unsupported(&self) -> bool {
        self.is_unsupported
    }

    /// The line of the fault, counted from 1.
    pub fn line(&self) -> usize {
        self.line
    }
}
