//! The files of one pillar environment. Everything here blocks.

use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use salt_proto::target::Glob;

use super::cache::{Cache, Content, Digest};
use super::error::{PillarErrorKind as Kind, Problem};
use super::inputs::{Input, Inputs};
use crate::services::Roots;
use crate::services::roots::{self, Filter, Folder, Gap, Lookup};

/// The limit on the number of names times the length of the patterns. A hundred wildcards over
/// 20,000 files stay below it.
const MAX_WILDCARD_WORK: usize = 100_000_000;

type OpenFile = (File, Metadata);

pub(super) struct Source {
    pub(super) path: String,
    pub(super) full_path: PathBuf,
    pub(super) content: Arc<Content>,
}

pub(super) struct Tree {
    pub(super) saltenv: String,
    pub(super) cache: Arc<Cache>,
    pub(super) inputs: Arc<Inputs>,
    roots: Roots,
    folders: Vec<Folder>,
    /// Every SLS name, listed only once a wildcard needs them.
    names: OnceLock<Result<BTreeSet<String>, Problem>>,
    wildcard_work: AtomicUsize,
}

impl Tree {
    pub(super) fn open(
        roots: &Roots,
        saltenv: &str,
        cache: &Arc<Cache>,
        inputs: &Arc<Inputs>,
    ) -> Result<Arc<Self>, Problem> {
        let folders = roots.open(saltenv).collect::<io::Result<_>>();
        let folders = folders.map_err(|error| unreadable(".", &error))?;
        inputs.record(saltenv, Input::Roots, None);
        let (saltenv, roots) = (saltenv.to_owned(), roots.clone());
        Ok(Arc::new(Self {
            saltenv,
            cache: Arc::clone(cache),
            inputs: Arc::clone(inputs),
            roots,
            folders,
            names: OnceLock::new(),
            wildcard_work: 0.into(),
        }))
    }

    /// The file in the first root that has it.
    pub(super) fn read(&self, path: &str) -> Result<Option<Source>, Problem> {
        let digest = |Source { full_path, content, .. }: &Source| {
            Digest::of(&[full_path.as_os_str().as_encoded_bytes(), content.digest.as_bytes()])
        };
        self.recorded(Input::Content(path.into()), self.read_file(path), |it| {
            it.as_ref().map(digest)
        })
    }

    /// Asks a question again, for its answer to be recorded.
    pub(super) fn ask(&self, input: &Input) {
        match input {
            Input::Roots => {}
            Input::Exists(path) => _ = self.existing(path),
            Input::Content(path) => _ = self.read(path),
            Input::Names => _ = self.names(),
        }
    }

    fn recorded<T>(
        &self,
        input: Input,
        outcome: Result<T, Problem>,
        digest: impl FnOnce(&T) -> Option<Digest>,
    ) -> Result<T, Problem> {
        match &outcome {
            Ok(answer) => self.inputs.record(&self.saltenv, input, digest(answer)),
            Err(_) => self.inputs.mark_volatile(),
        }
        outcome
    }

    /// The path as a listing would have it, if there is such a file.
    fn existing(&self, path: &str) -> Result<Option<String>, Problem> {
        let found = self.find(path).map(|found| found.map(|(path, ..)| path));
        self.recorded(Input::Exists(path.into()), found, |it| it.as_ref().map(|_| Digest::of(&[])))
    }

    fn names(&self) -> Result<&BTreeSet<String>, Problem> {
        let digest = |names: &BTreeSet<String>| {
            Some(Digest::of(&Vec::from_iter(names.iter().map(String::as_bytes))))
        };
        let names = self.names.get_or_init(|| self.recorded(Input::Names, self.list(), digest));
        names.as_ref().map_err(Clone::clone)
    }

    fn read_file(&self, path: &str) -> Result<Option<Source>, Problem> {
        let Some((path, folder, (file, status))) = self.find(path)? else { return Ok(None) };
        let full_path = folder.path().join(&path);
        let content = self
            .cache
            .read(&full_path, file, &status)
            .map_err(|error| Problem::of_kind(Kind::Unreadable, &path, error))?;
        Ok(Some(Source { full_path, path, content }))
    }

    /// Whether the environment's name is the minion's choice.
    #[cfg(feature = "jinja")]
    pub(super) fn is_dynamic(&self) -> bool {
        self.roots.is_dynamic(&self.saltenv)
    }

    /// `a.b` is `a/b.sls`, or else `a/b/init.sls`.
    pub(super) fn read_sls(&self, name: &str) -> Result<Option<Source>, Problem> {
        sls_paths(name).iter().find_map(|path| self.read(path).transpose()).transpose()
    }

    /// The SLS names that fit a shell pattern, sorted.
    pub(super) fn matching(&self, pattern: &str) -> Result<Vec<String>, Problem> {
        if pattern.contains(['*', '?', '[']) {
            let names = self.names()?;
            let work = names.len().saturating_mul(pattern.len());
            if self.wildcard_work.fetch_add(work, Ordering::Relaxed) > MAX_WILDCARD_WORK {
                return Err(Problem::of_kind(
                    Kind::Limit,
                    pattern,
                    "too many wildcards are matched",
                ));
            }
            let glob = Glob::new(pattern);
            return Ok(names.iter().filter(|name| glob.matches(name)).cloned().collect());
        }
        let found = sls_paths(pattern).iter().find_map(|path| self.existing(path).transpose());
        // `a/b` and `a.init` lead to files, but a listing would have neither as an SLS name.
        let is_name = |path: &String| sls_name(path).is_some_and(|name| name == pattern);
        Ok(found.transpose()?.filter(is_name).map(|_| pattern.to_owned()).into_iter().collect())
    }

    fn find(&self, path: &str) -> Result<Option<(String, &Folder, OpenFile)>, Problem> {
        let Some(path) = roots::relative(path) else { return Ok(None) };
        for folder in &self.folders {
            match folder.file(&path).map_err(|error| unreadable(&path, &error))? {
                Lookup::Found(file) => return Ok(Some((path, folder, file))),
                Lookup::Outside => return Err(leads_out(&path)),
                Lookup::Absent => {}
            }
        }
        Ok(None)
    }

    fn list(&self) -> Result<BTreeSet<String>, Problem> {
        let listing = self.roots.list(&self.saltenv, "", Filter::EVERYTHING);
        let listing = listing.map_err(|error| unreadable(".", &error))?;
        // A wildcard would otherwise miss what is behind the link, and say nothing.
        match listing.gaps.first() {
            Some(Gap::Outside(link)) => Err(leads_out(link)),
            Some(gap) => Err(unreadable(".", &gap.error())),
            None => Ok(listing.files.iter().filter_map(|path| sls_name(path)).collect()),
        }
    }
}

/// A path without its `.` and `..` steps, unless it is absolute or leads out of the root.
pub(super) fn normalize(path: &str) -> Option<String> {
    let mut steps = Vec::new();
    for step in path.split('/').filter(|step| !matches!(*step, "" | ".")) {
        if step == ".." {
            steps.pop()?;
        } else {
            steps.push(step);
        }
    }
    (!path.starts_with('/')).then(|| steps.join("/"))
}

/// An I/O error can name the master's folders, which stay in its log.
fn unreadable(file: &str, error: &io::Error) -> Problem {
    tracing::warn!("pillar cannot be read: {error}");
    Problem::of_kind(Kind::Unreadable, file, format!("cannot be read: {}", error.kind()))
}

fn leads_out(path: &str) -> Problem {
    Problem::of_kind(
        Kind::Unreadable,
        path,
        "a link leads out of the root; set `fileserver_followsymlinks: true` to follow it",
    )
}

fn sls_paths(name: &str) -> [String; 2] {
    let stem = name.replace('.', "/");
    [format!("{stem}.sls"), format!("{stem}/init.sls")]
}

fn sls_name(path: &str) -> Option<String> {
    Some(path.strip_suffix("/init.sls").or(path.strip_suffix(".sls"))?.replace('/', "."))
}
