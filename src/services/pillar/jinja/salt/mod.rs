//! What Salt gives a template: `grains`, `opts`, `pillar` and the functions of `salt`.

mod config;
mod grains;
mod matching;
mod slsutil;

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use salt_proto::{Excerpt, Value as Data};

pub(super) use config::Opts;

use super::super::options::Settings;
use super::super::render::Facts;
use super::error::{Result, invalid, unsupported};
use super::filters;
use super::guard::Exposure;
use super::python::{Args, Dict, Flavor, Function, Object, Value};
use super::runtime::{dialect, reserve};
use crate::services::release::SaltRelease;

type SaltFunction = fn(&Rc<Minion>, Args) -> Result<Value>;
type Table = &'static [(&'static str, SaltFunction)];

/// What a line in the master's log is charged, in bytes' worth of fuel.
const LOG_COST: usize = 16 << 10;

const FUNCTIONS: Table = &[
    ("log.debug", |_, args| log(args, |message| tracing::debug!("a template says {message}"))),
    ("log.info", |_, args| log(args, |message| tracing::info!("a template says {message}"))),
    ("log.warning", |_, args| log(args, |message| tracing::warn!("a template says {message}"))),
    ("log.error", |_, args| log(args, log_error)),
    ("log.critical", |_, args| log(args, log_error)),
    ("log.exception", |_, args| log(args, log_error)),
    ("hashutil.base64_b64encode", |_, args| as_filter("base64_encode", args)),
    ("hashutil.base64_b64decode", |_, args| as_filter("base64_decode", args)),
    ("hashutil.md5_digest", |_, args| as_filter("md5", args)),
    ("hashutil.sha256_digest", |_, args| as_filter("sha256", args)),
    ("hashutil.sha512_digest", |_, args| as_filter("sha512", args)),
    ("status.time", |_, args| time(args)),
    ("test.ping", |_, args| args.none().map(|()| true.into())),
    ("test.true", |_, args| args.none().map(|()| true.into())),
    ("test.false", |_, args| args.none().map(|()| false.into())),
    ("test.echo", |_, args| args.required(["text"]).map(|[text]| text)),
];

/// The minion whose pillar is being compiled.
pub(super) struct Minion {
    settings: Arc<Settings>,
    facts: Facts,
    /// Converted when a template first needs them. What one file changes, the next one sees.
    grains: OnceCell<Value>,
    /// Before 3008, Salt's functions have a copy of their own.
    grains_of_functions: OnceCell<Value>,
}

impl Minion {
    pub(super) fn new(settings: Arc<Settings>, facts: Facts) -> Rc<Self> {
        Rc::new(Self {
            settings,
            facts,
            grains: OnceCell::new(),
            grains_of_functions: OnceCell::new(),
        })
    }

    pub(super) fn variable(self: &Rc<Self>, name: &str) -> Result<Option<Value>> {
        Ok(Some(match name {
            "grains" => self.converted(&self.grains)?,
            "salt" => Value::object(Functions { minion: Rc::clone(self), module: None }),
            "opts" => Value::object(Opts(Rc::clone(self))),
            // While pillar is compiled, Salt shows templates an empty one.
            "pillar" | "proxy" => Value::Dict(Dict::new(Flavor::ReadOnly)),
            _ => return Ok(None),
        }))
    }

    fn grains(&self) -> Result<Value> {
        let is_shared = dialect().release == SaltRelease::V3008;
        self.converted(if is_shared { &self.grains } else { &self.grains_of_functions })
    }

    fn converted(&self, cell: &OnceCell<Value>) -> Result<Value> {
        if let Some(grains) = cell.get() {
            return Ok(grains.clone());
        }
        let convert = |data: &Data| Value::from_data(data, Flavor::Plain, &Exposure::of);
        let is_text = |(key, _): &(&Data, &Data)| !matches!(key, Data::Bytes(_) | Data::Ext(..));
        let entries = self
            .facts
            .grains
            .iter()
            .filter(is_text)
            .map(|(key, it)| Ok((convert(key)?, convert(it)?)));
        let grains = Dict::plain(entries.collect::<Result<Vec<_>>>()?)?;
        Ok(cell.get_or_init(|| grains).clone())
    }

    fn function(self: &Rc<Self>, name: &'static str, run: SaltFunction) -> Value {
        let minion = Rc::clone(self);
        Function::value(name, move |args| run(&minion, args))
    }
}

/// `salt`, or one of its modules. A site can have modules of its own, so a name that we do not
/// have may be there or not, and even asking is unsupported.
pub(super) struct Functions {
    minion: Rc<Minion>,
    module: Option<String>,
}

fn all_functions() -> impl Iterator<Item = &'static (&'static str, SaltFunction)> {
    [grains::FUNCTIONS, config::FUNCTIONS, matching::FUNCTIONS, slsutil::FUNCTIONS, FUNCTIONS]
        .into_iter()
        .flatten()
}

impl Functions {
    pub(super) fn find(&self, name: &str) -> Result<Value> {
        match all_functions().find(|(known, _)| *known == name) {
            Some(&(name, run)) => Ok(self.minion.function(name, run)),
            None => Err(unsupported(format!("the function {} of `salt`", Excerpt::of(name)))),
        }
    }
}

impl Object for Functions {
    fn type_name(&self) -> &'static str {
        "`salt` or one of its modules"
    }

    fn attribute(&self, name: &str) -> Result<Option<Value>> {
        let is_module = || all_functions().any(|(known, _)| known.split('.').next() == Some(name));
        let found = match &self.module {
            Some(module) => self.find(&format!("{module}.{name}"))?,
            None if is_module() => {
                Value::object(Self { minion: Rc::clone(&self.minion), module: Some(name.into()) })
            }
            None => self.find(name)?,
        };
        Ok(Some(found))
    }

    fn contains(&self, name: &Value) -> Result<bool> {
        match &self.module {
            None => self.find(name.read()?).map(|_| true),
            Some(_) => Err(self.refuse("searching")),
        }
    }
}

fn as_filter(name: &str, args: Args) -> Result<Value> {
    let [text] = args.required(["instr"])?;
    filters::apply(name, text, Args::default())
}

fn log(args: Args, write: fn(&Excerpt)) -> Result<Value> {
    let [message] = args.required(["message"])?;
    reserve(LOG_COST)?;
    // Python's logging lets no error in a message through.
    let message = message
        .to_text()
        .map_or_else(|_| Excerpt::of(message.type_name()), |it| Excerpt::of(it.peek()));
    write(&message);
    Ok(true.into())
}

fn log_error(message: &Excerpt) {
    tracing::error!("a template says {message}");
}

fn time(args: Args) -> Result<Value> {
    let [format] = args.optional(["format"])?;
    let format = format.as_ref().map_or(Ok("%A, %d. %B %Y %I:%M%p"), Value::read)?;
    let mut conversions = format.split('%').skip(1);
    if !conversions.all(|rest| rest.starts_with(|c| "aAbBdeFHIjmMpsSTuwyY".contains(c))) {
        return Err(unsupported("this format"));
    }
    reserve(format.len().saturating_mul(8))?;
    Ok(jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now())
        .map_err(|_| invalid("the format is wrong"))?
        .into())
}
