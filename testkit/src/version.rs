use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt, fs};

/// A release of stock Salt that `scripts/test` installs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Version {
    /// 3006.29.
    V3006,
    /// 3007.16.
    V3007,
    /// 3008.4.
    V3008,
    /// 3007.1, which speaks protocol 2.
    V3007_1,
}

impl Version {
    /// The releases that speak protocol 3.
    pub const CURRENT: [Self; 3] = [Self::V3006, Self::V3007, Self::V3008];

    /// The release number.
    pub fn number(self) -> &'static str {
        match self {
            Self::V3006 => "3006.29",
            Self::V3007 => "3007.16",
            Self::V3008 => "3008.4",
            Self::V3007_1 => "3007.1",
        }
    }

    /// The Python that can import this release.
    pub fn python(self) -> PathBuf {
        self.bin("python")
    }

    /// One of this release's programs, such as `salt-key`.
    pub fn bin(self, name: &str) -> PathBuf {
        let environment = format!("salt-{self}");
        let venv = cache().join(&environment);
        let pins = repository().join(format!("scripts/requirements/{environment}.txt"));
        let pins = fs::read(pins).expect("reading the pinned requirements");
        assert!(
            fs::read(venv.join("installed.txt")).is_ok_and(|installed| installed == pins),
            "Salt {self} is missing or out of date in {}: run scripts/test",
            venv.display()
        );
        venv.join("bin").join(name)
    }

    /// Runs [`bin`](Self::bin) with no name server, and none of the user's Salt or Python settings.
    pub fn command(self, name: &str) -> Command {
        self.beside(self.bin(name))
    }

    /// Runs any program in the environment of [`command`](Self::command), and with this release
    /// first on its `PATH`.
    pub fn beside(self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = std::iter::once(self.bin("")).chain(env::split_paths(&path));
        command.env("PATH", env::join_paths(folders).expect("a valid PATH"));
        for (variable, _) in env::vars_os() {
            let text = variable.to_string_lossy();
            if ["SALT_", "PYTHON", "SUDO_"].iter().any(|prefix| text.starts_with(prefix)) {
                command.env_remove(&variable);
            }
        }
        command.env("PYTHONPATH", repository().join("testkit/python"));
        command.env("PYTHONUNBUFFERED", "1").env("PYTHONUTF8", "1").env("PYTHONWARNINGS", "ignore");
        command
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.number())
    }
}

/// A value of Salt's `transport` option.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transport {
    /// `zeromq`.
    ZeroMq,
    /// `tcp`.
    Tcp,
    /// `ws`.
    WebSocket,
}

impl Transport {
    /// The option's value.
    pub fn name(self) -> &'static str {
        match self {
            Self::ZeroMq => "zeromq",
            Self::Tcp => "tcp",
            Self::WebSocket => "ws",
        }
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("testkit is inside the repository")
}

/// The same rule as in `scripts/install.py`.
pub(crate) fn cache() -> PathBuf {
    let folder = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    folder("SALTSTACK_SDK_CACHE").unwrap_or_else(|| {
        let home = || env::home_dir().expect("a home folder").join(".cache");
        folder("XDG_CACHE_HOME").unwrap_or_else(home).join("saltstack-sdk")
    })
}
