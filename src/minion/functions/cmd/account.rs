//! Running a command as another user or group.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use nix::unistd::{Group, User, geteuid};
use tracing::warn;

use super::capture::{self, Ending, Streams};
use crate::Failure;
use crate::minion::jobs::{Verbatim, unsupported};
use crate::runtime::{accounts, programs};

/// A login script may hang.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
/// Linux passes no larger environment to a program.
const MAX_ENVIRONMENT_BYTES: u64 = 2 << 20;

pub(super) struct Account {
    user: Option<User>,
    /// The start of a command line that changes to the account. Empty if that is the present one.
    pub(super) prefix: Vec<OsString>,
    /// What to change in this process's own environment.
    pub(super) corrections: Vec<(OsString, OsString)>,
    su: Option<PathBuf>,
}

impl Account {
    /// Blocks.
    pub(super) fn find(user: Option<&str>, group: Option<&str>) -> Result<Self, Failure> {
        let absent = |kind, name| Verbatim(format!("ERROR: {kind} '{name}' is not available"));
        let user = user
            .map(|name| User::from_name(name).ok().flatten().ok_or(absent("User", name)))
            .transpose()?;
        let group = group
            .map(|name| Group::from_name(name).ok().flatten().ok_or(absent("Group", name)))
            .transpose()?;
        let other = user.as_ref().filter(|user| user.uid != geteuid());
        let mut prefix = Vec::new();
        if let Some(gid) = group.map(|group| group.gid).or(other.map(|user| user.gid)) {
            // The standard library can change the user, but not give it its other groups.
            let setpriv = programs::find("setpriv");
            prefix.push(
                setpriv.ok_or_else(|| unsupported("`runas` on a host that lacks setpriv"))?.into(),
            );
            prefix.extend(other.map(|user| format!("--reuid={}", user.uid).into()));
            let groups = if other.is_some() { "--init-groups" } else { "--keep-groups" };
            prefix.extend([format!("--regid={gid}").into(), groups.into(), "--".into()]);
        }
        let su = user.as_ref().and_then(|_| programs::find("su"));
        Ok(Self { user, prefix, corrections: accounts::corrected_environment(), su })
    }

    pub(super) fn home(&self) -> Option<PathBuf> {
        let corrected =
            self.corrections.iter().find(|(name, _)| name == "HOME").map(|it| it.1.clone().into());
        self.user.as_ref().map(|user| user.dir.clone()).or(corrected).or_else(std::env::home_dir)
    }

    /// The variables that the user has after logging in, which that user controls.
    pub(super) async fn login_environment(&self, shell: &str) -> Vec<(OsString, OsString)> {
        let Some(user) = &self.user else { return Vec::new() };
        let mut variables = self.log_in(user, shell).await.unwrap_or_else(|| {
            warn!(user = user.name, "cannot read the user's login environment");
            Vec::new()
        });
        variables.extend([
            ("USER".into(), user.name.clone().into()),
            ("HOME".into(), user.dir.clone().into()),
        ]);
        variables
    }

    async fn log_in(&self, user: &User, shell: &str) -> Option<Vec<(OsString, OsString)>> {
        let mut su = Command::new(self.su.as_ref()?);
        // The first NUL ends whatever the login scripts print.
        su.args(["-s", shell, "-c", r"printf '\0'; env -0", "-l", "--", &user.name]);
        let streams = Streams {
            stdin: None,
            merges_stderr: false,
            max_bytes: MAX_ENVIRONMENT_BYTES,
            timeout: Some(LOGIN_TIMEOUT),
        };
        let (_, Ending::Exited { code: 0, stdout, .. }) = capture::run(su, streams).await.ok()?
        else {
            return None;
        };
        let variable = |entry: &[u8]| {
            let mut parts =
                entry.splitn(2, |byte| *byte == b'=').map(|it| OsString::from_vec(it.into()));
            parts.next().zip(parts.next())
        };
        Some(stdout.kept.split(|byte| *byte == 0).skip(1).filter_map(variable).collect())
    }
}
