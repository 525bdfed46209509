//! Where a role's files are. As in Salt, the environment can move them from the default folder.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

const DEFAULT_DIR: &str = "/etc/salt";

pub(super) struct Location {
    pub(super) dir: PathBuf,
    pub(super) role: &'static str,
    pub(super) main: PathBuf,
    pub(super) is_read_only: bool,
}

impl Location {
    pub(super) fn of(dir: &Path, role: &'static str) -> Self {
        Self::in_environment(dir, role, |name| std::env::var_os(name))
    }

    fn in_environment(
        dir: &Path,
        role: &'static str,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Self {
        let moved = |dir: &Path, name: &str| {
            let value = variable(name).filter(|value| !value.is_empty());
            value.filter(|_| dir == Path::new(DEFAULT_DIR)).map(PathBuf::from)
        };
        let dir = moved(dir, "SALT_CONFIG_DIR").unwrap_or_else(|| dir.to_owned());
        let main = moved(&dir, &format!("SALT_{}_CONFIG", role.to_uppercase()));
        let main = main.filter(|file| file.is_file()).unwrap_or_else(|| dir.join(role));
        Self { dir, role, main, is_read_only: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environment_moves_only_the_default_folder_and_its_main_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let other = file.path().to_str().unwrap();
        let (moved_file, moved_dir) = (("SALT_MASTER_CONFIG", other), ("SALT_CONFIG_DIR", "/b"));
        for (given, variables, dir, main) in [
            ("/etc/salt/", &[moved_file][..], "/etc/salt", other),
            ("/etc/salt", &[moved_file, moved_dir], "/b", "/b/master"),
            ("/a", &[moved_file, moved_dir], "/a", "/a/master"),
            ("/etc/salt", &[("SALT_MINION_CONFIG", other)], "/etc/salt", "/etc/salt/master"),
            ("/etc/salt", &[("SALT_MASTER_CONFIG", "/absent")], "/etc/salt", "/etc/salt/master"),
            ("/etc/salt", &[("SALT_CONFIG_DIR", "")], "/etc/salt", "/etc/salt/master"),
        ] {
            let variable = |name: &str| Some(variables.iter().find(|v| v.0 == name)?.1.into());
            let found = Location::in_environment(given.as_ref(), "master", variable);
            assert_eq!((&*found.dir, &*found.main), (dir.as_ref(), main.as_ref()), "{variables:?}");
        }
    }
}
