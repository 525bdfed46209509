//! Finds the Salt on this host, its version and its Python, without running it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::config::expand_wildcards;
use crate::runtime::programs;

/// The file in which Salt keeps its version, below the prefix of a Python installation.
const VERSION_FILE: &str = "lib*/python3*/*-packages/salt/_version.txt";
/// Longer than any `#!` line that the system follows.
const MAX_FIRST_LINE: u64 = 512;

/// The first `salt` on `path`, or else in one of `usual_folders`. Blocks.
pub(super) fn command(path: &OsStr, usual_folders: &[&str]) -> Option<PathBuf> {
    programs::find_on("salt", path, usual_folders)
}

/// The version of the Salt that a command runs, such as `3006.29`. Blocks.
pub(super) fn version(command: &Path) -> Option<String> {
    let command = command.canonicalize().ok()?;
    // Salt's own packages keep `salt` in the prefix, and all others in its `bin`.
    let mut prefixes = command.ancestors().skip(1).take(2);
    prefixes.find_map(version_in).or_else(|| version_for(&interpreter(&command)?))
}

/// The version of the Salt that a Python has. Blocks.
pub(super) fn version_for(python: &Path) -> Option<String> {
    version_in(python.ancestors().nth(2)?)
}

fn version_in(prefix: &Path) -> Option<String> {
    let mut files = expand_wildcards(prefix, VERSION_FILE).ok()?;
    // An upgrade may leave the folder of an older Python behind.
    files.sort_by_key(|file| file.metadata().and_then(|metadata| metadata.modified()).ok());
    let text = files.iter().rev().find_map(crate::runtime::text::read_lossy)?;
    Some(text.trim().to_owned())
}

/// The Python that runs a command. Blocks.
#[cfg(all(unix, feature = "python"))]
pub(super) fn python(command: &Path, path: &OsStr) -> Option<PathBuf> {
    let command = command.canonicalize().ok()?;
    let folder = command.parent()?;
    // Salt's own packages, and `pip` for a long path, start their Python through a shell.
    let beside = [folder.join("bin/python3"), folder.join("python3")];
    let on_path = std::env::split_paths(path).map(|folder| folder.join("python3"));
    let mut candidates = interpreter(&command).into_iter().chain(beside).chain(on_path);
    candidates.find(|python| python.is_absolute() && python.is_file())
}

fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(MAX_FIRST_LINE).read_to_end(&mut start).ok()?;
    let start = String::from_utf8_lossy(&start);
    let program = Path::new(start.strip_prefix("#!")?.split_whitespace().next()?);
    program.file_name()?.to_str()?.starts_with("python").then(|| program.to_owned())
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::fs;

    use super::*;

    fn write(root: &Path, name: &str, text: &str) {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), text).unwrap();
    }

    #[test]
    fn the_version_is_found_in_every_usual_layout() {
        for (script, first_line, packages) in [
            (
                "opt/saltstack/salt/salt",
                "#!/bin/sh",
                "opt/saltstack/salt/lib/python3.10/site-packages",
            ),
            ("venv/bin/salt", "#!/usr/bin/env python3", "venv/lib64/python3.11/site-packages"),
            ("usr/bin/salt", "#!/usr/bin/python3", "usr/lib/python3/dist-packages"),
            (
                "usr/libexec/salt/salt",
                "#! ROOT/usr/bin/python3 -s",
                "usr/lib/python3.6/site-packages",
            ),
        ] {
            let dir = tempfile::tempdir().unwrap();
            let root = dir.path();
            write(root, script, &first_line.replace("ROOT", root.to_str().unwrap()));
            write(root, &format!("{packages}/salt/_version.txt"), "3006.9\n");
            let link = root.join("salt");
            std::os::unix::fs::symlink(root.join(script), &link).unwrap();
            assert_eq!(version(&link).as_deref(), Some("3006.9"), "{script}");
        }
    }

    #[test]
    #[cfg(feature = "python")]
    fn the_python_is_found_in_every_usual_layout() {
        for (script, first_line, python) in [
            ("opt/saltstack/salt/salt", "#!/bin/sh", "opt/saltstack/salt/bin/python3"),
            ("venv/bin/salt", "#!/bin/sh", "venv/bin/python3"),
            ("usr/local/bin/salt", "#!ROOT/usr/bin/python3.11 -s", "usr/bin/python3.11"),
            ("home/bin/salt", "#!/usr/bin/env python3", "path/python3"),
        ] {
            let dir = tempfile::tempdir().unwrap();
            let root = &dir.path().canonicalize().unwrap();
            write(root, script, &first_line.replace("ROOT", root.to_str().unwrap()));
            write(root, python, "");
            write(root, "path/python3", "");
            let link = root.join("salt");
            std::os::unix::fs::symlink(root.join(script), &link).unwrap();
            assert_eq!(super::python(&link, root.join("path").as_ref()), Some(root.join(python)));
        }
    }

    #[test]
    fn the_path_comes_before_the_usual_folders() {
        let dir = tempfile::tempdir().unwrap();
        let [empty, own, usual] = ["empty", "own", "usual"].map(|name| dir.path().join(name));
        write(&empty, "salt/a folder of that name", "");
        write(&own, "salt", "");
        write(&usual, "salt", "");
        let find = |path: &[&PathBuf]| {
            command(&std::env::join_paths(path).unwrap(), &[usual.to_str().unwrap()]).unwrap()
        };
        assert_eq!(find(&[&empty, &own]), own.join("salt"));
        assert_eq!(find(&[&empty]), usual.join("salt"));
        assert_eq!(command(empty.as_os_str(), &[]), None);
    }
}
