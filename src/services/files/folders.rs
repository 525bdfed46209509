//! Salt's `roots` back end, as a source of files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use salt_proto::Excerpt;

use super::hiding::{Hiding, is_ignored};
use super::slots::Slots;
use super::source::{FileInfo, FileSource};
use crate::services::Roots;
use crate::services::roots::{self, Listing, Lookup, Stamp, about, leads_out};
use crate::{Failure, Pool};

/// Under `__env__`, minions can name any number of environments.
const MAX_LISTINGS: usize = 128;

/// It hides paths by itself, since a hidden link that cannot be followed must not fail a listing.
#[derive(Clone)]
pub(super) struct Folders {
    shared: Arc<Shared>,
    /// The one root to search.
    only: Option<PathBuf>,
}

struct Shared {
    roots: Roots,
    hiding: Hiding,
    pool: Pool,
    /// Each with the time at which it was last compared with the disk.
    listings: Slots<String, (Instant, Arc<Listing>)>,
}

impl Folders {
    pub(super) async fn open(roots: Roots, hiding: Hiding, pool: Pool) -> io::Result<Self> {
        let shared = Arc::new(Shared { roots, hiding, pool, listings: Slots::new(MAX_LISTINGS) });
        let folders = Self { shared, only: None };
        let check =
            |Self { shared, .. }| shared.hiding.with_filter(|filter| shared.roots.check(filter));
        folders.io(check).await.map(|()| folders)
    }

    /// The same, with only the root at this position in an environment.
    pub(super) fn at(&self, saltenv: &str, index: &str) -> io::Result<Self> {
        let root =
            index.parse().ok().and_then(|it| self.shared.roots.paths(saltenv).into_iter().nth(it));
        let missing = || io::Error::other(format!("no root has the index {}", Excerpt::of(index)));
        Ok(Self { only: Some(root.ok_or_else(missing)?), ..self.clone() })
    }

    async fn io<T: Send + 'static>(&self, work: impl FnOnce(Self) -> T + Send + 'static) -> T {
        let this = self.clone();
        self.shared.pool.io(move || work(this)).await
    }

    async fn listed(
        &self,
        saltenv: &str,
        prefix: &str,
        kind: fn(&Listing) -> &BTreeSet<String>,
    ) -> Result<Vec<String>, Failure> {
        let listing = self.listing(saltenv, prefix).await?;
        let onwards = kind(&listing).range(prefix.to_owned()..);
        Ok(onwards.take_while(|path| path.starts_with(prefix)).cloned().collect())
    }

    /// A listing that matched the disk at some time after this call, and that has every path that
    /// starts with `prefix`.
    async fn listing(&self, saltenv: &str, prefix: &str) -> io::Result<Arc<Listing>> {
        if !self.shared.roots.has_folders(saltenv)? {
            return Ok(Arc::default());
        }
        let (asked, saltenv) = (Instant::now(), saltenv.to_owned());
        let mut slot = self.shared.listings.lock(saltenv.clone()).await;
        let fresh =
            slot.as_ref().filter(|(checked, _)| *checked > asked).map(|(_, it)| Arc::clone(it));
        let refresh = move |Self { shared, .. }| {
            let checked = Instant::now();
            let listing = match slot.take() {
                Some((_, known)) if known.is_current() => known,
                outdated => {
                    let listing =
                        shared.hiding.with_filter(|filter| shared.roots.list(&saltenv, filter))?;
                    listing.warn_of_gaps(&saltenv, outdated.as_ref().map(|(_, old)| &**old));
                    Arc::new(listing)
                }
            };
            *slot = Some((checked, Arc::clone(&listing)));
            io::Result::Ok(listing)
        };
        let listing = match fresh {
            Some(listing) => listing,
            None => self.io(refresh).await?,
        };
        listing.check_complete(prefix).map(|()| listing)
    }

    /// Describes a file, and reads as much of a range as it has, with one look-up.
    pub(super) async fn fetch(
        &self,
        saltenv: &str,
        path: &str,
        range: Range<u64>,
    ) -> Result<Option<(FileInfo, Vec<u8>)>, Failure> {
        let (saltenv, path) = (saltenv.to_owned(), path.to_owned());
        self.io(move |this| {
            let Some((mut file, status, full_path)) = this.open_file(&saltenv, &path)? else {
                return Ok(None);
            };
            let length = range.end.min(status.len()).saturating_sub(range.start);
            // Read into spare capacity, which need not be zeroed first.
            let mut data = Vec::with_capacity(length.try_into()?);
            if length > 0 {
                let read = file
                    .seek(SeekFrom::Start(range.start))
                    .and_then(|_| file.take(length).read_to_end(&mut data));
                read.map_err(|error| about(&full_path, &error))?;
            }
            let info = FileInfo::on_disk(roots::stat(&status), status.modified().ok(), full_path);
            let stamp = Stamp::of(&status);
            let info =
                if stamp.is_settled() { info.version(format_args!("{stamp:?}")) } else { info };
            Ok(Some((info, data)))
        })
        .await
    }

    /// The file in the first root that has it, with its full path. Blocks.
    fn open_file(
        &self,
        saltenv: &str,
        path: &str,
    ) -> io::Result<Option<(File, Metadata, PathBuf)>> {
        let Shared { roots, hiding, .. } = &*self.shared;
        for root in roots.open(saltenv) {
            let root = root?;
            let full_path = root.path().join(path);
            if self.only.as_ref().is_some_and(|only| only != root.path())
                || hiding.ignores(&full_path.to_string_lossy())?
            {
                continue;
            }
            match root.file(path)? {
                Lookup::Found(_) if hiding.ignores(path)? => return Err(is_ignored(path)),
                Lookup::Found((file, status)) => return Ok(Some((file, status, full_path))),
                Lookup::Outside if hiding.follow_symlinks => return Err(leads_out(path)),
                Lookup::Outside | Lookup::Absent => {}
            }
        }
        Ok(None)
    }
}

impl FileSource for Folders {
    fn name(&self) -> &str {
        "roots"
    }

    async fn environments(&self) -> Result<Vec<String>, Failure> {
        Ok(self.shared.roots.names().map(str::to_owned).collect())
    }

    async fn files(&self, saltenv: &str, prefix: &str) -> Result<Vec<String>, Failure> {
        self.listed(saltenv, prefix, |all| &all.files).await
    }

    async fn folders(&self, saltenv: &str, prefix: &str) -> Result<Vec<String>, Failure> {
        self.listed(saltenv, prefix, |all| &all.folders).await
    }

    async fn empty_folders(&self, saltenv: &str, prefix: &str) -> Result<Vec<String>, Failure> {
        self.listed(saltenv, prefix, |all| &all.empty_folders).await
    }

    async fn links(
        &self,
        saltenv: &str,
        prefix: &str,
    ) -> Result<BTreeMap<String, String>, Failure> {
        let listing = self.listing(saltenv, prefix).await?;
        let links = listing.links.iter().filter(|(path, _)| path.starts_with(prefix));
        Ok(links.map(|(path, target)| (path.clone(), target.clone())).collect())
    }

    async fn metadata(&self, saltenv: &str, path: &str) -> Result<Option<FileInfo>, Failure> {
        Ok(self.fetch(saltenv, path, 0..0).await?.map(|(info, _)| info))
    }

    async fn read(&self, saltenv: &str, path: &str, range: Range<u64>) -> Result<Vec<u8>, Failure> {
        Ok(self.fetch(saltenv, path, range).await?.ok_or("the file has been removed")?.1)
    }
}
