//! What one minion may ask of others, or of the master itself.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

use super::flat::flat_commands;
use super::{nil_as_default, selector};
use crate::target::TargetError;
use crate::{Arguments, Jid, MinionId, Target, Value};

/// Asks the master to send a job to other minions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PeerPublish {
    /// The function's name, or several with commas between them.
    #[serde(rename = "fun")]
    pub function: String,
    /// The arguments. A master reads text as on a command line: `a=1` is a keyword and a number.
    #[serde(rename = "arg", default, deserialize_with = "nil_as_default")]
    pub words: Vec<Value>,
    /// The keywords whose text is to stay text.
    #[serde(default, deserialize_with = "nil_as_default")]
    pub no_parse: Vec<String>,
    /// The Salt returners that the minions should use as well.
    #[serde(rename = "ret", default, deserialize_with = "nil_as_default")]
    pub returners: String,
    tgt: Value,
    #[serde(default)]
    tgt_type: Option<String>,
    #[serde(default)]
    tmo: Value,
}

/// The answer to [`PeerPublish`]. It is empty if the master sent nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PeerJob {
    /// The job's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jid: Option<Jid>,
    /// Who is expected to answer.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "valid_ids")]
    pub minions: Vec<MinionId>,
}

/// Asks for the returns so far of a job that the sender published. The reply is by minion
/// id, as text: a stock master admits ids that are no [`MinionId`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GetPeerReturns {
    /// The job.
    pub jid: Jid,
}

/// One minion's part of the answer to [`GetPeerReturns`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PeerReturn {
    /// The function's result.
    #[serde(rename = "ret")]
    pub value: Value,
    /// The name of the Salt outputter that suits it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub out: Option<String>,
}

/// Asks the master to run one of its own functions, which Salt calls runners.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PeerRun {
    /// The function's name.
    #[serde(rename = "fun")]
    pub function: String,
    /// The arguments, read as those of [`PeerPublish`] are.
    #[serde(rename = "arg", default, deserialize_with = "nil_as_default")]
    pub words: Vec<Value>,
    /// The keywords whose text is to stay text.
    #[serde(default, deserialize_with = "nil_as_default")]
    pub no_parse: Vec<String>,
}

/// Asks the master to delete the sender's own key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RevokeKey {}

/// A stock master admits ids that we refuse, and failing here would hide a job that was sent.
fn valid_ids<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<MinionId>, D::Error> {
    let names = Vec::<Value>::deserialize(deserializer)?;
    Ok(names.iter().filter_map(|name| name.try_into().ok()).collect())
}

/// Text is quoted, so that the master does not read `007` as a number or `a=b` as a keyword.
fn words(arguments: &Arguments) -> Vec<Value> {
    let Value::List(items) = arguments.to_wire() else { return Vec::new() };
    let quote = |item| match item {
        // Text of several lines is never parsed.
        Value::String(text) if !text.trim_end_matches('\n').contains('\n') => quoted(&text).into(),
        other => other,
    };
    items.into_iter().map(quote).collect()
}

/// In YAML's double quotes. Salt would keep the quotes of a word with a `#` or a tab in it.
fn quoted(text: &str) -> String {
    let escape = |character| match character {
        '"'
        | '\\'
        | '#'
        | '\0'..='\x1f'
        | '\x7f'..='\u{a0}'
        | '\u{2028}'
        | '\u{2029}'
        | '\u{feff}'
        | '\u{fffe}'
        | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(character))
        }
        _ => character.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

impl PeerPublish {
    /// A job whose returns the sender will ask for during `timeout`.
    pub fn new(
        target: &Target,
        function: impl Into<String>,
        arguments: &Arguments,
        timeout: Duration,
    ) -> Self {
        Self {
            function: function.into(),
            words: words(arguments),
            no_parse: Vec::new(),
            returners: String::new(),
            tgt: target.tgt(),
            tgt_type: Some(target.tgt_type().into()),
            tmo: timeout.as_secs().max(1).into(),
        }
    }

    /// Who should run it.
    pub fn target(&self) -> Result<Target, TargetError> {
        selector::target(&self.tgt, self.tgt_type.as_deref())
    }

    /// How long the sender means to wait, if it says.
    pub fn timeout(&self) -> Option<Duration> {
        let seconds = self.tmo.as_f64().or_else(|| self.tmo.as_str()?.parse().ok())?;
        Duration::try_from_secs_f64(seconds).ok()
    }
}

impl GetPeerReturns {
    /// Asks about this job.
    pub fn new(jid: Jid) -> Self {
        Self { jid }
    }
}

impl PeerRun {
    /// A call of this function.
    pub fn new(function: impl Into<String>, arguments: &Arguments) -> Self {
        Self { function: function.into(), words: words(arguments), no_parse: Vec::new() }
    }
}

flat_commands! {
    PeerPublish = "minion_pub" -> PeerJob;
    GetPeerReturns = "pub_ret" -> BTreeMap<String, PeerReturn>, read_only: true;
    PeerRun = "minion_runner" -> Value;
    RevokeKey = "revoke_auth" -> Value;
}
