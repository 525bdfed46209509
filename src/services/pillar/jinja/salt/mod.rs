//! What Salt gives a template: `grains`, `opts`, `pillar` and the functions of `salt`.

mod config;
mod grains;
mod matching;
mod minion;
mod slsutil;

use std::rc::Rc;

use config::Opts;
pub(super) use minion::Minion;
use minion::{SaltFunction, Table};
use salt_proto::Excerpt;

use super::error::{Result, invalid, lacking, unsupported};
use super::filters;
use super::python::{Args, Dict, Flavor, Function, Object, Value};
use super::runtime::reserve;

/// The fuel for a line in the master's log.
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

pub(super) fn variable(minion: &Rc<Minion>, name: &str) -> Result<Option<Value>> {
    Ok(Some(match name {
        "grains" => minion.grains_variable()?,
        "salt" => Value::object(Functions { minion: Rc::clone(minion), module: None }),
        "opts" => Value::object(Opts(Rc::clone(minion))),
        // While pillar is compiled, Salt shows templates an empty one.
        "pillar" | "proxy" => Value::Dict(Dict::new(Flavor::ReadOnly)),
        _ => return Ok(None),
    }))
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
            Some(&(name, run)) => {
                let minion = Rc::clone(&self.minion);
                Ok(Function::value(name, move |args| run(&minion, args)))
            }
            None => Err(lacking(format!("the function {} of `salt`", Excerpt::of(name)))),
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
    // Python's logging swallows errors from formatting a message.
    let message = message
        .to_text()
        .map_or_else(|_| Excerpt::of(message.type_name()), |it| Excerpt::of(it.peek()));
    super::runtime::mark_volatile();
    write(&message);
    Ok(true.into())
}

fn log_error(message: &Excerpt) {
    tracing::error!("a template says {message}");
}

fn time(args: Args) -> Result<Value> {
    super::runtime::mark_volatile();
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
