//! Salt's `external_auth`: users who sign in with a password, their rules, and their tokens.

mod grants;
mod store;
mod tokens;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use salt_proto::{Excerpt, Value};
use tokio::time::{Instant, sleep_until, timeout};
use tracing::warn;

use self::grants::Grants;
#[cfg(all(unix, feature = "python"))]
pub(super) use self::grants::read_rules;
use self::store::OnPool;
pub(super) use self::store::TokenStore;
pub use self::tokens::Token;
use self::tokens::Tokens;
#[cfg(all(unix, feature = "python"))]
pub(super) use self::tokens::is_secret;
use super::SaltRelease;
use crate::access::{Authenticator, Blacklist, Credentials, Denied, Fleet, Identity, Rules, User};
use crate::config::{ConfigError, MasterConfig, Options};
use crate::runtime::failure::BoxError;
use crate::runtime::hook::{self, Hook, hook};
use crate::{Failure, Job};

const DEFAULT_TOKEN_LIFETIME: Duration = Duration::from_hours(12);
const AUTHENTICATOR_TIMEOUT: Duration = Duration::from_secs(30);
/// A refusal takes at least this long, as in Salt. That slows guessing, and hides why it failed.
const REFUSAL_TIME: Duration = Duration::from_secs(1);

/// Salt's `external_auth`: authenticates users by password or token, and finds the rules that say
/// what each may run.
///
/// [`SaltTools`](super::SaltTools) uses one for `salt -a` and `salt -T`, and so can a service of your
/// own. Clones share their tokens. Dropping one of its futures changes nothing, except that a token
/// may be issued or revoked all the same.
///
/// ```no_run
/// # use saltstack_sdk::access::{Authenticator, Credentials, Rules};
/// # use saltstack_sdk::{Job, Master, services::ExternalAuth};
/// # async fn run(master: &Master, ldap: impl Authenticator, job: Job) -> anyhow::Result<()> {
/// let auth = ExternalAuth::new()
///     .authenticator("ldap", ldap)
///     .allow("ldap", "admins%", Rules::new([".*", "@runner", "@wheel"])?);
///
/// let token = auth.issue_token(&Credentials::new("ldap", "ada", "her password")).await?;
/// let user = auth.user_of(token.secret()).await?;
/// master.publish(auth.authorize(&user, job, master).await?).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct ExternalAuth {
    authenticators: BTreeMap<String, Arc<Hook<Credentials, Option<Identity>>>>,
    grants: Grants,
    blacklist: Blacklist,
    tokens: Arc<dyn TokenStore>,
    token_lifetime: Duration,
    /// `token_expire_user_override`: true, or the users by authenticator.
    may_choose_lifetime: Value,
}

/// Why a password or a token was not accepted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AuthError {
    /// The credentials are wrong, or the token is unknown or has expired.
    #[error("authentication failed")]
    Refused,
    /// The authenticator or the store of tokens failed. The log says how.
    #[error("authentication is not available")]
    Unavailable(#[source] BoxError),
}

impl Default for ExternalAuth {
    fn default() -> Self {
        Self::new()
    }
}

impl ExternalAuth {
    /// Lets nobody in yet, and keeps tokens in memory for twelve hours.
    pub fn new() -> Self {
        Self {
            authenticators: BTreeMap::new(),
            grants: Grants::default(),
            blacklist: Blacklist::default(),
            tokens: Arc::new(OnPool::new(Tokens::default())),
            token_lifetime: DEFAULT_TOKEN_LIFETIME,
            may_choose_lifetime: Value::Nil,
        }
    }

    /// Reads `external_auth`, `permissive_acl`, `publisher_acl_blacklist`, `token_expire` and
    /// `token_expire_user_override`, and keeps tokens in `cachedir`, or before Salt 3008 in
    /// `token_dir`. Each name in `external_auth` still needs an
    /// [`authenticator`](Self::authenticator).
    pub fn from_config(config: &MasterConfig) -> Result<Self, ConfigError> {
        let options = &config.options;
        let auth = Self {
            grants: Grants::read(options)?,
            blacklist: Blacklist::read(options)?,
            token_lifetime: lifetime(options)?,
            may_choose_lifetime: choosers(options)?,
            ..Self::new()
        };
        let release = SaltRelease::of(config)?;
        // Salt 3008 keeps its tokens in the cache, and has no use for `token_dir`.
        let chosen = options.get::<PathBuf>("token_dir")?.filter(|_| release < SaltRelease::V3008);
        Ok(match chosen.or(config.cachedir.as_ref().map(|cachedir| cachedir.join("tokens"))) {
            Some(folder) => auth.keep_tokens_in(folder, release),
            None => auth,
        })
    }

    /// Checks the passwords of those who name `eauth`, as with `salt -a NAME`.
    pub fn authenticator(mut self, eauth: &str, authenticator: impl Authenticator) -> Self {
        let authenticator = Arc::new(authenticator);
        let check = hook(async move |credentials| authenticator.authenticate(&credentials).await);
        self.authenticators.insert(eauth.to_owned(), Arc::new(check));
        self
    }

    /// Gives rules to a user of an authenticator, to a `group%`, or to `*`, which stands for the users
    /// who are not named.
    pub fn allow(mut self, eauth: &str, who: &str, rules: Rules) -> Self {
        self.grants.add(eauth, who, rules);
        self
    }

    /// Replaces the blacklist, which overrules every rule.
    pub fn blacklist(self, blacklist: Blacklist) -> Self {
        Self { blacklist, ..self }
    }

    /// Sets how long a new token is valid.
    pub fn token_lifetime(self, token_lifetime: Duration) -> Self {
        Self { token_lifetime, ..self }
    }

    /// Keeps tokens in a folder as that release of Salt does, so that they outlive a restart.
    pub fn keep_tokens_in(self, folder: impl Into<PathBuf>, release: SaltRelease) -> Self {
        self.token_store(OnPool::new(Tokens::in_folder(folder.into(), release)))
    }

    pub(super) fn token_store(self, store: impl TokenStore) -> Self {
        Self { tokens: Arc::new(store), ..self }
    }

    /// The user whose password this is. A refusal takes at least a second.
    pub async fn authenticate(&self, credentials: &Credentials) -> Result<User, AuthError> {
        Ok(self.grants.user(credentials.eauth(), self.identify(credentials).await?))
    }

    /// Trades a password for a token.
    pub async fn issue_token(&self, credentials: &Credentials) -> Result<Token, AuthError> {
        self.issue_token_for(credentials, None).await
    }

    /// The `wanted` lifetime counts only if `token_expire_user_override` allows it.
    #[expect(clippy::indexing_slicing, reason = "a missing entry is `Nil`")]
    pub(super) async fn issue_token_for(
        &self,
        credentials: &Credentials,
        wanted: Option<Duration>,
    ) -> Result<Token, AuthError> {
        let (eauth, identity) = (credentials.eauth(), self.identify(credentials).await?);
        let named = self.may_choose_lifetime[eauth].as_list().unwrap_or_default();
        let may_choose = self.may_choose_lifetime.as_bool() == Some(true)
            || named.contains(&identity.name.as_str().into());
        let lifetime = wanted.filter(|_| may_choose).unwrap_or(self.token_lifetime);
        let token = Token::new(eauth, identity, lifetime);
        self.tokens.store(token).await.map_err(unavailable)
    }

    /// The token that has this secret, if it is still valid.
    pub async fn token(&self, secret: &str) -> Result<Token, AuthError> {
        let token = self.tokens.find(secret).await.map_err(unavailable)?;
        let token = token.filter(|token| token.secret() == secret && token.is_valid());
        token.filter(|it| self.authenticators.contains_key(it.eauth())).ok_or(AuthError::Refused)
    }

    /// The user of a token, with the rules that are in force now.
    pub async fn user_of(&self, secret: &str) -> Result<User, AuthError> {
        let token = self.token(secret).await?;
        let identity =
            token.identity().map_err(|cause| AuthError::Unavailable(cause.into_inner()))?;
        Ok(self.grants.user(token.eauth(), identity))
    }

    /// Makes a token invalid at once. It is no error if it is so already.
    pub async fn revoke_token(&self, secret: &str) -> Result<(), AuthError> {
        self.tokens.remove(secret).await.map_err(unavailable)
    }

    /// As [`User::authorize`], after checking the blacklist.
    pub async fn authorize(
        &self,
        user: &User,
        job: Job,
        fleet: &impl Fleet,
    ) -> Result<Job, Denied> {
        if self.bans(user) || self.blacklist.forbids(job.calls()) {
            return Err(Denied::Blacklisted);
        }
        user.authorize(job, fleet).await
    }

    /// Whether the blacklist names the user, who may then run nothing.
    pub fn bans(&self, user: &User) -> bool {
        self.blacklist.bans(&user.name)
    }

    /// The names in `external_auth` under which nobody can sign in.
    #[cfg(unix)]
    pub(super) fn unserved(&self) -> impl Iterator<Item = &str> {
        self.grants.names().filter(|eauth| !self.authenticators.contains_key(*eauth))
    }

    async fn identify(&self, credentials: &Credentials) -> Result<Identity, AuthError> {
        let (began, eauth) = (Instant::now(), Excerpt::of(credentials.eauth()));
        // An LDAP server takes a name without a password for an anonymous bind, which succeeds.
        let is_complete = !credentials.username().is_empty() && !credentials.password().is_empty();
        let answer = match self.authenticators.get(credentials.eauth()).filter(|_| is_complete) {
            Some(check) => {
                timeout(AUTHENTICATOR_TIMEOUT, hook::call(check, credentials.clone())).await
            }
            None => Ok(Ok(None)),
        };
        let error = match answer.unwrap_or_else(|_| Err("it did not answer in time".into())) {
            Ok(Some(identity)) => return Ok(identity),
            Ok(None) => {
                warn!(%eauth, user = %Excerpt::of(credentials.username()), "authentication failed");
                AuthError::Refused
            }
            Err(failure) => {
                // An error may quote the request that failed.
                let cause = failure.to_string().replace(credentials.password(), "[password]");
                warn!(%eauth, error = %Excerpt::of(&cause), "the authenticator failed");
                AuthError::Unavailable(cause.into())
            }
        };
        sleep_until(began + REFUSAL_TIME).await;
        Err(error)
    }
}

fn unavailable(error: Failure) -> AuthError {
    warn!(%error, "cannot use the store of tokens");
    AuthError::Unavailable(error.into_inner())
}

fn lifetime(options: &Options) -> Result<Duration, ConfigError> {
    let Some(seconds) = options.get("token_expire")? else { return Ok(DEFAULT_TOKEN_LIFETIME) };
    Duration::try_from_secs_f64(seconds)
        .map_err(|_| options.invalid("token_expire", "a time that is not negative"))
}

fn choosers(options: &Options) -> Result<Value, ConfigError> {
    const OPTION: &str = "token_expire_user_override";
    match options.get(OPTION)?.unwrap_or_default() {
        valid @ (Value::Nil | Value::Bool(_) | Value::Map(_)) => Ok(valid),
        _ => Err(options.invalid(OPTION, "true, false, or the users of each authenticator")),
    }
}

impl fmt::Debug for ExternalAuth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("ExternalAuth");
        debug.field("authenticators", &self.authenticators.keys()).finish_non_exhaustive()
    }
}
