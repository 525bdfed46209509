use salt_proto::Excerpt;
use salt_proto::target::TargetError;

/// Why a user may not send a job.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Denied {
    /// No rule allows one of its functions with these arguments on every minion that it targets.
    #[error("no access rule allows the job for this target")]
    NoRule,
    /// The user or one of the functions is on the blacklist.
    #[error("`publisher_acl_blacklist` forbids the job")]
    Blacklisted,
    /// It sets a field that no rule covers, chooses its own jid, or is to be held.
    #[error("a user who is limited by access rules may not set {0}")]
    Field(Excerpt),
    /// The target is not valid.
    #[error(transparent)]
    Target(#[from] TargetError),
}
