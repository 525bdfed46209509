//! The paths in an environment, and whether they are still current. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use salt_proto::Excerpt;

use super::{Roots, Stamp, leads_out, walk};

/// The paths in an environment, with `/` between their steps.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub(crate) files: BTreeSet<String>,
    pub(crate) folders: BTreeSet<String>,
    pub(crate) empty_folders: BTreeSet<String>,
    pub(crate) links: BTreeMap<String, String>,
    /// The links that lead out of their root and may not be followed. They are in none of the above.
    pub(crate) outside: BTreeSet<String>,
    /// The entries whose name or link target is not UTF-8. They are in none of the above either.
    pub(super) not_utf8: BTreeSet<String>,
    /// Each root, folder and link's target as it was just before it was read.
    witnesses: Vec<(PathBuf, Option<Stamp>)>,
    unsettled: bool,
}

/// Says, of a root's path and a path within it, whether to leave the latter out.
type Hides<'a, T> = &'a dyn Fn(&Path, &str) -> T;

/// What a listing takes in.
#[derive(Clone, Copy)]
pub(crate) struct Filter<'a> {
    /// Whether to leave out links, though not what is in a linked folder.
    pub(crate) skip_links: bool,
    /// Whether to list what is in a linked folder.
    pub(crate) follow_links: bool,
    pub(crate) hides: Hides<'a, io::Result<bool>>,
}

impl Filter<'_> {
    pub(crate) const EVERYTHING: Self =
        Self { skip_links: false, follow_links: true, hides: &|_, _| Ok(false) };
}

impl Listing {
    /// A listing that lacks nothing but the links in [`outside`](Self::outside).
    pub(crate) fn of(
        roots: &Roots,
        saltenv: &str,
        skip_links: bool,
        hides: Hides<'_, bool>,
    ) -> io::Result<Self> {
        let hides = &|root: &Path, path: &str| Ok(hides(root, path));
        let listing = Self::read(roots, saltenv, Filter { skip_links, follow_links: true, hides })?;
        match listing.not_utf8.first() {
            Some(path) => Err(not_utf8(path)),
            None => Ok(listing),
        }
    }

    /// Fails if any folder cannot be read. The caller must also heed [`gaps`](Self::gaps), since
    /// minions delete what a listing lacks.
    pub(crate) fn read(roots: &Roots, saltenv: &str, filter: Filter<'_>) -> io::Result<Self> {
        let mut listing = Self::default();
        roots.paths(saltenv).into_iter().for_each(|path| listing.witness(path));
        for root in roots.open(saltenv) {
            walk::add_root(&mut listing, &root?, filter)?;
        }
        Ok(listing)
    }

    /// The reasons why the paths that start with `prefix` are not all here.
    pub(crate) fn gaps(&self, prefix: &str) -> impl Iterator<Item = io::Error> {
        let is_affected = move |gap: &&String| {
            gap.starts_with(prefix)
                || prefix.strip_prefix(gap.as_str()).is_some_and(|rest| rest.starts_with('/'))
        };
        let links = self.outside.iter().filter(is_affected).map(|link| leads_out(link));
        links.chain(self.not_utf8.iter().filter(is_affected).map(|path| not_utf8(path)))
    }

    /// Logs the gaps, unless they are those of the listing that this one replaces.
    pub(crate) fn warn_of_gaps(&self, saltenv: &str, outdated: Option<&Self>) {
        if outdated.is_none_or(|old| old.outside != self.outside || old.not_utf8 != self.not_utf8) {
            let saltenv = Excerpt::of(saltenv);
            self.gaps("").for_each(|gap| tracing::warn!(%saltenv, "listings will fail: {gap}"));
        }
    }

    /// Whether listing again would give the same. It costs one system call for each folder.
    pub(crate) fn is_current(&self) -> bool {
        !self.unsettled && self.witnesses.iter().all(|(path, stamp)| look_at(path) == *stamp)
    }

    pub(super) fn witness(&mut self, path: PathBuf) {
        let stamp = look_at(&path);
        self.unsettled |= stamp.is_some_and(|stamp| !stamp.is_settled());
        self.witnesses.push((path, stamp));
    }
}

fn look_at(path: &Path) -> Option<Stamp> {
    fs::metadata(path).ok().as_ref().map(Stamp::of)
}

fn not_utf8(path: &str) -> io::Error {
    let message = format!("a name or a link's target is not UTF-8: {}", Excerpt::of(path));
    io::Error::new(io::ErrorKind::InvalidData, message)
}
