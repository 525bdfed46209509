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
use crate::runtime::spares::Spares;
use crate::services::Roots;
use crate::services::memo::Memo;
use crate::services::roots::{self, Listing, Lookup, Stamp, about, leads_out};
use crate::{Failure, Master, Pool};

/// Under `__env__`, minions can name any number of environments.
const MAX_LISTINGS: usize = 128;
/// For all listings by prefix together. Minions choose the prefixes.
const MAX_PARTIAL_BYTES: usize = 64 << 20;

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
    spares: Arc<Spares>,
    /// Whole environments, each with the time at which it was last compared with the disk.
    listings: Slots<String, (Instant, Arc<Listing>)>,
    /// By environment and prefix. Each must be compared with the disk before it is used.
    partial_listings: Memo<(String, String), Arc<Listing>>,
}

impl Shared {
    /// Only the folders on the way to the prefix and below it are visited. Blocks.
    fn partial_listing(&self, key: (String, String)) -> io::Result<Arc<Listing>> {
        if let Some(known) = self.partial_listings.get(&key).filter(|known| known.is_current()) {
            return Ok(known);
        }
        let (saltenv, prefix) = &key;
        let listing = self.hiding.with_filter(|filter| self.roots.list(saltenv, prefix, filter))?;
        let (bytes, listing) = (saltenv.len() + prefix.len() + listing.weight(), Arc::new(listing));
        self.partial_listings.insert(key, Arc::clone(&listing), bytes);
        Ok(listing)
    }
}

impl Folders {
    pub(super) async fn open(roots: Roots, hiding: Hiding, master: &Master) -> io::Result<Self> {
        let (pool, spares) = (master.pool().clone(), Arc::clone(master.spares()));
        let (listings, partial_listings) = (Slots::new(MAX_LISTINGS), Memo::new(MAX_PARTIAL_BYTES));
        let shared = Arc::new(Shared { roots, hiding, pool, spares, listings, partial_listings });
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
        let saltenv = saltenv.to_owned();
        let listing = match prefix.to_owned() {
            prefix if prefix.is_empty() => self.whole_listing(saltenv).await?,
            prefix => self.io(|this| this.shared.partial_listing((saltenv, prefix))).await?,
        };
        listing.check_complete(prefix).map(|()| listing)
    }

    async fn whole_listing(&self, saltenv: String) -> io::Result<Arc<Listing>> {
        let asked = Instant::now();
        let mut slot = self.shared.listings.lock(saltenv.clone()).await;
        let fresh =
            slot.as_ref().filter(|(checked, _)| *checked > asked).map(|(_, it)| Arc::clone(it));
        let refresh = move |Self { shared, .. }| {
            let checked = Instant::now();
            let listing = match slot.take() {
                Some((_, known)) if known.is_current() => known,
                outdated => {
                    let listing = shared
                        .hiding
                        .with_filter(|filter| shared.roots.list(&saltenv, "", filter))?;
                    listing.warn_of_gaps(&saltenv, outdated.as_ref().map(|(_, old)| &**old));
                    Arc::new(listing)
                }
            };
            *slot = Some((checked, Arc::clone(&listing)));
            io::Result::Ok(listing)
        };
        match fresh {
            Some(listing) => Ok(listing),
            None => self.io(refresh).await,
        }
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
            let mut data = this.shared.spares.take(length.try_into()?);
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
