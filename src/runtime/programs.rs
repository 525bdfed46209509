//! Finding the programs of this host. Everything here blocks.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

/// Where Salt's own packages, distributions and `pip` put Salt's commands.
pub(crate) const SALT_FOLDERS: [&str; 4] =
    ["/opt/saltstack/salt", "/opt/salt", "/usr/local/bin", "/usr/bin"];

/// The first program of this name on `path`, or else in one of `usual_folders`, which a service's
/// `PATH` may lack.
pub(crate) fn find_on(name: &str, path: &OsStr, usual_folders: &[&str]) -> Option<PathBuf> {
    let folders = std::env::split_paths(path).chain(usual_folders.iter().map(PathBuf::from));
    let mut programs = folders.filter(|folder| folder.is_absolute()).map(|dir| dir.join(name));
    programs.find(|program| program.is_file())
}

/// A program of the operating system's.
pub(crate) fn find(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    find_on(name, &path, &["/sbin", "/bin", "/usr/sbin", "/usr/bin", "/usr/local/bin"])
}

/// What a program of the operating system's prints, if it is there and succeeds.
pub(crate) fn output(name: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(find(name)?).args(arguments).env("LC_ALL", "C").output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
