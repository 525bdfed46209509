//! The master's options, as `opts` and through the module `config`.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::LazyLock;

use salt_proto::{Excerpt, Map, Value as Data};

use super::super::super::error::PillarErrorKind;
use super::super::error::{Error, Result, lacking, unsupported};
use super::super::filters::traverse;
use super::super::guard::Taint;
use super::super::python::{Args, Flavor, Function, Key, Object, Optional, Value, string_method};
use super::super::text::Text;
use super::minion::{Minion, Table};
use crate::config::{Known, Options};

/// The modules for which `config` has defaults of its own, such as `redis.port`.
const WITH_DEFAULTS: &str = "aliases ca docker hosts ldap mongo poudriere redis solr test";
const DICT_METHODS: &str =
    "clear copy fromkeys items keys pop popitem setdefault to_dict update values";
const FILE_SCHEMES: [&str; 7] = ["salt", "file", "http", "https", "ftp", "swift", "s3"];

static SALT_OPTIONS: LazyLock<HashMap<String, Known>> =
    LazyLock::new(|| Known::table(include_str!("options.yaml")));

pub(super) const FUNCTIONS: Table = &[
    ("config.get", get),
    ("config.option", option),
    ("config.merge", |minion, args| {
        let ([name], [default, omit_opts, _, _]) =
            args.bind(["value"], ["default", "omit_opts", "omit_master", "omit_pillar"])?;
        let found = if omit_opts.flag(false)? { None } else { minion.option(name.read()?)? };
        found.given().cloned().map_or_else(|| or_default(name.read()?, default), Ok)
    }),
    ("config.items", |minion, args| args.none().map(|()| Value::object(Opts(Rc::clone(minion))))),
    ("config.backup_mode", |minion, args| match args.optional(["backup"])? {
        [Some(mode)] if mode.is_true()? => Ok(mode),
        _ => option(minion, Args::of(["backup_mode".into()])),
    }),
    ("config.manage_mode", |_, args| {
        let [mode] = args.required(["mode"])?;
        if mode.is_none() {
            return Ok(mode);
        }
        let mode = mode.to_text()?.read().replace("0o", "0");
        let digits = Text::new(mode.trim_matches('"').trim_matches('\'').trim_start_matches('0'));
        string_method(&digits, "zfill", Args::of([Value::Int(4)]))
    }),
    ("config.valid_fileproto", |_, args| {
        let [uri] = args.required(["uri"])?;
        let scheme =
            uri.read()?.trim_start().split_once(':').map(|(scheme, _)| scheme.to_lowercase());
        Ok(scheme.is_some_and(|scheme| FILE_SCHEMES.contains(&scheme.as_str())).into())
    }),
];

impl Minion {
    /// `None` if Salt would not have the option either.
    fn option(&self, name: &str) -> Result<Option<Value>> {
        let (facts, settings) = (&self.facts, &self.settings);
        let no_options = Options::default();
        let options = settings.options.as_ref().unwrap_or(&no_options);
        let claimed = |text: Option<&str>| text.map(|it| Text::tainted(it, Taint::of(it))).into();
        let unknown = || lacking(format!("reading the option {}", Excerpt::of(name)));
        let data = match (name, SALT_OPTIONS.get(name)) {
            ("id" | "minion_id", _) => return Ok(Some(claimed(Some(facts.id.as_str())))),
            ("saltenv", _) => return Ok(Some(claimed(facts.saltenv.as_deref()))),
            ("pillarenv", _) => return Ok(Some(claimed(facts.pillarenv.as_deref()))),
            ("grains", _) => return self.grains().map(Some),
            ("file_client", _) => Some("local".into()),
            ("__role", _) => Some("master".into()),
            ("__cli", _) => Some("salt-master".into()),
            ("pillar_roots", _) if settings.roots.names().all(|name| name != "__env__") => {
                let folders = |name| {
                    settings.roots.paths(name).iter().map(|it| it.to_str()).collect::<Data>()
                };
                Some(
                    settings
                        .roots
                        .names()
                        .map(|name| (name, folders(name)))
                        .collect::<Map>()
                        .into(),
                )
            }
            (_, Some(Known::Never)) => return Err(unknown()),
            _ if name.starts_with('_') => return Err(unknown()),
            (_, known) => match (options.get::<Data>(name).map_err(|_| unknown())?, known) {
                (Some(written), _) => Some(written),
                _ if options.file(name).is_some() => Some(Data::Nil),
                (_, Some(Known::Default(default))) => Some(default.clone()),
                (_, Some(_)) => return Err(unknown()),
                (_, None) => None,
            },
        };
        data.map(|data| Value::from_data(&data, Flavor::ReadOnly, &|_| Taint::NONE)).transpose()
    }
}

pub(super) struct Opts(pub(super) Rc<Minion>);

impl Object for Opts {
    fn type_name(&self) -> &'static str {
        "`opts` as a whole"
    }

    fn is_mapping(&self) -> bool {
        true
    }

    fn attribute(&self, name: &str) -> Result<Option<Value>> {
        if DICT_METHODS.split(' ').any(|method| method == name) {
            return Err(self.refuse("using"));
        }
        if name != "get" {
            return self.0.option(name);
        }
        let opts = Self(Rc::clone(&self.0));
        Ok(Some(Function::value("get", move |args| {
            let ([name], [default]) = args.bind([""], [""])?;
            Ok(opts.item(&name)?.or(default).into())
        })))
    }

    fn item(&self, key: &Value) -> Result<Option<Value>> {
        match Key::of(key)? {
            Key::Str(name) => self.0.option(&name),
            _ => Ok(None),
        }
    }

    fn contains(&self, key: &Value) -> Result<bool> {
        self.item(key).map(|found| found.is_some())
    }
}

fn or_default(name: &str, default: Option<Value>) -> Result<Value> {
    let module = name.split_once('.').map(|(module, _)| module);
    if name == "virt" || WITH_DEFAULTS.split(' ').any(|known| Some(known) == module) {
        return Err(unsupported(format!("Salt's default for {}", Excerpt::of(name))));
    }
    Ok(default.unwrap_or_else(|| "".into()))
}

fn get(minion: &Rc<Minion>, args: Args) -> Result<Value> {
    let ([key], [default, delimiter, merge, omit_opts, _, _, omit_grains]) = args.bind(
        ["key"],
        ["default", "delimiter", "merge", "omit_opts", "omit_pillar", "omit_master", "omit_grains"],
    )?;
    let separator = delimiter.as_ref().map_or(Ok(":"), Value::read)?;
    let (first, merges) =
        (key.read()?.split(separator).next().unwrap_or_default(), merge.given().is_some());
    let (opts, grains) = (Value::object(Opts(Rc::clone(minion))), minion.grains()?);
    if merges && minion.option(first)?.is_some() && grains.contains(&first.into())? && first != "id"
    {
        return Err(unsupported("merging an option with a grain"));
    }
    for (source, omit) in [(opts, omit_opts), (grains, omit_grains)] {
        if !merges && omit.flag(false)? {
            continue;
        }
        match traverse(&source, &key, delimiter.as_ref())? {
            // Salt would look up whichever secret the minion names.
            Some(Value::Str(text)) if text.peek().starts_with("sdb://") => {
                return Err(Error::new(
                    PillarErrorKind::UnsafeGrain,
                    "a grain is an `sdb://` reference",
                ));
            }
            Some(found) => return Ok(found),
            None => {}
        }
    }
    or_default(first, default)
}

fn option(minion: &Rc<Minion>, args: Args) -> Result<Value> {
    let ([name], [default, omit_opts, omit_grains, _, _, omit_all, wildcard]) = args.bind(
        ["value"],
        [
            "default",
            "omit_opts",
            "omit_grains",
            "omit_pillar",
            "omit_master",
            "omit_all",
            "wildcard",
        ],
    )?;
    if wildcard.flag(false)? {
        return Err(unsupported("`wildcard`"));
    }
    for (source, omit) in
        [(Value::object(Opts(Rc::clone(minion))), omit_opts), (minion.grains()?, omit_grains)]
    {
        if !omit_all.flag(false)?
            && !omit.flag(false)?
            && let Some(found) = source.python_item(&name)?
        {
            return Ok(found);
        }
    }
    or_default(name.read()?, default.given().cloned())
}
