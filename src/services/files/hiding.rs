//! Which paths the file server keeps from minions.

use std::io;

use salt_proto::Excerpt;

use crate::runtime::patterns::Patterns;
use crate::services::roots::Filter;

#[derive(Clone, Debug)]
pub(super) struct Hiding {
    pub(super) ignored: Patterns,
    pub(super) ignore_symlinks: bool,
    /// False only under `fileserver_followsymlinks: false`. Links are then listed as they are.
    pub(super) follow_symlinks: bool,
}

impl Hiding {
    /// As in Salt, listings ask about the relative path, and downloads from a root about the full one.
    pub(super) fn ignores(&self, path: &str) -> io::Result<bool> {
        self.ignored.matches(path).ok_or_else(|| {
            io::Error::other(format!("`file_ignore_regex` takes too long on {}", Excerpt::of(path)))
        })
    }

    /// Runs work with the filter that these settings make for listings.
    pub(super) fn with_filter<T>(&self, work: impl FnOnce(Filter<'_>) -> T) -> T {
        work(Filter {
            skip_links: self.ignore_symlinks,
            follow_links: self.follow_symlinks,
            hides: &|path| self.ignores(path),
        })
    }
}

/// Salt would serve such a file, although the pattern was written to hide it.
pub(super) fn is_ignored(path: &str) -> io::Error {
    let path = Excerpt::of(path);
    io::Error::other(format!("`file_ignore_glob` or `file_ignore_regex` hides {path}"))
}
