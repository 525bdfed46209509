//! The interface to whatever knows users' passwords.

use std::fmt;

use zeroize::Zeroizing;

use super::Rules;
use crate::Failure;

/// Checks a user's password, as one of Salt's `external_auth` back ends does.
///
/// Give it to [`ExternalAuth`](crate::services::ExternalAuth) under the name that users pass as
/// `eauth`. Many calls can be under way at once, and one is given up after 30 seconds. An empty
/// name or password is refused without a call.
///
/// ```
/// use saltstack_sdk::Failure;
/// use saltstack_sdk::access::{Authenticator, Credentials, Identity};
///
/// struct Robot {
///     secret: String,
/// }
///
/// impl Authenticator for Robot {
///     async fn authenticate(&self, credentials: &Credentials) -> Result<Option<Identity>, Failure> {
///         let is_known = credentials.username() == "ci" && credentials.password_is(&self.secret);
///         Ok(is_known.then(|| Identity::new("ci").groups(["robots"])))
///     }
/// }
/// ```
pub trait Authenticator: Send + Sync + 'static {
    /// Whose credentials these are, or `None` if they are wrong. A failure lets nobody in, and is logged.
    fn authenticate(
        &self,
        credentials: &Credentials,
    ) -> impl Future<Output = Result<Option<Identity>, Failure>> + Send;
}

/// A user name and a password that have not been checked yet. The password is zeroed on drop.
#[derive(Clone)]
pub struct Credentials {
    eauth: String,
    username: String,
    password: Zeroizing<String>,
}

impl Credentials {
    /// Credentials for the authenticator that has the name `eauth`.
    pub fn new(
        eauth: impl Into<String>,
        username: impl Into<String>,
        password: impl Into<String>,
    ) -> Self {
        Self { eauth: eauth.into(), username: username.into(), password: password.into().into() }
    }

    /// The name of the authenticator that they are meant for.
    pub fn eauth(&self) -> &str {
        &self.eauth
    }

    /// Who the caller claims to be.
    pub fn username(&self) -> &str {
        &self.username
    }

    /// The password.
    pub fn password(&self) -> &str {
        &self.password
    }

    /// Compares the password in a time that does not depend on how much of it is right.
    pub fn password_is(&self, expected: &str) -> bool {
        ctutils::CtEq::ct_eq(self.password.as_bytes(), expected.as_bytes()).into()
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Credentials");
        debug.field("eauth", &self.eauth).field("username", &self.username).finish_non_exhaustive()
    }
}

/// The user that an [`Authenticator`] has authenticated.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub struct Identity {
    /// The name by which `external_auth` gives them rules, and that their jobs are recorded under.
    pub name: String,
    /// The groups by which it gives them more, as `group%`.
    pub groups: Vec<String>,
    /// Rules that replace those of `external_auth`. A token keeps them until it expires.
    pub rules: Option<Rules>,
}

impl Identity {
    /// A user who is in no group, and whose rules are in `external_auth`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), groups: Vec::new(), rules: None }
    }

    /// Sets the groups.
    pub fn groups(self, groups: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { groups: groups.into_iter().map(Into::into).collect(), ..self }
    }

    /// Gives the user these rules, whatever `external_auth` says.
    pub fn rules(self, rules: Rules) -> Self {
        Self { rules: Some(rules), ..self }
    }
}
