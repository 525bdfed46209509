//! Target expressions, which select the minions that a job is for. They match as on a stock minion.
//!
//! A [`Target`] is what travels. [`Target::compile`] makes a [`Matcher`] of it, to run on any
//! number of minions.
//!
//! ```
//! # use salt_proto::Map;
//! # use salt_proto::target::{Nodegroups, Subject, Target};
//!
//! let groups = Nodegroups::default().with("canaries", "web1 web2");
//! let matcher = Target::compound("G@os:deb* and not N@canaries").compile(&groups)?;
//!
//! let grains = Map::new().with("os", "Debian");
//! assert!(matcher.matches(&Subject::new("web3").grains(&grains)));
//! assert!(!matcher.matches(&Subject::new("web1").grains(&grains)));
//! # Ok::<(), salt_proto::target::TargetError>(())
//! ```
//!
//! # Differences from Salt
//!
//! Each of these selects nobody where Salt might select someone:
//!
//! - An unknown or circular nodegroup is an error. A stock minion leaves the word out.
//! - Empty parentheses, and parentheses straight after an operand, are errors. Salt hands them to
//!   Python, which reads a tuple or a call.
//! - A grain or pillar target that holds no valid regular expression is an error. Salt still
//!   matches a key that is spelt the same.
//! - Range clusters (`R@`) and `\N{name}` in a regular expression are errors.
//! - `T@` (Salt 3008) matches [resources](Matcher::matches_resource), and never their minion.
//! - Size, nesting and the work spent on one minion are limited. A minion on which the work runs
//!   out is not matched, even under `not`.

mod compound;
mod data;
mod error;
mod glob;
mod limits;
mod matcher;
mod network;
mod nodegroups;
mod path;
mod python;
mod regex;
mod wanted;

use std::fmt;

pub use error::TargetError;
pub use glob::Glob;
pub use matcher::{Matcher, Subject};
pub use nodegroups::Nodegroups;
pub use regex::Regex;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Excerpt, Value};

/// What separates the steps of a path into grains or pillar, unless a job names something else.
pub const DEFAULT_DELIMITER: &str = ":";

/// An expression that selects minions, with its type. [`compile`](Self::compile) checks it.
///
/// Serde writes it as Salt's fields, such as `{"tgt": "os:Debian", "tgt_type": "grain"}`, with
/// `delimiter` if there is one. Without `tgt_type` it reads a glob.
///
/// ```
/// # use salt_proto::Target;
/// assert_eq!(Target::compound("web* and G@os:Debian").tgt_type(), "compound");
/// assert_eq!(Target::list(["web1", "db1"]).listed().map(<[_]>::len), Some(2));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    kind: Kind,
    expression: Expression,
    delimiter: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Glob,
    List,
    Pcre,
    Grain,
    GrainPcre,
    Pillar,
    PillarPcre,
    PillarExact,
    Ipcidr,
    Nodegroup,
    Compound,
    CompoundPillarExact,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Expression {
    Text(String),
    /// The ids of a list, or the words of a compound expression.
    Items(Vec<String>),
    /// The ids of a list that came as one comma-separated string.
    Joined(Vec<String>),
}

impl Target {
    /// Ids that fit a shell pattern, such as `web*`. See [`Glob`].
    pub fn glob(pattern: impl Into<String>) -> Self {
        Self::text(Kind::Glob, pattern)
    }

    /// Exactly these ids.
    pub fn list(ids: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let ids = ids.into_iter().map(|id| id.as_ref().to_owned()).collect();
        Self { kind: Kind::List, expression: Expression::Items(ids), delimiter: None }
    }

    /// Ids that start with a match of a Python regular expression.
    pub fn pcre(pattern: impl Into<String>) -> Self {
        Self::text(Kind::Pcre, pattern)
    }

    /// A path into the grains, then a glob that ignores case: `os:deb*`.
    ///
    /// Minions report their own grains, so grains are no basis for handing out secrets.
    pub fn grain(expression: impl Into<String>) -> Self {
        Self::text(Kind::Grain, expression)
    }

    /// As [`grain`](Self::grain), with a regular expression. Salt lowercases it, so `\D` is `\d`.
    pub fn grain_pcre(expression: impl Into<String>) -> Self {
        Self::text(Kind::GrainPcre, expression)
    }

    /// As [`grain`](Self::grain), on the pillar.
    pub fn pillar(expression: impl Into<String>) -> Self {
        Self::text(Kind::Pillar, expression)
    }

    /// As [`grain_pcre`](Self::grain_pcre), on the pillar.
    pub fn pillar_pcre(expression: impl Into<String>) -> Self {
        Self::text(Kind::PillarPcre, expression)
    }

    /// An address or a network, such as `10.0.0.0/8`, looked for in the `ipv4` or `ipv6` grain.
    pub fn ipcidr(network: impl Into<String>) -> Self {
        Self::text(Kind::Ipcidr, network)
    }

    /// One of the master's [`Nodegroups`].
    pub fn nodegroup(name: impl Into<String>) -> Self {
        Self::text(Kind::Nodegroup, name)
    }

    /// Other targets joined by `and`, `or`, `not` and parentheses, with spaces between all of them:
    /// `web* and not ( G@os:Debian or S@10.0.0.0/8 )`.
    pub fn compound(expression: impl Into<String>) -> Self {
        Self::text(Kind::Compound, expression)
    }

    /// Separates the steps of a path with something other than `:`.
    ///
    /// As on a stock minion, this affects grain, grain PCRE and pillar targets only, and only in a
    /// job: requests to the mine and to peers cannot carry it. Elsewhere use a compound word, which
    /// has its own delimiter: `J|@path|pattern`.
    #[must_use]
    pub fn with_delimiter(mut self, delimiter: impl Into<String>) -> Self {
        self.delimiter = Some(delimiter.into()).filter(|chosen| chosen != DEFAULT_DELIMITER);
        self
    }

    /// Compares pillar values whole, with no globs or regular expressions.
    ///
    /// Apply it to targets that minions choose, in mine and peer calls: with patterns they could
    /// guess another minion's secrets a character at a time. Stock minions cannot match the result
    /// themselves, so publish to the ids that it selects.
    #[must_use]
    pub fn with_exact_pillar(mut self) -> Self {
        self.kind = match (self.kind, &self.expression) {
            (Kind::Pillar | Kind::PillarPcre, _) => Kind::PillarExact,
            (Kind::Compound, _) => Kind::CompoundPillarExact,
            (Kind::Nodegroup, Expression::Text(name)) => {
                self.expression = Expression::Items(vec![format!("N@{name}")]);
                Kind::CompoundPillarExact
            }
            (other, _) => other,
        };
        self
    }

    /// Reads the `tgt`, `tgt_type` and `delimiter` fields of a load.
    pub fn from_wire(
        tgt: &Value,
        tgt_type: &str,
        delimiter: Option<&str>,
    ) -> Result<Self, TargetError> {
        let kind = Kind::ALL.into_iter().find(|kind| kind.name() == tgt_type);
        let kind = kind.ok_or_else(|| TargetError::UnknownType(Excerpt::of(tgt_type)))?;
        let wrong_shape = || TargetError::WrongShape(kind.name());
        let owned = |item: &Value| item.as_str().map(str::to_owned);
        let expression = match (kind, tgt) {
            (Kind::List, Value::String(ids)) => {
                Expression::Joined(ids.split(',').map(str::to_owned).collect())
            }
            // An item that is not text equals no id, and does not spoil the rest.
            (Kind::List, Value::List(ids)) => {
                Expression::Items(ids.iter().filter_map(owned).collect())
            }
            (Kind::Compound | Kind::CompoundPillarExact, Value::List(words)) => Expression::Items(
                words.iter().map(owned).collect::<Option<_>>().ok_or_else(wrong_shape)?,
            ),
            (_, Value::String(text)) => Expression::Text(text.clone()),
            _ => return Err(wrong_shape()),
        };
        let target = Self { kind, expression, delimiter: None };
        Ok(target.with_delimiter(delimiter.unwrap_or(DEFAULT_DELIMITER)))
    }

    /// The `tgt` field of a load.
    pub fn tgt(&self) -> Value {
        match &self.expression {
            Expression::Text(text) => text.as_str().into(),
            Expression::Items(items) => items.iter().map(String::as_str).collect(),
            Expression::Joined(ids) => ids.join(",").into(),
        }
    }

    /// The `tgt_type` field of a load.
    pub fn tgt_type(&self) -> &'static str {
        self.kind.name()
    }

    /// The `delimiter` field of a load, unless it is the default.
    pub fn delimiter(&self) -> Option<&str> {
        self.delimiter.as_deref()
    }

    /// The ids, if this is a list.
    pub fn listed(&self) -> Option<&[String]> {
        match (self.kind, &self.expression) {
            (Kind::List, Expression::Items(ids) | Expression::Joined(ids)) => Some(ids),
            _ => None,
        }
    }

    /// The target as a master sends it, with nodegroups written out, since minions do not know them.
    ///
    /// Compile the result to predict who will answer.
    pub fn expand(&self, nodegroups: &Nodegroups) -> Result<Self, TargetError> {
        let kind = match self.kind {
            Kind::Nodegroup | Kind::Compound => Kind::Compound,
            Kind::CompoundPillarExact => Kind::CompoundPillarExact,
            _ => return Ok(self.clone()),
        };
        let words = self.words(nodegroups)?;
        let text = words.join(" ");
        // An item of a nodegroup's list can hold several words, which only now come apart.
        if python::split(&text).any(|word| nodegroups::reference(word).is_some()) {
            return Err(TargetError::Syntax(
                "a nodegroup reference must be a list item of its own",
            ));
        }
        Ok(Self { kind, expression: Expression::Text(text), delimiter: self.delimiter.clone() })
    }

    fn text(kind: Kind, text: impl Into<String>) -> Self {
        Self { kind, expression: Expression::Text(text.into()), delimiter: None }
    }

    /// The words of a compound or nodegroup target, with nodegroups written out.
    fn words(&self, nodegroups: &Nodegroups) -> Result<Vec<String>, TargetError> {
        match &self.expression {
            Expression::Text(name) if self.kind == Kind::Nodegroup => {
                nodegroups.expand([format!("N@{name}").as_str()])
            }
            Expression::Text(text) => nodegroups.expand(python::split(text)),
            Expression::Items(words) | Expression::Joined(words) => {
                nodegroups.expand(words.iter().map(String::as_str))
            }
        }
    }
}

/// The type and the expression, escaped and cut short for a log line: `glob "web*"`.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.kind == Kind::List { "," } else { " " };
        let excerpt = match &self.expression {
            Expression::Text(text) => Excerpt::of(text),
            Expression::Items(items) | Expression::Joined(items) => {
                Excerpt::of(items.join(separator))
            }
        };
        write!(f, "{} {excerpt}", self.kind.name())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    tgt: Value,
    tgt_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delimiter: Option<String>,
}

impl Serialize for Target {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (tgt_type, delimiter) = (Some(self.tgt_type().into()), self.delimiter.clone());
        Fields { tgt: self.tgt(), tgt_type, delimiter }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Target {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Fields { tgt, tgt_type, delimiter } = Fields::deserialize(deserializer)?;
        Self::from_wire(&tgt, tgt_type.as_deref().unwrap_or("glob"), delimiter.as_deref())
            .map_err(de::Error::custom)
    }
}

impl Kind {
    const ALL: [Self; 12] = [
        Self::Glob,
        Self::List,
        Self::Pcre,
        Self::Grain,
        Self::GrainPcre,
        Self::Pillar,
        Self::PillarPcre,
        Self::PillarExact,
        Self::Ipcidr,
        Self::Nodegroup,
        Self::Compound,
        Self::CompoundPillarExact,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Glob => "glob",
            Self::List => "list",
            Self::Pcre => "pcre",
            Self::Grain => "grain",
            Self::GrainPcre => "grain_pcre",
            Self::Pillar => "pillar",
            Self::PillarPcre => "pillar_pcre",
            Self::PillarExact => "pillar_exact",
            Self::Ipcidr => "ipcidr",
            Self::Nodegroup => "nodegroup",
            Self::Compound => "compound",
            Self::CompoundPillarExact => "compound_pillar_exact",
        }
    }
}
