//! What the top files assign to a minion.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;
use salt_proto::target::{Matcher, Nodegroups, Subject, TargetError};
use salt_proto::{Excerpt, Map, Target, Value, msgpack};

use super::cache::Digest;
use super::error::{PillarErrorKind as Kind, Problem};
use super::merge::MergeStrategy;
use super::options::Settings;
use crate::config::is_set;
use crate::runtime::text::NO_BREAK_SPACES;
use crate::services::memo::Memo;

/// The most targets in one environment: more than one for each minion of a large fleet.
const MAX_TARGETS: usize = 20_000;
/// The most warnings for one pillar, since each searches the top file for its line.
const MAX_WARNINGS: usize = 10;
/// About the memory of an entry, besides its text.
const ENTRY_BYTES: usize = 512;

/// Compiled targets, by a digest of the type and the text. Top files that differ for each minion
/// share them.
pub(super) type Matchers = Memo<Digest, Arc<Result<Matcher, TargetError>>>;

/// One top file, parsed.
#[derive(Default)]
pub(super) struct TopFile {
    /// `None` if its `include` is malformed.
    pub(super) includes: Option<Vec<String>>,
    /// Why the entries end early, if they do.
    pub(super) problem: Option<Problem>,
    /// Each with its environment.
    entries: Vec<(String, Arc<Entry>)>,
    text_len: usize,
}

/// Every top file, merged. A later entry for the same target replaces the earlier one.
pub(super) struct Top {
    /// The entries by environment, in the order in which they apply.
    environments: IndexMap<String, Vec<Arc<Entry>>>,
    /// The environment and name of each SLS under `ignore_missing`. As in Salt, that applies even
    /// to minions that its target does not match.
    optional: HashSet<(String, String)>,
}

struct Entry {
    file: String,
    /// The file once rendered, in which the target's line is looked up if it is needed.
    text: Arc<str>,
    target: Value,
    target_type: String,
    order: i64,
    names: Vec<String>,
    is_optional: bool,
    /// Its key among the [`Matchers`].
    digest: Digest,
}

impl TopFile {
    pub(super) fn new(file: &str, text: &Arc<str>, mut data: Map) -> Self {
        let includes = data.remove("include").map_or(Some(Vec::new()), |it| it.decode().ok());
        let mut top = Self { includes, text_len: text.len(), ..Self::default() };
        top.problem = top.add(file, text, data).err();
        top
    }

    /// About how much memory it takes.
    pub(super) fn weight(&self) -> usize {
        let entry = |(_, it): &(_, Arc<Entry>)| ENTRY_BYTES + it.target.weight();
        // The names are parts of the text, which the entries keep.
        2 * self.text_len + self.entries.iter().map(entry).sum::<usize>()
    }

    fn add(&mut self, file: &str, text: &Arc<str>, top: Map) -> Result<(), Problem> {
        let malformed =
            || Problem::new(file, "a top file maps environments to targets, and targets to lists");
        for (saltenv, targets) in top {
            let saltenv: String = saltenv.decode().map_err(|_| malformed())?;
            let targets = targets.into_map().ok_or_else(malformed)?;
            if targets.len() > MAX_TARGETS {
                let cause = format!("it has over {MAX_TARGETS} targets");
                return Err(Problem::of_kind(Kind::Limit, file, cause));
            }
            for (target, items) in targets {
                let entry = Entry::new(file, text, target, &items).ok_or_else(malformed)?;
                if entry.names.iter().any(|name| name.contains(NO_BREAK_SPACES)) {
                    return Err(Problem::new(file, "it has a no-break space; use plain ones"));
                }
                self.entries.push((saltenv.clone(), Arc::new(entry)));
            }
        }
        Ok(())
    }
}

impl Top {
    pub(super) fn merge<'a>(files: impl Iterator<Item = &'a TopFile>) -> Self {
        let (mut merged, mut optional) = (IndexMap::<_, IndexMap<_, _>>::new(), HashSet::new());
        for (saltenv, entry) in files.flat_map(|file| &file.entries) {
            if entry.is_optional {
                optional.extend(entry.names.iter().map(|name| (saltenv.clone(), name.clone())));
            }
            let entries = merged.entry(saltenv.clone()).or_default();
            entries.insert(entry.target.to_string(), Arc::clone(entry));
        }
        let in_order = |(saltenv, entries): (String, IndexMap<String, Arc<Entry>>)| {
            let mut entries: Vec<_> = entries.into_values().collect();
            entries.sort_by_key(|entry| entry.order);
            (saltenv, entries)
        };
        Self { environments: merged.into_iter().map(in_order).collect(), optional }
    }

    pub(super) fn is_optional(&self, saltenv: &str, name: &str) -> bool {
        self.optional.contains(&(saltenv.to_owned(), name.to_owned()))
    }

    /// The SLS names and patterns for a minion in one environment, in order.
    pub(super) fn assigned(
        &self,
        saltenv: &str,
        minion: &Subject<'_>,
        nodegroups: &Nodegroups,
        matchers: &Matchers,
    ) -> Result<Vec<&str>, Problem> {
        let mut warnings = 0..MAX_WARNINGS;
        let (mut names, mut seen) = (Vec::new(), HashSet::new());
        for entry in self.environments.get(saltenv).into_iter().flatten() {
            let compiled = entry.compiled(nodegroups, matchers);
            let matcher = match &*compiled {
                Ok(matcher) => matcher,
                Err(error) if is_malformed(error) => {
                    if warnings.next().is_some() {
                        let (file, line) = (Excerpt::of(&entry.file), entry.line(saltenv));
                        tracing::warn!(
                            "pillar top file {file}, line {line}: the target matches nobody: {error}"
                        );
                    }
                    continue;
                }
                Err(error) => {
                    // The error quotes the target, which may concern another minion.
                    let cause =
                        format!("line {}: this target is not supported", entry.line(saltenv));
                    let problem = Problem::of_kind(Kind::Unsupported, &entry.file, cause);
                    return Err(Problem {
                        detail: Some(Excerpt::of(error.to_string())),
                        ..problem
                    });
                }
            };
            let Some(matches) = matcher.try_matches(minion) else {
                let cause = format!("line {}: the target takes too much work", entry.line(saltenv));
                return Err(Problem::of_kind(Kind::Limit, &entry.file, cause));
            };
            if matches {
                names.extend(
                    entry.names.iter().map(String::as_str).filter(|name| seen.insert(*name)),
                );
            }
        }
        Ok(names)
    }
}

/// Whether the target is malformed, so that it matches nobody in Salt either. After any other
/// error, Salt might have found a match.
pub(super) fn is_malformed(error: &TargetError) -> bool {
    !matches!(
        error,
        TargetError::UnknownType(_) | TargetError::Unsupported(..) | TargetError::TooComplex(_)
    )
}

impl Entry {
    fn compiled(
        &self,
        nodegroups: &Nodegroups,
        matchers: &Matchers,
    ) -> Arc<Result<Matcher, TargetError>> {
        matchers.get(&self.digest).unwrap_or_else(|| {
            let target = Target::from_wire(&self.target, &self.target_type, None);
            let compiled = Arc::new(target.and_then(|target| target.compile(nodegroups)));
            let bytes = (*compiled).as_ref().map_or(ENTRY_BYTES, Matcher::weight);
            matchers.insert(self.digest, Arc::clone(&compiled), bytes);
            compiled
        })
    }

    /// The line of the target, or else that of its environment.
    fn line(&self, saltenv: &str) -> usize {
        let target = self.target.as_str().map_or_else(|| self.target.to_string(), String::from);
        let lines = || (1..).zip(self.text.lines());
        let start =
            lines().find(|(_, line)| has_key(line, saltenv)).map_or(1, |(number, _)| number);
        let found = lines().skip(start - 1).find(|(_, line)| has_key(line, &target));
        found.map_or(start, |(number, _)| number)
    }

    fn new(file: &str, text: &Arc<str>, target: Value, items: &Value) -> Option<Self> {
        let (mut target_type, mut order, mut is_optional) = ("compound", 0, false);
        let mut names = Vec::new();
        for item in items.as_list()? {
            names.extend(item.as_str().map(str::to_owned));
            if let Some(name) = item.get("match") {
                target_type = name.as_str()?;
            }
            if let Some(given) = item.get("order") {
                let number = given.as_f64().map(|number| number as i64);
                order = number.or_else(|| given.as_str()?.trim().parse().ok()).unwrap_or(0);
            }
            is_optional |= item.get("ignore_missing").is_some_and(is_set);
        }
        let digest = Digest::of(&[target_type.as_bytes(), &msgpack::pack(&target).ok()?]);
        let (file, text, target_type) = (file.to_owned(), Arc::clone(text), target_type.to_owned());
        Some(Self { file, text, target, target_type, order, names, is_optional, digest })
    }
}

/// Whether a line of YAML or JSON seems to have this key.
fn has_key(line: &str, key: &str) -> bool {
    let Some((before, after)) = line.split_once(key) else { return false };
    let before = before.trim_end_matches(['"', '\'']).trim_end();
    (before.is_empty() || before.ends_with(['{', ',']))
        && after.trim_start_matches(['"', '\'', ' ']).starts_with(':')
}

/// The environments that one request may use.
pub(super) struct Scope<'a> {
    settings: &'a Settings,
    known: Vec<&'a str>,
    saltenv: &'a str,
    pillarenv: Option<&'a str>,
}

impl<'a> Scope<'a> {
    pub(super) fn new(
        settings: &'a Settings,
        saltenv: Option<&'a str>,
        pillarenv: Option<&'a str>,
    ) -> Self {
        let saltenv = saltenv.filter(|name| !name.is_empty()).unwrap_or("base");
        let named = settings.roots.names().filter(|name| !matches!(*name, "base" | "__env__"));
        let mut known: Vec<_> = ["base"].into_iter().chain(named).collect();
        let wanted = pillarenv.unwrap_or(saltenv);
        // `__env__` stands for the wanted environment alone.
        if wanted != "base" {
            known.retain(|name| !settings.roots.is_dynamic(name));
            known.extend(settings.roots.is_dynamic(wanted).then_some(wanted));
        }
        Self { settings, known, saltenv, pillarenv }
    }

    /// The wanted environment, if Salt would serve it from `__env__` and we will not.
    pub(super) fn declined(&self) -> Option<&'a str> {
        let wanted = self.pillarenv.unwrap_or(self.saltenv);
        let has_any = self.settings.roots.names().any(|name| name == "__env__");
        (has_any && !self.knows(wanted)).then_some(wanted)
    }

    pub(super) fn knows(&self, saltenv: &str) -> bool {
        self.known.contains(&saltenv)
    }

    /// The environments whose top file is read.
    pub(super) fn with_top(&self) -> impl Iterator<Item = &'a str> {
        let just_one = self.settings.strategy == MergeStrategy::OneEnvironment;
        let only = self.pillarenv.or(just_one.then_some(self.saltenv));
        self.known.iter().copied().filter(move |name| only.is_none_or(|only| only == *name))
    }

    /// The environments to compile. Later ones are merged over earlier ones.
    pub(super) fn in_order<'t>(&self, top: &'t Top) -> Vec<&'t str> {
        let wanted = |name: &&str| self.pillarenv.is_none_or(|only| only == *name);
        let mut names: Vec<_> =
            top.environments.keys().map(String::as_str).filter(wanted).collect();
        let order = &self.settings.env_order;
        names.sort_by_key(|name| {
            order.iter().position(|listed| listed == name).unwrap_or(order.len())
        });
        names
    }
}
