//! A [`Job`] as flat fields, such as an HTTP service takes and gives.

use std::collections::BTreeSet;
use std::time::Duration;

use salt_proto::{Calls, Jid, Map, MinionId, Target, Value};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::{BatchSize, Job};
use crate::Failure;

/// A misspelt limit must not go unnoticed, so unknown fields are errors.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    tgt: Value,
    tgt_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delimiter: Option<String>,
    fun: Value,
    #[serde(default)]
    arg: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    kwarg: Option<Map>,
    #[serde(skip_serializing_if = "Option::is_none")]
    jid: Option<Jid>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    fields: Map,
    #[serde(skip_serializing_if = "Option::is_none")]
    only: Option<BTreeSet<MinionId>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deadline: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    batch: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    batch_wait: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_failures: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hold_for: Option<f64>,
}

impl Serialize for Job {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Some(flaw) = &self.flaw {
            return Err(ser::Error::custom(flaw));
        }
        let seconds = |time: Option<Duration>| time.map(|time| time.as_secs_f64());
        let (mut arg, mut kwarg) = (self.calls.arg(), None);
        if let Calls::One(call) = &self.calls {
            arg = call.arguments.positional.clone().into();
            kwarg = Some(call.arguments.keywords.clone()).filter(|keywords| !keywords.is_empty());
        }
        let fields = Fields {
            tgt: self.target.tgt(),
            tgt_type: Some(self.target.tgt_type().into()),
            delimiter: self.target.delimiter().map(String::from),
            fun: self.calls.fun(),
            arg,
            kwarg,
            jid: self.jid.clone(),
            fields: self.fields.clone(),
            only: self.scope.as_ref().map(|scope| BTreeSet::clone(&scope.minions)),
            timeout: seconds(self.timeout),
            deadline: seconds(self.deadline),
            batch: self.batch.map(|size| match size {
                BatchSize::Count(count) => count.into(),
                BatchSize::Percent(percent) => format!("{percent}%").into(),
            }),
            batch_wait: seconds(Some(self.batch_wait).filter(|pause| !pause.is_zero())),
            max_failures: self.max_failures,
            hold_for: seconds(self.hold_for),
        };
        fields.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Job {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        read(Fields::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

fn read(fields: Fields) -> Result<Job, Failure> {
    let kind = fields.tgt_type.as_deref().unwrap_or("glob");
    let target = Target::from_wire(&fields.tgt, kind, fields.delimiter.as_deref())?;
    let mut calls = Calls::from_wire(fields.fun, fields.arg)?;
    match (&mut calls, fields.kwarg) {
        (Calls::One(call), Some(keywords)) => call.arguments.keywords.extend(keywords),
        (Calls::Several(_), Some(_)) => return Err("`kwarg` is for a job of one function".into()),
        (_, None) => {}
    }
    let job = Job {
        jid: fields.jid,
        fields: fields.fields,
        timeout: time("timeout", fields.timeout)?,
        deadline: time("deadline", fields.deadline)?,
        batch: fields.batch.map(batch_size).transpose()?,
        batch_wait: time("batch_wait", fields.batch_wait)?.unwrap_or_default(),
        max_failures: fields.max_failures,
        hold_for: time("hold_for", fields.hold_for)?,
        ..Job::from_calls(target, calls)
    };
    Ok(match fields.only {
        Some(minions) => job.only(minions),
        None => job,
    })
}

fn time(name: &str, seconds: Option<f64>) -> Result<Option<Duration>, Failure> {
    match seconds {
        Some(seconds) if seconds.is_nan() || seconds < 0.0 => {
            Err(format!("`{name}` must be a number of seconds that is not negative").into())
        }
        _ => Ok(seconds.map(|it| Duration::try_from_secs_f64(it).unwrap_or(Duration::MAX))),
    }
}

fn batch_size(written: Value) -> Result<BatchSize, Failure> {
    let text = written.decode::<String>().unwrap_or_default();
    let size = match text.trim().strip_suffix('%') {
        Some(percent) => percent
            .trim()
            .parse()
            .ok()
            .filter(|it| (0.0..=100.0).contains(it))
            .map(BatchSize::Percent),
        None => text.trim().parse().ok().map(BatchSize::Count),
    };
    size.ok_or_else(|| "`batch` must be a count such as 5, or a share such as \"25%\"".into())
}
