//! What a template can name: `grains`, `salt`, `opts` and its own place in the tree.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use minijinja::value::{Enumerator, Object, ValueKind};
use minijinja::{Error, State, Value};
use salt_proto::target::Glob;
use salt_proto::{Map, Value as Data};

use super::super::merge::Merging;
use super::super::render::Page;
use super::guard::{Exposure, Guard};
use super::mutable::thaw;
use super::refuse;
use super::values::{bind, charge, entries, from_data, or, to_data, traverse};

/// What a minion said of itself, converted once the first template needs it.
pub(super) struct Minion {
    written: [Arc<Map>; 2],
    converted: OnceLock<[Arc<Words>; 2]>,
}

/// A map of the minion's words, with what reading each entry exposes a template to.
#[derive(Debug)]
struct Words {
    keys: Vec<Value>,
    key_exposure: Exposure,
    entries: HashMap<Value, (Value, Exposure)>,
}

impl Words {
    fn new(map: &Map) -> Arc<Self> {
        let entry = |(key, item)| (from_data(key), (from_data(item), Exposure::of(item)));
        Arc::new(Self {
            keys: map.iter().map(|(key, _)| from_data(key)).collect(),
            key_exposure: map
                .iter()
                .map(|(key, _)| Exposure::of(key))
                .fold(Exposure::default(), Exposure::and),
            entries: map.iter().map(entry).collect(),
        })
    }
}

impl Minion {
    pub(super) fn new(grains: Arc<Map>, opts: Map) -> Self {
        Self { written: [grains, Arc::new(opts)], converted: OnceLock::new() }
    }

    pub(super) fn context(&self, page: &Page<'_>, guard: &Guard) -> Value {
        let converted =
            self.converted.get_or_init(|| self.written.each_ref().map(|map| Words::new(map)));
        let [grains, opts] = converted.clone().map(|words| Watched { words, guard: guard.clone() });
        let grains = Value::from_object(grains);
        let path = page.source.path.as_str();
        // Salt tells a top file only its bare name.
        let file = if page.sls.is_empty() { path.rsplit('/').next().unwrap_or(path) } else { path };
        let folder = file.rsplit_once('/').map_or("", |(folder, _)| folder);
        let own = [
            ("salt", Value::from_object(Functions { grains: grains.clone(), name: String::new() })),
            ("grains", grains),
            ("opts", Value::from_object(Opts(Arc::new(opts)))),
            // While pillar is compiled, Salt shows templates an empty one.
            ("pillar", from_data(&Map::new().into())),
            ("saltenv", page.tree.saltenv.as_str().into()),
            ("sls", page.sls.into()),
            ("tplfile", file.into()),
            ("tpldir", if folder.is_empty() { "." } else { folder }.into()),
            ("tpldot", folder.replace('/', ".").into()),
            ("slspath", folder.into()),
            ("slsdotpath", folder.replace('/', ".").into()),
            ("slscolonpath", folder.replace('/', ":").into()),
            ("sls_path", folder.replace('/', "_").into()),
        ];
        let defaults = page.defaults.iter().map(|(key, item)| (from_data(key), from_data(item)));
        // Ours come last, so that no `defaults` can pass for `grains`.
        Value::from_pairs(defaults.chain(own.map(|(name, value)| (name.into(), value))))
    }
}

#[derive(Debug)]
struct Watched {
    words: Arc<Words>,
    guard: Guard,
}

impl Object for Watched {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let (value, exposure) = self.words.entries.get(key)?;
        self.guard.note(*exposure);
        Some(value.clone())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.guard.note(self.words.key_exposure);
        let words = Arc::clone(&self.words);
        let keys = (0..words.keys.len())
            .map(move |index| words.keys.get(index).cloned().unwrap_or_default());
        Enumerator::Iter(Box::new(keys))
    }
}

/// The few options that templates can read. Any other is an error, where a default would be wrong.
#[derive(Debug)]
struct Opts(Arc<Watched>);

impl Object for Opts {
    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::NonEnumerable
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Some(self.0.get_value(key).unwrap_or_else(|| unknown_option().into()))
    }

    fn call_method(
        self: &Arc<Self>,
        _: &mut State<'_, '_>,
        method: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        args.first()
            .filter(|_| method == "get")
            .and_then(|key| self.0.get_value(key))
            .ok_or_else(unknown_option)
    }

    fn render(self: &Arc<Self>, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("<opts>")
    }
}

fn unknown_option() -> Error {
    refuse("`opts` has only `id`, `saltenv` and `pillarenv`")
}

/// `salt`, `salt.grains` or `salt['grains.get']`: any name exists, so that no test of one can
/// quietly take the wrong branch, and calling an unsupported one fails.
#[derive(Debug)]
struct Functions {
    grains: Value,
    name: String,
}

impl Functions {
    fn child(&self, step: &str) -> Self {
        let dot = if self.name.is_empty() { "" } else { "." };
        Self { grains: self.grains.clone(), name: format!("{}{dot}{step}", self.name) }
    }

    fn run(&self, state: &State<'_, '_>, args: &[Value]) -> Result<Value, Error> {
        match self.name.as_str() {
            "grains.get" => {
                let [key, default, delimiter, _] =
                    bind(args, ["key", "default", "delimiter", "ordered"])?;
                Ok(traverse(state, &self.grains, &key, &delimiter)?
                    .unwrap_or_else(|| or(default, "")))
            }
            "grains.has_value" => {
                let [key] = bind(args, ["key"])?;
                Ok(traverse(state, &self.grains, &key, &Value::UNDEFINED)?.is_some().into())
            }
            "grains.items" => bind(args, []).map(|[]| self.grains.clone()),
            "grains.filter_by" => self.filter_by(state, args),
            "pillar.get" => {
                let [_, default, ..] =
                    bind(args, ["key", "default", "merge", "merge_nested_lists", "delimiter"])?;
                Ok(or(default, ""))
            }
            _ => Err(refuse("this function of `salt` is not supported")),
        }
    }

    fn filter_by(&self, state: &State<'_, '_>, args: &[Value]) -> Result<Value, Error> {
        let [choices, grain, merge, default, base] =
            bind(args, ["lookup_dict", "grain", "merge", "default", "base"])?;
        let patterns = entries(&choices)?;
        let found = traverse(state, &self.grains, &or(grain, "os_family"), &Value::UNDEFINED)?;
        let candidates = match found {
            Some(list) if list.kind() == ValueKind::Seq => list.try_iter()?.collect(),
            one => Vec::from_iter(one),
        };
        let mut chosen = None;
        for candidate in candidates {
            let candidate = candidate.to_string();
            charge(state, (64 + candidate.len()).saturating_mul(patterns.len()))?;
            let fits = |(pattern, _): &&(Value, Value)| {
                Glob::new(&pattern.to_string()).matches(&candidate)
            };
            chosen = patterns
                .iter()
                .find(fits)
                .map(|(_, choice)| choice.clone())
                .filter(|choice| !choice.is_none());
            if chosen.is_some() {
                break;
            }
        }
        let choice = |key: &Value| {
            patterns.iter().find(|(known, _)| known == key).map(|(_, choice)| choice.clone())
        };
        let chosen =
            chosen.or_else(|| choice(&or(default, "default"))).filter(|choice| !choice.is_none());
        let base = choice(&base).filter(|base| chosen.is_none() || base.kind() == ValueKind::Map);

        let mut result = Data::Nil;
        for layer in [base, chosen, Some(merge).filter(Value::is_true)].into_iter().flatten() {
            match (&mut result, to_data(state, &layer)?) {
                (Data::Nil, layer) => result = layer,
                (Data::Map(under), Data::Map(over)) => Merging::default().merge(under, over),
                _ => return Err(refuse("`filter_by` can merge only dictionaries")),
            }
        }
        thaw(state, &from_data(&result))
    }
}

impl Object for Functions {
    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::NonEnumerable
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Some(Value::from_object(self.child(key.as_str()?)))
    }

    fn call(self: &Arc<Self>, state: &mut State<'_, '_>, args: &[Value]) -> Result<Value, Error> {
        self.run(state, args)
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        method: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        self.child(method).run(state, args)
    }

    fn render(self: &Arc<Self>, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("<function>")
    }
}
