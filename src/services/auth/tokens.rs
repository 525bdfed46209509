//! Tokens, in memory or in Salt's files.
//!
//! A file's name is its token's secret, so no error here names a file.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, fs};

use salt_crypto::SymmetricKey;
use salt_proto::{Map, Value, msgpack};
use salt_transport::lock::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Failure;
use crate::access::{Identity, Rules};
use crate::runtime::disk::{self, OWNER_FILE, PRIVATE_FOLDER, cannot};
use crate::runtime::tasks::FOREVER;
use crate::services::{SaltRelease, packed};

/// A script that signs in every second keeps 43,200 tokens valid.
const MAX_PER_USER: usize = 50_000;
/// How often expired tokens are removed, while new ones are being issued.
const SWEEP_INTERVAL: Duration = Duration::from_mins(10);
/// The hexadecimal digits of Salt's shortest and longest `hash_type`.
const SECRET_LENGTHS: std::ops::RangeInclusive<usize> = 32..=128;

/// A login token, which a user can present instead of a password until it expires.
///
/// Serde writes it as Salt does, with the secret under `token`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Token {
    token: String,
    name: String,
    eauth: String,
    /// Seconds since 1970, as is `expire`.
    start: f64,
    expire: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    auth_list: Option<Vec<Value>>,
}

impl Token {
    pub(super) fn new(eauth: &str, identity: Identity, lifetime: Duration) -> Self {
        let start = now();
        Self {
            token: hex::encode(Sha256::digest(SymmetricKey::generate().export().as_bytes())),
            name: identity.name,
            eauth: eauth.to_owned(),
            start,
            expire: start + lifetime.min(FOREVER).as_secs_f64(),
            groups: Some(identity.groups).filter(|groups| !groups.is_empty()),
            auth_list: identity.rules.as_ref().map(Rules::to_list),
        }
    }

    /// What its holder presents. Keep it out of logs.
    pub fn secret(&self) -> &str {
        &self.token
    }

    /// The name of its user.
    pub fn user(&self) -> &str {
        &self.name
    }

    /// The name of the authenticator that checked the user's password.
    pub fn eauth(&self) -> &str {
        &self.eauth
    }

    /// When it stops being valid.
    pub fn expires(&self) -> SystemTime {
        let since = Duration::try_from_secs_f64(self.expire).unwrap_or_default();
        SystemTime::UNIX_EPOCH.checked_add(since).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    pub(super) fn identity(&self) -> Result<Identity, Failure> {
        let mut identity = Identity::new(&self.name).groups(self.groups.iter().flatten());
        identity.rules = self.auth_list.as_ref().map(Rules::new).transpose()?;
        Ok(identity)
    }

    pub(super) fn is_valid(&self) -> bool {
        now() < self.expire
    }
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("user", &self.name).finish_non_exhaustive()
    }
}

/// Every method blocks.
#[derive(Default)]
pub(super) struct Tokens {
    folder: Option<(PathBuf, SaltRelease)>,
    /// By their secrets, if there is no folder.
    in_memory: Mutex<HashMap<String, Token>>,
    census: Mutex<Census>,
}

/// How many tokens each user had at the last sweep, or has been issued since.
#[derive(Default)]
struct Census {
    swept: Option<Instant>,
    counts: HashMap<String, usize>,
}

impl Tokens {
    pub(super) fn in_folder(folder: PathBuf, release: SaltRelease) -> Self {
        Self { folder: Some((folder, release)), ..Self::default() }
    }

    pub(super) fn store(&self, token: &Token) -> io::Result<()> {
        self.count(token.user())?;
        let Some((folder, release)) = &self.folder else {
            self.in_memory.lock().insert(token.token.clone(), token.clone());
            return Ok(());
        };
        let ([plain, cached], mut content) =
            (paths(folder, token.secret()), Value::encode(token).map_err(io::Error::other)?);
        let is_cached = *release >= SaltRelease::V3008;
        if is_cached {
            content = Map::new()
                .with("data", content)
                .with("_expires", token.expire.ceil() as i64)
                .into();
        }
        let (path, content) = (if is_cached { cached } else { plain }, packed::pack(&content)?);
        // Whoever can list the folder has every token.
        let written = disk::create_folder(folder, PRIVATE_FOLDER)
            .and_then(|()| close_to_others(folder))
            .and_then(|()| disk::replace(&path, &content, OWNER_FILE));
        written.map_err(|error| cannot("write a token in", folder, &error.kind().into()))
    }

    /// The file is read each time, so that one that is removed is invalid at once.
    pub(super) fn find(&self, secret: &str) -> io::Result<Option<Token>> {
        let token = match &self.folder {
            None => self.in_memory.lock().get(secret).cloned(),
            Some(_) if !is_secret(secret) => None,
            Some((folder, _)) => {
                let [plain, cached] = paths(folder, secret).map(|path| read(&path));
                let either = plain.and_then(|plain| Ok(plain.or(cached?)));
                either.map_err(|error| cannot("read a token in", folder, &error))?
            }
        };
        Ok(token)
    }

    pub(super) fn remove(&self, secret: &str) -> io::Result<()> {
        self.in_memory.lock().remove(secret);
        let Some((folder, _)) = self.folder.as_ref().filter(|_| is_secret(secret)) else {
            return Ok(());
        };
        let removed = paths(folder, secret).iter().try_for_each(|path| disk::remove(path));
        removed.map_err(|error| cannot("remove a token in", folder, &error))
    }

    fn count(&self, user: &str) -> io::Result<()> {
        let mut census = self.census.lock();
        if census.swept.is_none_or(|at| at.elapsed() > SWEEP_INTERVAL) {
            *census = Census { swept: Some(Instant::now()), counts: self.sweep() };
        }
        let count = census.counts.entry(user.to_owned()).or_default();
        if *count >= MAX_PER_USER {
            let reason = format!("the user has {MAX_PER_USER} tokens already");
            return Err(io::Error::new(ErrorKind::QuotaExceeded, reason));
        }
        *count += 1;
        Ok(())
    }

    /// Removes the tokens that have expired, and counts the others by user.
    fn sweep(&self) -> HashMap<String, usize> {
        let mut counts = HashMap::new();
        let mut keep = |token: &Token| {
            token.is_valid().then(|| *counts.entry(token.name.clone()).or_default() += 1).is_some()
        };
        self.in_memory.lock().retain(|_, token| keep(token));
        let files = self.folder.iter().flat_map(|(folder, _)| fs::read_dir(folder)).flatten();
        for path in files.flatten().map(|file| file.path()) {
            if read(&path).is_ok_and(|token| token.is_some_and(|token| !keep(&token))) {
                let _ = fs::remove_file(path);
            }
        }
        counts
    }
}

pub(in crate::services) fn is_secret(text: &str) -> bool {
    SECRET_LENGTHS.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Where Salt keeps a token before 3008, and from then on.
fn paths(folder: &Path, secret: &str) -> [PathBuf; 2] {
    [folder.join(secret), folder.join(format!("{secret}.p"))]
}

/// A file that holds no token counts as absent.
fn read(path: &Path) -> io::Result<Option<Token>> {
    let content = disk::if_found(fs::read(path))?.and_then(|bytes| msgpack::unpack(&bytes).ok());
    Ok(content.and_then(|content| content.get("data").unwrap_or(&content).clone().decode().ok()))
}

/// Salt may have made the folder with a wider mode.
#[cfg(unix)]
fn close_to_others(folder: &Path) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    match fs::metadata(folder)?.permissions().mode() {
        mode if mode & 0o077 == 0 => Ok(()),
        mode => fs::set_permissions(folder, fs::Permissions::from_mode(mode & !0o077)),
    }
}

#[cfg(not(unix))]
fn close_to_others(_: &Path) -> io::Result<()> {
    Ok(())
}
