//! One minion's pillar: top files, then SLS files and their includes. Everything here blocks.

use std::collections::HashMap;
use std::sync::Arc;

use salt_proto::commands::PillarRequest;
use salt_proto::target::Subject;
use salt_proto::{Excerpt, Map, MinionId, Value};

use super::cache::{Cache, Digest};
use super::error::{PillarError, PillarErrorKind as Kind, Problem};
use super::include::{Include, MAX_NESTING, malformed_include, or_itself};
use super::inputs::Inputs;
use super::merge::as_dictionary;
use super::options::Settings;
use super::page::{Facts, Page, Rendered, Taint};
use super::render::{TemplateCache, Templates, parse, render};
use super::results::{self, Results};
use super::top::{Matchers, Scope, Top, TopFile};
use super::tree::{Source, Tree, normalize};
use crate::config::is_set;
use crate::services::memo::Memo;

/// Enough to show what is wrong. A template can ask for any number of missing files.
const MAX_ERRORS: usize = 50;
/// Far above the files and includes of any real pillar.
const MAX_STEPS: usize = 20_000;
/// The data that one compilation may handle, each inclusion counted. Files that include each
/// other under keys can double it with every file.
const MAX_BYTES: usize = 256 << 20;
/// The memory of a minion's grains, which a template can multiply. Stock ones take about 40 KiB.
const MAX_GRAINS_BYTES: usize = 4 << 20;
/// No file could have a longer name, so none is matched.
const MAX_NAME_BYTES: usize = 1024;
/// Holds a top file with the most targets that one may have.
const MAX_TOP_BYTES: usize = 32 << 20;
/// Holds that many targets too, unless thousands are regular expressions.
const MAX_MATCHER_BYTES: usize = 96 << 20;

/// All that is kept between compilations.
#[derive(Debug)]
pub(super) struct Caches {
    results: Results,
    text: Arc<Cache>,
    templates: Arc<TemplateCache>,
    /// By a digest of the path and of the rendered text.
    top_files: Memo<Digest, Arc<TopFile>>,
    /// By a digest of those of the files.
    tops: Memo<Digest, Arc<Top>>,
    matchers: Matchers,
}

impl Default for Caches {
    fn default() -> Self {
        let (top_files, tops) = (Memo::new(MAX_TOP_BYTES), Memo::new(MAX_TOP_BYTES));
        Self {
            results: Results::default(),
            text: Arc::default(),
            templates: Arc::default(),
            top_files,
            tops,
            matchers: Memo::new(MAX_MATCHER_BYTES),
        }
    }
}

/// What could be compiled, and why the rest could not.
pub(in crate::services) struct Compiled {
    pub(super) data: Map,
    pub(in crate::services) errors: Vec<PillarError>,
}

impl Compiled {
    pub(in crate::services) fn logged(self, minion: &MinionId) -> Self {
        self.errors.iter().for_each(|error| error.log(minion));
        self
    }

    pub(in crate::services) fn into_pillar(self) -> Map {
        if self.errors.is_empty() {
            return self.data;
        }
        self.data.with(
            PillarRequest::ERRORS,
            self.errors.iter().map(ToString::to_string).collect::<Value>(),
        )
    }
}

pub(super) fn pillar(
    settings: &Arc<Settings>,
    caches: &Caches,
    minion: &MinionId,
    request: &PillarRequest,
) -> Compiled {
    let key = results::key(minion, request);
    if let Some(data) = key.and_then(|key| caches.results.get(key, &settings.roots, &caches.text)) {
        return Compiled { data, errors: Vec::new() };
    }
    let inputs = Arc::default();
    let Compiled { data, errors } = compile(settings, caches, &inputs, minion, request.clone());
    let data = Value::Map(data);
    if let Some((key, answers)) = key.zip(inputs.take()).filter(|_| errors.is_empty()) {
        caches.results.keep(key, &data, answers);
    }
    Compiled { data: data.into_map().unwrap_or_default(), errors }
}

fn compile(
    settings: &Arc<Settings>,
    caches: &Caches,
    inputs: &Arc<Inputs>,
    minion: &MinionId,
    request: PillarRequest,
) -> Compiled {
    let PillarRequest { grains, saltenv, pillarenv, pillar_override, ext, .. } = request;
    if grains.weight() > MAX_GRAINS_BYTES {
        let error = format!("The minion's grains take over {} MiB.", MAX_GRAINS_BYTES >> 20);
        return Compiled { data: Map::new(), errors: vec![PillarError::new(Kind::Limit, error)] };
    }
    let (mut grains, pillar_override) = (as_dictionary(grains), as_dictionary(pillar_override));
    grains.remove("id");
    grains.insert("id", minion);
    let fallback = if settings.pillarenv_from_saltenv { &saltenv } else { &settings.pillarenv };
    let pillarenv = pillarenv.or_else(|| fallback.clone()).filter(|name| !name.is_empty());
    let grains = Arc::new(grains);
    let facts = Facts {
        id: minion.clone(),
        grains: Arc::clone(&grains),
        saltenv: saltenv.clone(),
        pillarenv: pillarenv.clone(),
    };
    let mut run = Run {
        settings,
        caches,
        inputs,
        templates: Templates::new(settings, &caches.text, &caches.templates, inputs, facts),
        errors: Vec::new(),
        steps: 0,
        bytes: 0,
        override_cost: merge_cost(&pillar_override),
    };

    let scope = Scope::new(settings, saltenv.as_deref(), pillarenv.as_deref());
    if let Some(name) = scope.declined() {
        let cause = "this name cannot stand for `__env__` in `pillar_roots`";
        run.fail(name, &Problem::of_kind(Kind::Unreadable, &settings.top_file, cause));
    }
    if ext.as_ref().is_some_and(is_set) {
        let error = "An external pillar on demand (`pillar.ext`) is not supported.";
        let mut error = PillarError::new(Kind::Unsupported, error.into());
        error.is_named = true;
        run.errors.push(error);
    }
    let top = run.top(&scope);
    let subject = Subject::new(minion.as_str()).grains(&grains);
    let mut pillar = pillar_override.clone();
    for saltenv in scope.in_order(&top) {
        if let Err(problem) = run.environment(&scope, &top, saltenv, &subject, &mut pillar) {
            run.fail(saltenv, &problem);
        }
    }
    settings.merge(&mut pillar, pillar_override);
    Compiled { data: pillar, errors: run.errors }
}

struct Run<'a> {
    settings: &'a Settings,
    caches: &'a Caches,
    inputs: &'a Arc<Inputs>,
    templates: Templates,
    errors: Vec<PillarError>,
    steps: usize,
    bytes: usize,
    /// The minion chooses its override, and each SLS is merged over it.
    override_cost: usize,
}

/// The SLS files of one environment.
struct Files<'a> {
    tree: Arc<Tree>,
    top: &'a Top,
    /// Each file as it was first rendered, and its path. As in Salt, including it a second time
    /// gives only that data, without its includes.
    rendered: HashMap<String, (Rendered, String)>,
}

/// What a file hands to one that it includes.
#[derive(Default)]
struct Inherited {
    defaults: Map,
    taint: Taint,
    depth: usize,
}

impl Run<'_> {
    fn fail(&mut self, saltenv: &str, problem: &Problem) {
        let brief = format!("In pillar environment {}, {problem}", Excerpt::of(saltenv));
        let full = problem
            .detail
            .as_ref()
            .map_or_else(|| brief.clone(), |detail| format!("{brief}: {detail}"));
        let mut error = PillarError::new(
            problem.kind,
            if self.settings.safe_render_error { brief } else { full.clone() },
        )
        .logged_as(full);
        error.is_named = problem.is_named;
        // Callers act on the kinds of errors, so the first of each kind is kept even past the
        // limit.
        let is_new_kind = self
            .errors
            .iter()
            .all(|known| (known.kind(), known.is_named) != (problem.kind, problem.is_named));
        if is_new_kind || (self.errors.len() < MAX_ERRORS && !self.errors.contains(&error)) {
            self.errors.push(error);
        }
    }

    /// Counts one use of a file, and `bytes` of data, against the limits.
    fn spend(&mut self, name: &str, bytes: usize) -> Result<(), Problem> {
        self.steps += 1;
        self.bytes = self.bytes.saturating_add(bytes);
        if self.steps > MAX_STEPS || self.bytes > MAX_BYTES || name.len() > MAX_NAME_BYTES {
            return Err(Problem::of_kind(
                Kind::Limit,
                name,
                "the pillar is too large, or names too many files",
            ));
        }
        Ok(())
    }

    fn render(
        &mut self,
        tree: &Arc<Tree>,
        source: &Source,
        sls: &str,
        from: &Inherited,
    ) -> Result<Rendered, Problem> {
        self.spend(&source.path, source.content.text.len())?;
        let page = Page { tree, source, sls, defaults: &from.defaults, taint: from.taint };
        render(self.settings, &self.templates, &page)
    }

    fn top(&mut self, scope: &Scope<'_>) -> Arc<Top> {
        let mut files = Vec::new();
        for saltenv in scope.with_top() {
            if let Err(problem) = self.add_tops(saltenv, &mut files) {
                self.fail(saltenv, &problem);
            }
        }
        let key = Digest::of(&Vec::from_iter(files.iter().map(|(digest, _)| digest.as_bytes())));
        self.caches.tops.get(&key).unwrap_or_else(|| {
            let top = Arc::new(Top::merge(files.iter().map(|(_, file)| &**file)));
            let bytes = files.iter().map(|(_, file)| file.weight()).sum();
            self.caches.tops.insert(key, Arc::clone(&top), bytes);
            top
        })
    }

    fn add_tops(
        &mut self,
        saltenv: &str,
        files: &mut Vec<(Digest, Arc<TopFile>)>,
    ) -> Result<(), Problem> {
        let tree = Tree::open(&self.settings.roots, saltenv, &self.caches.text, self.inputs)?;
        let name = &self.settings.top_file;
        let outside =
            || Problem::of_kind(Kind::Unreadable, name, "`state_top` is outside the root");
        let Some(source) = tree.read(&normalize(name).ok_or_else(outside)?)? else { return Ok(()) };
        let first = self.add_top(&tree, &source, files)?;
        // Salt follows the includes of the first top file only.
        for name in first.includes.as_ref().ok_or_else(|| malformed_include(&source))? {
            self.spend(name, 0)?;
            if let Some(included) = tree.read_sls(name)? {
                self.add_top(&tree, &included, files)?;
            }
        }
        Ok(())
    }

    fn add_top(
        &mut self,
        tree: &Arc<Tree>,
        source: &Source,
        files: &mut Vec<(Digest, Arc<TopFile>)>,
    ) -> Result<Arc<TopFile>, Problem> {
        let rendered = self.render(tree, source, "", &Inherited::default())?;
        let key = Digest::of(&[source.path.as_bytes(), rendered.digest.as_bytes()]);
        let file = match self.caches.top_files.get(&key) {
            Some(file) => file,
            None => {
                let data = parse(&rendered, &source.path, &self.caches.text)?;
                let file = Arc::new(TopFile::new(&source.path, &rendered.text, data));
                self.caches.top_files.insert(key, Arc::clone(&file), file.weight());
                file
            }
        };
        files.push((key, Arc::clone(&file)));
        file.problem.clone().map_or(Ok(file), Err)
    }

    fn environment(
        &mut self,
        scope: &Scope<'_>,
        top: &Top,
        saltenv: &str,
        minion: &Subject<'_>,
        pillar: &mut Map,
    ) -> Result<(), Problem> {
        let patterns =
            top.assigned(saltenv, minion, &self.settings.nodegroups, &self.caches.matchers)?;
        if !scope.knows(saltenv) {
            let unknown =
                Problem::new(&self.settings.top_file, "`pillar_roots` has no such environment");
            return if patterns.is_empty() || saltenv == "base" { Ok(()) } else { Err(unknown) };
        }
        let tree = Tree::open(&self.settings.roots, saltenv, &self.caches.text, self.inputs)?;
        let mut files = Files { tree, top, rendered: HashMap::new() };
        for pattern in patterns {
            self.spend(pattern, 0)?;
            for name in or_itself(files.tree.matching(pattern)?, pattern) {
                self.bytes = self.bytes.saturating_add(self.override_cost);
                match self.sls(&mut files, &name, &Inherited::default()) {
                    Ok(data) => self.settings.merge(pillar, data),
                    Err(problem) => self.fail(saltenv, &problem),
                }
            }
        }
        Ok(())
    }

    /// A file's data, merged with all that it includes.
    fn sls(&mut self, files: &mut Files<'_>, name: &str, from: &Inherited) -> Result<Map, Problem> {
        self.spend(name, 0)?;
        let Some(source) = files.tree.read_sls(name)? else {
            let saltenv = &files.tree.saltenv;
            // Salt also skips an environment that has no folders.
            if files.top.is_optional(saltenv, name) || self.settings.roots.paths(saltenv).is_empty()
            {
                return Ok(Map::new());
            }
            return Err(Problem::new(name, "this SLS is not available on the master"));
        };
        let rendered = self.render(&files.tree, &source, name, from)?;
        let (mut own, taint) = (parse(&rendered, &source.path, &self.caches.text)?, rendered.taint);
        let includes = own.remove("include");
        self.spend(name, own.weight() + rendered.text.len())?;
        files.rendered.insert(name.to_owned(), (rendered, source.path.clone()));
        let Some(includes) = includes else { return Ok(own) };
        if from.depth >= MAX_NESTING {
            return Err(Problem::of_kind(
                Kind::Limit,
                &source.path,
                format!("includes nest over {MAX_NESTING} deep"),
            ));
        }

        let mut parts = Vec::new();
        // This file passes its own `defaults` on, so their taint counts even if it never printed
        // them.
        let taint = taint.and(from.taint);
        let mut inherited =
            Inherited { defaults: from.defaults.clone(), taint, depth: from.depth + 1 };
        for item in includes.as_list().ok_or_else(|| malformed_include(&source))? {
            let include = Include::new(item).ok_or_else(|| malformed_include(&source))?;
            self.spend(include.name, 0)?;
            // As in Salt, an item's `defaults` also apply to the plain names that follow it.
            if let Some(defaults) = include.defaults.clone() {
                inherited.defaults = defaults;
            }
            for included in include.names(&files.tree, name, &source)? {
                let data = match files.rendered.get(&included) {
                    Some((rendered, path)) => {
                        let mut data = parse(rendered, path, &self.caches.text)?;
                        data.remove("include");
                        data
                    }
                    None => self.sls(files, &included, &inherited)?,
                };
                self.spend(&included, data.weight())?;
                parts.extend((!data.is_empty()).then(|| include.nest(data)));
            }
        }
        parts.insert(if self.settings.includes_override_sls { 0 } else { parts.len() }, own);
        let mut merged = Map::new();
        parts.into_iter().for_each(|part| self.settings.merge(&mut merged, part));
        Ok(merged)
    }
}

/// What merging anything into this map can cost, in bytes: its keys are indexed anew.
fn merge_cost(map: &Map) -> usize {
    let within = |value: &Value| match value {
        Value::Map(inner) => merge_cost(inner),
        Value::List(_) => value.weight(),
        _ => 0,
    };
    map.iter().map(|(key, value)| key.weight() + within(value)).sum()
}
