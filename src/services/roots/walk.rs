//! Reading the folders of one root into a listing, by Salt's rules. Everything here blocks.

use std::path::{Path, PathBuf};
use std::{fs, io};

use cap_std::fs::Dir;

use super::entries::{Entry, EntryCache, towards};
use super::links::{is_reported, real_path};
use super::paths::{MAX_PATH_BYTES, about, is_absence, is_loop};
use super::{Filter, Folder, Gap, Listing, Lookup};
use crate::runtime::disk::if_found;

/// Stock minions refuse a longer list. A few links to folders can otherwise multiply without end.
const MAX_ENTRIES: usize = 1_000_000;
/// As in Salt, a link to a folder above it is followed until the system reports a loop. That
/// happens once for one such link, but 2^40 times for two in the same folder.
const MAX_LOOPS: usize = 1000;

pub(super) fn add_root(
    listing: &mut Listing,
    root: &Folder,
    cache: &EntryCache,
    prefix: &str,
    filter: Filter<'_>,
) -> io::Result<()> {
    let top = Unread { path: PathBuf::new(), is_hidden: false, behind: None };
    let real_root = real_path(root.path());
    let mut walk = Walk {
        root,
        real_root,
        listing,
        cache,
        prefix,
        filter,
        unread: vec![top],
        entries: 0,
        loops: 0,
    };
    while let Some(folder) = walk.unread.pop() {
        match walk.folder(&folder) {
            Err(error) if folder.is_hidden && error.kind() == io::ErrorKind::PermissionDenied => {}
            other => other?,
        }
    }
    Ok(())
}

struct Walk<'a> {
    root: &'a Folder,
    real_root: PathBuf,
    listing: &'a mut Listing,
    cache: &'a EntryCache,
    prefix: &'a str,
    filter: Filter<'a>,
    unread: Vec<Unread>,
    entries: usize,
    loops: usize,
}

/// A folder that has yet to be read.
struct Unread {
    path: PathBuf,
    /// A pattern that hides a folder need not hide what is in it.
    is_hidden: bool,
    /// Set below a hidden entry that cannot be served. The folder is then read only to learn
    /// whether all that it holds is hidden too.
    behind: Option<Gap>,
}

impl Walk<'_> {
    fn folder(&mut self, folder: &Unread) -> io::Result<()> {
        if folder.behind.as_ref().is_some_and(|gap| self.listing.gaps.contains(gap)) {
            return Ok(());
        }
        let full_path = self.root.path().join(&folder.path);
        let failed = |error| about(&full_path, &error);
        let opened = match folder.behind {
            Some(_) => self.root.unconfined_subfolder(&folder.path)?,
            None => self.root.subfolder(&folder.path)?,
        };
        let dir = match opened {
            Lookup::Found(dir) => dir,
            // These two mean that it was removed or replaced a moment ago.
            Lookup::Absent => return Ok(()),
            Lookup::Outside => {
                self.listing.gaps.insert(Gap::Outside(listed(&folder.path)));
                return Ok(());
            }
        };
        let (dir, entries) = self.cache.of(&full_path, dir, MAX_ENTRIES + 1).map_err(failed)?;
        if entries.len() > MAX_ENTRIES {
            return Err(failed(io::Error::other(format!("it has over {MAX_ENTRIES} entries"))));
        }
        for entry in towards(&entries, &listed(&folder.path), self.prefix) {
            self.entry(folder, &dir, entry)?;
        }
        if entries.is_empty() && !folder.is_hidden && folder.path.file_name().is_some() {
            self.listing.empty_folders.insert(listed(&folder.path));
        }
        Ok(())
    }

    fn entry(&mut self, parent: &Unread, dir: &Dir, entry: &Entry) -> io::Result<()> {
        let (name, is_link) = (&*entry.name, entry.is_link);
        let relative = parent.path.join(name);
        let (path, full_path) = (listed(&relative), self.root.path().join(&relative));
        self.count(&path)?;
        let failed = |error| about(&full_path, &error);
        let is_hidden = (is_link && self.filter.skip_links) || (self.filter.hides)(&path)?;
        if is_link || entry.is_folder {
            self.listing.record_stamp(full_path.clone());
        }
        let gap = match &parent.behind {
            Some(gap) => Some(gap.clone()),
            None if name.to_str().is_none() => Some(Gap::NotUtf8(path.clone())),
            None if is_link && self.is_forbidden(&full_path) => Some(Gap::Outside(path.clone())),
            None => None,
        };
        if !is_hidden && let Some(gap) = gap {
            self.listing.gaps.insert(gap);
            return Ok(());
        }

        let is_folder = match is_link {
            true => self.leads_to_folder(&full_path, is_hidden).map_err(failed)?,
            false => entry.is_folder,
        };
        if is_folder && (!is_link || self.filter.follow_links) {
            self.unread.push(Unread { path: relative, is_hidden, behind: gap });
        } else if is_folder && !is_hidden && is_empty(&full_path) {
            self.listing.empty_folders.insert(path.clone());
        }
        if is_hidden {
            return Ok(());
        }
        if is_link {
            let target = if_found(dir.read_link_contents(name)).map_err(failed)?;
            // It may have been removed since its folder was read.
            let Some(target) = target else { return Ok(()) };
            self.add_link(&path, &full_path, &target);
        }
        // Dangling links, pipes, sockets and devices count as files, so that minions keep theirs.
        let kind = if is_folder { &mut self.listing.folders } else { &mut self.listing.files };
        kind.insert(path);
        Ok(())
    }

    fn count(&mut self, path: &str) -> io::Result<()> {
        self.entries += 1;
        let excess = if self.entries > MAX_ENTRIES {
            format!("it has over {MAX_ENTRIES} entries")
        } else if path.len() > MAX_PATH_BYTES {
            format!("it has a path of over {MAX_PATH_BYTES} bytes")
        } else {
            return Ok(());
        };
        Err(about(self.root.path(), &io::Error::other(excess)))
    }

    fn is_forbidden(&self, link: &Path) -> bool {
        self.filter.follow_links
            && self.root.is_confined()
            && !real_path(link).starts_with(&self.real_root)
    }

    fn leads_to_folder(&mut self, link: &Path, is_hidden: bool) -> io::Result<bool> {
        let error = match fs::metadata(link) {
            Ok(target) => return Ok(target.is_dir()),
            Err(error) => error,
        };
        self.loops += usize::from(is_loop(&error));
        if self.loops > MAX_LOOPS {
            return Err(io::Error::other(format!("over {MAX_LOOPS} paths end in a loop of links")));
        }
        let is_needed = self.filter.follow_links && !is_hidden;
        let is_excused = !is_needed && error.kind() == io::ErrorKind::PermissionDenied;
        if is_absence(&error) || is_excused { Ok(false) } else { Err(error) }
    }

    fn add_link(&mut self, path: &str, full_path: &Path, target: &Path) {
        let Some(target) = target.to_str() else {
            self.listing.gaps.insert(Gap::NotUtf8(path.into()));
            return;
        };
        if !self.filter.follow_links || is_reported(&self.real_root, full_path, target) {
            self.listing.links.insert(path.to_owned(), target.to_owned());
        }
    }
}

fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none())
}

/// A relative path as it stands in a listing.
fn listed(path: &Path) -> String {
    path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}
