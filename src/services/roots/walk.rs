//! Listing an environment, and telling later whether the listing still holds. Everything blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use cap_std::fs::Dir;

use super::{Folder, Lookup, Roots, Stamp, about};
use crate::disk::if_found;

/// Far deeper than any real tree, and shallow enough for the stack.
const MAX_DEPTH: usize = 128;
/// Stock minions take no longer list. A few links to folders can otherwise multiply without end.
const MAX_ENTRIES: usize = 1_000_000;

/// The paths in an environment, with `/` between their steps.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub(crate) files: BTreeSet<String>,
    pub(crate) folders: BTreeSet<String>,
    pub(crate) empty_folders: BTreeSet<String>,
    pub(crate) links: BTreeMap<String, String>,
    /// The links that lead out of their root, and are in none of the above.
    pub(crate) outside: BTreeSet<String>,
    /// Each root, folder and link's target as it was just before it was read.
    witnesses: Vec<(PathBuf, Option<Stamp>)>,
    unsettled: bool,
}

/// Says, of a root's path and a path within it, whether to leave the latter out.
type Hides<'a> = &'a dyn Fn(&Path, &str) -> bool;

impl Listing {
    /// Fails if any folder cannot be read, since minions delete what a listing lacks.
    pub(crate) fn of(
        roots: &Roots,
        saltenv: &str,
        skip_links: bool,
        hides: Hides<'_>,
    ) -> io::Result<Self> {
        let mut listing = Self::default();
        roots.paths(saltenv).into_iter().for_each(|path| listing.witness(path));
        for root in roots.open(saltenv) {
            let (root, above) = (&root?, Vec::new());
            let mut walk =
                Walk { root, listing: &mut listing, skip_links, hides, above, visited: 0 };
            walk.folder(&root.dir, "")?;
        }
        Ok(listing)
    }

    /// Whether listing again would give the same. It costs one system call for each folder.
    pub(crate) fn is_current(&self) -> bool {
        !self.unsettled && self.witnesses.iter().all(|(path, stamp)| look_at(path) == *stamp)
    }

    fn witness(&mut self, path: PathBuf) {
        let stamp = look_at(&path);
        self.unsettled |= stamp.is_some_and(|stamp| !stamp.is_settled());
        self.witnesses.push((path, stamp));
    }
}

fn look_at(path: &Path) -> Option<Stamp> {
    fs::metadata(path).ok().as_ref().map(Stamp::of)
}

struct Walk<'a> {
    root: &'a Folder,
    listing: &'a mut Listing,
    skip_links: bool,
    hides: Hides<'a>,
    /// The real paths of the folders being read, to notice a link that leads back up.
    above: Vec<PathBuf>,
    visited: usize,
}

impl Walk<'_> {
    fn folder(&mut self, dir: &Dir, path: &str) -> io::Result<()> {
        let full_path = self.root.path().join(path);
        let failed = |error| about(&full_path, &error);
        let real_path = fs::canonicalize(&full_path).map_err(failed)?;
        if self.above.contains(&real_path) {
            return Ok(());
        }
        self.above.push(real_path);
        let mut is_empty = true;
        for entry in dir.entries().map_err(failed)? {
            let entry = entry.map_err(failed)?;
            is_empty = false;
            self.visited += 1;
            if self.visited > MAX_ENTRIES || self.above.len() > MAX_DEPTH {
                let limits = format!("over {MAX_ENTRIES} entries or {MAX_DEPTH} levels");
                return Err(about(self.root.path(), &io::Error::other(limits)));
            }
            match entry.file_name().to_str() {
                Some(name) if path.is_empty() => self.entry(dir, name, name.to_owned())?,
                Some(name) => self.entry(dir, name, format!("{path}/{name}"))?,
                None => {
                    let file = full_path.join(entry.file_name());
                    tracing::warn!(?file, "not served: its name is not UTF-8");
                }
            }
        }
        if is_empty && self.listing.folders.contains(path) {
            self.listing.empty_folders.insert(path.to_owned());
        }
        Ok(())
    }

    fn entry(&mut self, parent: &Dir, name: &str, path: String) -> io::Result<()> {
        let full_path = self.root.path().join(&path);
        let failed = |error| about(&full_path, &error);
        let Some(mut metadata) = if_found(parent.symlink_metadata(name)).map_err(failed)? else {
            return Ok(());
        };
        let is_link = metadata.is_symlink();
        let is_hidden = (is_link && self.skip_links) || (self.hides)(self.root.path(), &path);
        if is_link || metadata.is_dir() {
            self.listing.witness(full_path.clone());
        }
        if is_link {
            let target = self.root.resolve(&path, |dir, path| dir.metadata(path));
            match target {
                Ok(Lookup::Found(target)) => metadata = target,
                Ok(Lookup::Absent) => {}
                _ if is_hidden => return Ok(()),
                Ok(Lookup::Outside) => {
                    self.listing.outside.insert(path);
                    return Ok(());
                }
                Err(error) => return Err(error),
            }
            let target = parent.read_link_contents(name).map_err(failed)?;
            if let Some(target) = target.to_str().filter(|_| !is_hidden && self.stays(&full_path)) {
                self.listing.links.insert(path.clone(), target.to_owned());
            }
        }
        if metadata.is_dir() {
            if !is_hidden {
                self.listing.folders.insert(path.clone());
            }
            // A pattern that hides a folder need not hide what is in it.
            let depth = self.above.len();
            let read = match self.root.resolve(&path, |dir, path| dir.open_dir(path)) {
                Ok(Lookup::Found(dir)) => self.folder(&dir, &path),
                other => other.map(drop),
            };
            self.above.truncate(depth);
            return match read {
                Err(error) if is_hidden && error.kind() == io::ErrorKind::PermissionDenied => {
                    Ok(())
                }
                other => other,
            };
        }
        // As in Salt, a dangling link is listed as a file, so that `keep_symlinks` can copy it.
        if !is_hidden && (metadata.is_file() || metadata.is_symlink()) {
            self.listing.files.insert(path);
        }
        Ok(())
    }

    /// Whether a link makes sense on a minion. One that is followed out passes for its target.
    fn stays(&self, link: &Path) -> bool {
        let root = self.above.first();
        fs::canonicalize(link).ok().zip(root).is_none_or(|(target, root)| target.starts_with(root))
    }
}
