//! The system's user accounts. Everything here may block.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use nix::unistd::{User, geteuid};

pub(crate) fn running_user() -> Option<String> {
    Some(User::from_uid(geteuid()).ok()??.name)
}

pub(crate) fn uid_of(name: &str) -> Option<u32> {
    Some(User::from_name(name).ok()??.uid.as_raw())
}

/// The variables that a child needs if this process began as root and has changed its user. A
/// process cannot safely change its own.
pub(crate) fn corrected_environment() -> Vec<(OsString, OsString)> {
    let account = |uid| User::from_uid(uid).ok().flatten();
    let Some((own, root)) = account(geteuid()).zip(account(0.into())) else { return Vec::new() };
    let has = |name, value: &OsStr| std::env::var_os(name).is_some_and(|it| it == value);
    if own.uid == root.uid || !(has("HOME", root.dir.as_ref()) || has("USER", root.name.as_ref())) {
        return Vec::new();
    }
    let names = ["USER", "LOGNAME"].map(|variable| (variable.into(), own.name.clone().into()));
    names.into_iter().chain([("HOME".into(), own.dir.into())]).collect()
}

/// Accounts in a directory service are not listed, though they can be looked up by name.
pub(crate) fn local_names() -> Vec<String> {
    names_in(Path::new("/etc/passwd"))
}

fn names_in(passwd: &Path) -> Vec<String> {
    let accounts = crate::runtime::text::read_lossy(passwd).unwrap_or_default();
    accounts.lines().filter_map(|line| Some(line.split_once(':')?.0.to_owned())).collect()
}

/// Where Salt's tools look for a user's key to the master.
pub(crate) fn key_file(cachedir: &Path, user: &str) -> PathBuf {
    cachedir.join(format!(".{user}_key"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latin1_byte_in_the_list_of_users_hides_no_user() {
        let passwd = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&passwd, b"root:x:0:0::/:\nrene:x:1:1:Ren\xe9:/:\nops:x:2:2::/:\n").unwrap();
        assert_eq!(names_in(passwd.path()), ["root", "rene", "ops"]);
    }
}
