//! The paths in an environment, and whether they are still current. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use salt_proto::Excerpt;

use super::{Stamp, leads_out};

/// The paths in an environment, with `/` between their steps.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub(crate) files: BTreeSet<String>,
    pub(crate) folders: BTreeSet<String>,
    pub(crate) empty_folders: BTreeSet<String>,
    pub(crate) links: BTreeMap<String, String>,
    /// These entries are in none of the above.
    pub(crate) gaps: BTreeSet<Gap>,
    /// The stamp of each root, folder and link's target just before it was read.
    stamps: Vec<(PathBuf, Option<Stamp>)>,
    /// Whether one of those changed so recently that a further change could keep its stamp.
    unsettled: bool,
}

/// An entry that cannot be served.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Gap {
    /// A link that leads out of its root, and may not be followed.
    Outside(String),
    /// Its name, or its target if it is a link, is not UTF-8.
    NotUtf8(String),
}

impl Gap {
    pub(crate) fn error(&self) -> io::Error {
        match self {
            Self::Outside(link) => leads_out(link),
            Self::NotUtf8(path) => io::Error::new(
                io::ErrorKind::InvalidData,
                format!("a name or a link's target is not UTF-8: {}", Excerpt::of(path)),
            ),
        }
    }
}

/// Which entries a listing includes.
#[derive(Clone, Copy)]
pub(crate) struct Filter<'a> {
    /// Whether to leave out links, though not what is in a linked folder.
    pub(crate) skip_links: bool,
    /// Whether to list what is in a linked folder.
    pub(crate) follow_links: bool,
    /// Whether to leave out a path within a root.
    pub(crate) hides: &'a dyn Fn(&str) -> io::Result<bool>,
}

impl Filter<'_> {
    pub(crate) const EVERYTHING: Self =
        Self { skip_links: false, follow_links: true, hides: &|_| Ok(false) };
}

impl Listing {
    /// Fails if a path that starts with `prefix` may be missing from the listing.
    pub(crate) fn check_complete(&self, prefix: &str) -> io::Result<()> {
        let affects = |(Gap::Outside(path) | Gap::NotUtf8(path)): &&Gap| {
            path.starts_with(prefix)
                || prefix.strip_prefix(path.as_str()).is_some_and(|rest| rest.starts_with('/'))
        };
        self.gaps.iter().find(affects).map_or(Ok(()), |gap| Err(gap.error()))
    }

    pub(super) fn gap_errors(&self) -> Vec<io::Error> {
        self.gaps.iter().map(Gap::error).collect()
    }

    /// Logs the gaps, unless they are those of the listing that this one replaces.
    pub(crate) fn warn_of_gaps(&self, saltenv: &str, outdated: Option<&Self>) {
        if outdated.is_none_or(|old| old.gaps != self.gaps) {
            for gap in &self.gaps {
                tracing::warn!(saltenv = %Excerpt::of(saltenv), "listings will fail: {}", gap.error());
            }
        }
    }

    /// Whether listing again would give the same. It costs one system call for each folder.
    pub(crate) fn is_current(&self) -> bool {
        !self.unsettled && self.stamps.iter().all(|(path, stamp)| stamp_of(path) == *stamp)
    }

    /// About how much memory it takes.
    pub(crate) fn weight(&self) -> usize {
        let names = [&self.files, &self.folders, &self.empty_folders].into_iter().flatten();
        let links = self.links.iter().flat_map(|(path, target)| [path, target]);
        let gaps = self.gaps.iter().map(|(Gap::Outside(path) | Gap::NotUtf8(path))| path);
        let stamped = self.stamps.iter().map(|(path, _)| path.as_os_str().len());
        let lengths = names.chain(links).chain(gaps).map(String::len).chain(stamped);
        lengths.map(|length| length + size_of::<(PathBuf, Stamp)>()).sum()
    }

    pub(super) fn record_stamp(&mut self, path: PathBuf) {
        let stamp = stamp_of(&path);
        self.unsettled |= stamp.is_some_and(|stamp| !stamp.is_settled());
        self.stamps.push((path, stamp));
    }
}

fn stamp_of(path: &Path) -> Option<Stamp> {
    fs::metadata(path).ok().as_ref().map(Stamp::of)
}
