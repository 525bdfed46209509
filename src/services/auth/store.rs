//! The interface to wherever tokens are kept.

use std::io;
use std::sync::Arc;

use zeroize::Zeroizing;

use super::tokens::{Token, Tokens};
use crate::runtime::failure::BoxFuture;
use crate::{Failure, Pool};

type Reply<'a, T> = BoxFuture<'a, Result<T, Failure>>;

/// A secret is whatever a caller has sent. The caller checks that a token has not expired.
pub(in crate::services) trait TokenStore: Send + Sync + 'static {
    /// Gives the token as it was stored, which may be under another secret.
    fn store(&self, token: Token) -> Reply<'_, Token>;
    fn find<'a>(&'a self, secret: &'a str) -> Reply<'a, Option<Token>>;
    fn remove<'a>(&'a self, secret: &'a str) -> Reply<'a, ()>;
}

/// Memory or files, whose blocking work runs on a pool.
pub(super) struct OnPool {
    tokens: Arc<Tokens>,
    pool: Pool,
}

impl OnPool {
    pub(super) fn new(tokens: Tokens) -> Self {
        Self { tokens: Arc::new(tokens), pool: Pool::new() }
    }

    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tokens) -> io::Result<T> + Send + 'static,
    ) -> Reply<'_, T> {
        let tokens = Arc::clone(&self.tokens);
        Box::pin(async move { Ok(self.pool.io(move || work(&tokens)).await?) })
    }
}

impl TokenStore for OnPool {
    fn store(&self, token: Token) -> Reply<'_, Token> {
        self.run(move |tokens| tokens.store(&token).map(|()| token))
    }

    fn find<'a>(&'a self, secret: &'a str) -> Reply<'a, Option<Token>> {
        let secret = Zeroizing::new(secret.to_owned());
        self.run(move |tokens| tokens.find(&secret))
    }

    fn remove<'a>(&'a self, secret: &'a str) -> Reply<'a, ()> {
        let secret = Zeroizing::new(secret.to_owned());
        self.run(move |tokens| tokens.remove(&secret))
    }
}
