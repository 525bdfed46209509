use crate::Excerpt;

/// Why a target or a pattern cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TargetError {
    /// `tgt_type` is not one that we match.
    #[error("unknown target type {0}")]
    UnknownType(Excerpt),
    /// `tgt` has a data type that the named target type does not take.
    #[error("a {0} target must be made of text")]
    WrongShape(&'static str),
    /// A compound expression is malformed.
    #[error("malformed compound target: {0}")]
    Syntax(&'static str),
    /// A grain or pillar expression has only a path or only a pattern.
    #[error("{0} needs a delimiter between its path and its pattern, as in os:Debian")]
    MissingDelimiter(Excerpt),
    /// The delimiter is the empty string.
    #[error("the target's delimiter is empty")]
    EmptyDelimiter,
    /// Python would refuse this regular expression, for the reason given.
    #[error("invalid regular expression {0}: {1}")]
    InvalidRegex(Excerpt, &'static str),
    /// Not an IP address or network, for the reason given.
    #[error("invalid address or network {0}: {1}")]
    InvalidNetwork(Excerpt, &'static str),
    /// No nodegroup has this name.
    #[error("unknown nodegroup {0}")]
    UnknownNodegroup(Excerpt),
    /// This nodegroup is defined in terms of itself.
    #[error("nodegroup {0} includes itself")]
    CircularNodegroup(Excerpt),
    /// Salt may accept this, but we cannot match it.
    #[error("{0} is not supported: {1}")]
    Unsupported(Excerpt, String),
    /// The target is over the limit described.
    #[error("the target is too complex: {0}")]
    TooComplex(&'static str),
}
