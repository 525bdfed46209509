//! Salt's back ends for passwords, and its stores of tokens.

use std::sync::Arc;

use salt_proto::Value;

use super::helpers::{Helpers, Task};
use crate::Failure;
use crate::access::{Authenticator, Credentials, Identity};
use crate::runtime::failure::BoxFuture;
use crate::services::Token;
use crate::services::auth::{TokenStore, is_secret, read_rules};

/// Whichever back end the credentials name, or the store that the options do.
pub(super) struct Accounts(pub(super) Arc<Helpers>);

impl Authenticator for Accounts {
    async fn authenticate(&self, given: &Credentials) -> Result<Option<Identity>, Failure> {
        let (eauth, name) = (given.eauth(), given.username());
        let task = Task::new("authenticate", format!("external_auth {eauth}")).with("eauth", eauth);
        let answer = self.0.call(task.with("username", name).with("password", given.password()));
        let Some((groups, rules)): Option<(Vec<String>, Value)> = answer.await?.decode()? else {
            return Ok(None);
        };
        let mut identity = Identity::new(name).groups(groups);
        identity.rules = (!rules.is_nil()).then(|| read_rules(eauth, name, &rules));
        Ok(Some(identity))
    }
}

impl Accounts {
    /// Stores make a file's name of a secret, so they get only what can be one.
    async fn with_secret(&self, function: &'static str, secret: &str) -> Result<Value, Failure> {
        if !is_secret(secret) {
            return Ok(Value::Nil);
        }
        self.0.call(Task::new(function, "eauth_tokens").with("secret", secret)).await
    }
}

impl TokenStore for Accounts {
    fn store(&self, token: Token) -> BoxFuture<'_, Result<Token, Failure>> {
        Box::pin(async move {
            let task = Task::new("store_token", "eauth_tokens")
                .with("secret", token.secret())
                .with("token", Value::encode(&token)?);
            let stored = self.0.call(task).await?.decode::<Option<Token>>()?;
            Ok(stored.ok_or("`eauth_tokens` has not stored the token")?)
        })
    }

    fn find<'a>(&'a self, secret: &'a str) -> BoxFuture<'a, Result<Option<Token>, Failure>> {
        Box::pin(async move { Ok(self.with_secret("find_token", secret).await?.decode()?) })
    }

    fn remove<'a>(&'a self, secret: &'a str) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(async move { self.with_secret("remove_token", secret).await.map(drop) })
    }
}
