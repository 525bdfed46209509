//! The local users who may send jobs, and the key files by which they prove it.

use std::collections::BTreeSet;
use std::path::Path;

use salt_crypto::SymmetricKey;
use zeroize::Zeroizing;

use crate::Failure;
use crate::access::{Acl, Authenticator, Credentials, Identity, Rules};
use crate::config::{ConfigError, Options};
use crate::runtime::accounts;
use crate::runtime::disk::{self, OWNER_FILE, cannot};

#[derive(Debug)]
pub(super) struct Policy {
    pub(super) master_user: String,
    pub(super) acl: Acl,
    pub(super) sudo_acl: bool,
}

impl Policy {
    pub(super) fn read(options: &Options) -> Result<Self, ConfigError> {
        Ok(Self {
            master_user: options.get("user")?.unwrap_or_else(|| "root".into()),
            acl: Acl::for_users(options)?,
            sudo_acl: options.get("sudo_acl")?.unwrap_or(false),
        })
    }

    /// The system's accounts that `publisher_acl` names or matches.
    fn acl_users(&self) -> BTreeSet<String> {
        let mut names = accounts::local_names();
        names.retain(|name| self.acl.covers(name));
        names.into_iter().chain(self.acl.names().map(String::from)).collect()
    }
}

pub(super) struct KeyFiles {
    policy: Policy,
    keys: Vec<Key>,
}

struct Key {
    /// `None` for the master's own user.
    limited_to: Option<String>,
    secret: Zeroizing<String>,
}

impl KeyFiles {
    /// Blocks.
    pub(super) fn issue(policy: Policy, cachedir: &Path) -> Result<Self, Failure> {
        let own: BTreeSet<_> =
            accounts::running_user().into_iter().chain([policy.master_user.clone()]).collect();
        let mut keys = Vec::new();
        for name in own.union(&policy.acl_users()) {
            let (is_own, path) = (own.contains(name), accounts::key_file(cachedir, name));
            let uid = accounts::uid_of(name).filter(|_| !is_own);
            if !is_own && uid.is_none() {
                continue;
            }
            // Long-running clients, such as a stock syndic, read the master's key only once.
            let kept =
                is_own.then(|| std::fs::read_to_string(&path).ok()).flatten().map(Zeroizing::new);
            let secret = kept.filter(|kept| SymmetricKey::import(kept.as_bytes()).is_ok());
            let secret = secret
                .unwrap_or_else(|| Zeroizing::new(SymmetricKey::generate().export().to_string()));
            disk::replace_unsynced(&path, secret.as_bytes(), OWNER_FILE)
                .map_err(|error| cannot("write", &path, &error))?;
            if let Err(error) = std::os::unix::fs::lchown(&path, uid, None) {
                tracing::warn!("{}; {name} cannot send jobs", cannot("hand over", &path, &error));
            }
            keys.push(Key { limited_to: (!is_own).then(|| name.clone()), secret });
        }
        Ok(Self { policy, keys })
    }
}

/// The password is the content of a key file, which decides who calls. Only the master's own user may
/// go by another name, as under `sudo`.
impl Authenticator for KeyFiles {
    async fn authenticate(&self, credentials: &Credentials) -> Result<Option<Identity>, Failure> {
        let Some(key) = self.keys.iter().find(|key| credentials.password_is(&key.secret)) else {
            return Ok(None);
        };
        let claimed = Some(credentials.username()).filter(|name| !name.is_empty());
        let name = key.limited_to.as_deref().or(claimed).unwrap_or(&self.policy.master_user);
        let under_sudo = name
            .strip_prefix("sudo_")
            .filter(|_| self.policy.sudo_acl && !self.policy.acl.is_empty());
        let limited_to = key.limited_to.as_deref().or(under_sudo);
        let rules = limited_to.map_or_else(Rules::unlimited, |name| self.policy.acl.rules_of(name));
        Ok(Some(Identity::new(name).rules(rules)))
    }
}
