//! Who has sent a request of Salt's tools: by a key file, a password or a token.

use std::time::Duration;

use salt_proto::{Map, Value};

use super::users::KeyFiles;
use crate::access::{Authenticator, Blacklist, Credentials, Denied, User};
use crate::services::ExternalAuth;
use crate::{Failure, Job, Master};

/// The fields of a request that say who sends it.
pub(super) const CREDENTIALS: [&str; 6] = ["eauth", "key", "password", "token", "user", "username"];

pub(super) struct Callers {
    pub(super) key_files: KeyFiles,
    pub(super) external: ExternalAuth,
    pub(super) blacklist: Blacklist,
}

/// How a caller claims to be somebody, in the order in which Salt looks.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Proof {
    Token,
    Password,
    Key,
}

impl Proof {
    pub(super) fn of(options: &Map) -> Self {
        match (options["token"].is_nil(), options["eauth"].is_nil()) {
            (false, _) => Self::Token,
            (true, false) => Self::Password,
            (true, true) => Self::Key,
        }
    }
}

impl Callers {
    /// `options` is where the request has its password or token, which for a job is `kwargs`.
    pub(super) async fn identify(&self, request: &Map, options: &Map) -> Option<User> {
        match Proof::of(options) {
            Proof::Token => self.external.user_of(&text(options, "token")).await.ok(),
            Proof::Password => self.external.authenticate(&credentials(options)).await.ok(),
            Proof::Key => {
                let key = Credentials::new("", text(request, "user"), text(request, "key"));
                let identity = self.key_files.authenticate(&key).await.ok()??;
                Some(User::new(identity.name, identity.rules?))
            }
        }
    }

    pub(super) fn bans(&self, user: &User) -> bool {
        self.blacklist.bans(&user.name) || self.external.bans(user)
    }

    pub(super) async fn authorize(
        &self,
        user: &User,
        job: Job,
        master: &Master,
    ) -> Result<Job, Denied> {
        if self.bans(user) || self.blacklist.forbids(job.calls()) {
            return Err(Denied::Blacklisted);
        }
        self.external.authorize(user, job, master).await
    }

    /// Answers `mk_token`. Salt's answer to any failure is empty text.
    pub(super) async fn make_token(&self, request: &Map) -> Result<Value, Failure> {
        let wanted = text(request, "token_expire").parse().ok();
        let wanted = wanted.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Ok(match self.external.issue_token_for(&credentials(request), wanted).await {
            Ok(token) => Value::encode(&token)?,
            Err(_) => "".into(),
        })
    }

    /// Answers `get_token`.
    pub(super) async fn get_token(&self, request: &Map) -> Result<Value, Failure> {
        Ok(match self.external.token(&text(request, "token")).await {
            Ok(token) => Value::encode(&token)?,
            Err(_) if request.get("token").is_none() => false.into(),
            Err(_) => Map::new().into(),
        })
    }
}

pub(super) fn credentials(fields: &Map) -> Credentials {
    Credentials::new(text(fields, "eauth"), text(fields, "username"), text(fields, "password"))
}

/// A name or a password may arrive as a number.
fn text(fields: &Map, name: &str) -> String {
    fields[name].clone().decode().unwrap_or_default()
}
