//! Jobs as masters publish them.

mod arguments;

pub use arguments::{Arguments, Variadic};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::target::TargetError;
use crate::{InvalidId, Jid, Map, Target, Value};

/// A job as a master publishes it to minions: its id, its target and the functions to call.
///
/// ```
/// # use salt_proto::{Arguments, Call, Calls, Publication, Target};
/// let ping = Calls::One(Call::new("test.ping", Arguments::default()));
/// let load = Publication::new("1".parse()?, Target::glob("web*"), ping.clone()).to_load();
/// assert_eq!(Publication::from_load(load)?.calls, ping);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Publication {
    /// The job's id.
    pub jid: Jid,
    /// Who should run it. Each minion decides that for itself.
    pub target: Target,
    /// What to run.
    pub calls: Calls,
    /// Every other field as it travels: `user`, `ret`, `metadata`, `to`…
    pub fields: Map,
}

/// What a job runs. A return has a different shape for several functions, even for a list of one.
#[derive(Clone, Debug, PartialEq)]
pub enum Calls {
    /// One function.
    One(Call),
    /// Several, one after the other.
    Several(Vec<Call>),
}

/// A function with its arguments.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Call {
    /// The function's name, such as `test.ping`.
    pub function: String,
    /// Its arguments.
    pub arguments: Arguments,
}

/// A load that is not a job.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidJob {
    /// A field is missing or has the wrong type.
    #[error("the job has no valid `{0}`")]
    Field(&'static str),
    /// The jid is not usable.
    #[error(transparent)]
    Jid(#[from] InvalidId),
    /// The target is of an unknown type or shape.
    #[error(transparent)]
    Target(#[from] TargetError),
}

impl Publication {
    /// A job with no further fields.
    pub fn new(jid: Jid, target: Target, calls: Calls) -> Self {
        Self { jid, target, calls, fields: Map::new() }
    }

    /// Who asked for the job, according to the master.
    pub fn user(&self) -> Option<&str> {
        self.fields.get("user")?.as_str()
    }

    /// Reads a publish's load.
    pub fn from_load(mut load: Map) -> Result<Self, InvalidJob> {
        let mut take = |name| load.remove(name).ok_or(InvalidJob::Field(name));
        let jid = take("jid")?.decode::<String>().map_err(|_| InvalidJob::Field("jid"))?.parse()?;
        let calls = Calls::from_wire(take("fun")?, take("arg")?)?;
        let (tgt, kind, delimiter) = (take("tgt")?, take("tgt_type").ok(), take("delimiter").ok());
        let kind = kind.as_ref().map_or(Some("glob"), Value::as_str);
        let kind = kind.ok_or(InvalidJob::Field("tgt_type"))?;
        let target = Target::from_wire(&tgt, kind, delimiter.as_ref().and_then(Value::as_str))?;
        Ok(Self { jid, target, calls, fields: load })
    }

    /// The load to publish.
    pub fn to_load(&self) -> Map {
        let mut load = self.fields.clone();
        if load.get("ret").is_none() {
            load.insert("ret", "");
        }
        load.extend(self.target.delimiter().map(|delimiter| ("delimiter", delimiter)));
        load.with("fun", self.calls.fun())
            .with("arg", self.calls.arg())
            .with("tgt", self.target.tgt())
            .with("tgt_type", self.target.tgt_type())
            .with("jid", &self.jid)
    }
}

/// As its load.
impl Serialize for Publication {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_load().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Publication {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_load(Map::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

impl Calls {
    /// Reads Salt's `fun` and `arg`: a name and a list, or a list of each.
    pub fn from_wire(fun: Value, arg: Value) -> Result<Self, InvalidJob> {
        let Value::List(functions) = fun else { return Call::from_wire(fun, arg).map(Self::One) };
        let mut arguments = list(arg)?.into_iter();
        let calls = functions.into_iter();
        let calls = calls.map(|fun| Call::from_wire(fun, arguments.next().unwrap_or_default()));
        calls.collect::<Result<_, _>>().map(Self::Several)
    }

    /// The calls, in order.
    pub fn as_slice(&self) -> &[Call] {
        match self {
            Self::One(call) => std::slice::from_ref(call),
            Self::Several(calls) => calls,
        }
    }

    /// Each call, in order.
    pub fn iter(&self) -> std::slice::Iter<'_, Call> {
        self.as_slice().iter()
    }

    /// Salt's `fun`.
    pub fn fun(&self) -> Value {
        self.wire(|call| call.function.as_str().into())
    }

    /// Salt's `arg`.
    pub fn arg(&self) -> Value {
        self.wire(|call| call.arguments.to_wire())
    }

    fn wire(&self, part: fn(&Call) -> Value) -> Value {
        match self {
            Self::One(call) => part(call),
            Self::Several(calls) => calls.iter().map(part).collect(),
        }
    }
}

impl Call {
    /// A call of this function.
    pub fn new(function: impl Into<String>, arguments: Arguments) -> Self {
        Self { function: function.into(), arguments }
    }

    fn from_wire(fun: Value, arg: Value) -> Result<Self, InvalidJob> {
        let Value::String(function) = fun else { return Err(InvalidJob::Field("fun")) };
        Ok(Self { function, arguments: Arguments::from_wire(list(arg)?) })
    }
}

fn list(arg: Value) -> Result<Vec<Value>, InvalidJob> {
    match arg {
        Value::List(items) => Ok(items),
        Value::Nil => Ok(Vec::new()),
        _ => Err(InvalidJob::Field("arg")),
    }
}
