//! One entry of a schedule, as Salt's users write it.

use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::civil::DateTime;
use salt_proto::{Arguments, Call, Excerpt, Jid, Map, Value};
use serde::Deserialize;
use tracing::warn;

use super::moment::Moment;
use super::trigger::Trigger;
use super::window::{Range, Windows};
use crate::Failure;
use crate::config::{is_set, one_or_more};

/// Those of [`Written`], and then those that Salt knows and that have no effect here.
const KEYS: &str = "name function func fun args kwargs seconds minutes hours days cron when once \
    once_fmt run_explicit skip_explicit range skip_during_range run_after_skip_range skip_function \
    after until splay maxrunning jid_include run_on_start metadata return_job returner \
    return_config return_kwargs persist offline saved";

pub(super) struct Entry {
    pub(super) name: String,
    pub(super) call: Call,
    /// The entry's own, and then one for `run_explicit`.
    pub(super) triggers: Vec<Trigger>,
    pub(super) windows: Windows,
    pub(super) skipped_times: Vec<DateTime>,
    /// Runs in place of a job that is skipped.
    pub(super) skip_function: Option<String>,
    splay: RangeInclusive<u32>,
    pub(super) max_running: usize,
    pub(super) run_on_start: Option<bool>,
    pub(super) metadata: Option<Map>,
    /// The jid of the returns, or `None` if they are not sent.
    pub(super) return_jid: Option<Jid>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Written {
    name: Option<String>,
    #[serde(alias = "func", alias = "fun")]
    function: Option<String>,
    args: Value,
    kwargs: Option<Map>,
    seconds: Value,
    minutes: Value,
    hours: Value,
    days: Value,
    cron: Option<String>,
    when: Value,
    once: Option<String>,
    once_fmt: Option<String>,
    run_explicit: Option<Vec<Explicit>>,
    skip_explicit: Option<Vec<Explicit>>,
    range: Option<Range>,
    skip_during_range: Option<Range>,
    run_after_skip_range: Value,
    skip_function: Option<String>,
    after: Option<Moment>,
    until: Option<Moment>,
    splay: Value,
    maxrunning: Value,
    jid_include: Option<bool>,
    run_on_start: Option<Value>,
    metadata: Option<Map>,
    return_job: Option<Value>,
    returner: Value,
}

#[derive(Deserialize)]
struct Explicit {
    time: String,
    time_fmt: Option<String>,
}

impl Entry {
    /// A time may be a name from the `whens` of one of the `sources`.
    pub(super) fn parse(name: &str, written: &Value, sources: &[&Map]) -> Result<Self, Failure> {
        warn_of_unknown_keys(name, written);
        let written: Written = written.clone().decode()?;
        let mut triggers = vec![written.trigger(sources)?];
        let explicit = times(written.run_explicit)?;
        triggers.extend(
            (!explicit.is_empty())
                .then(|| Trigger::At(explicit.into_iter().map(Moment::from).collect())),
        );
        if is_set(&written.returner) {
            warn!("this minion has no returners, so only the master gets a scheduled job's return");
        }
        let positional =
            if written.args.is_nil() { Vec::new() } else { one_or_more(&written.args).to_vec() };
        let arguments = Arguments { positional, keywords: written.kwargs.unwrap_or_default() };
        let max_running = number(&written.maxrunning, "maxrunning")?.unwrap_or(1).max(1) as usize;
        Ok(Self {
            name: written.name.unwrap_or_else(|| name.to_owned()),
            call: Call::new(written.function.ok_or("it has no `function`")?, arguments),
            triggers,
            windows: Windows {
                range: written.range,
                skipped: written.skip_during_range,
                runs_after_skip: is_set(&written.run_after_skip_range),
                after: written.after,
                until: written.until,
            },
            skipped_times: times(written.skip_explicit)?,
            skip_function: written.skip_function,
            splay: splay(&written.splay)?,
            // Salt cannot count the jobs that it does not record.
            max_running: if written.jid_include == Some(false) { usize::MAX } else { max_running },
            run_on_start: written.run_on_start.as_ref().map(is_set),
            metadata: written.metadata,
            return_jid: match written.return_job {
                Some(off) if !is_set(&off) => None,
                Some(Value::String(text)) if text == "nocache" => Some(Jid::new(text)?),
                _ => Some(Jid::unprompted()),
            },
        })
    }

    pub(super) fn draw_splay(&self) -> Duration {
        Duration::from_secs(fastrand::u32(self.splay.clone()).into())
    }
}

impl Written {
    fn trigger(&self, sources: &[&Map]) -> Result<Trigger, Failure> {
        let units = [
            (&self.seconds, "seconds", 1),
            (&self.minutes, "minutes", 60),
            (&self.hours, "hours", 3600),
            (&self.days, "days", 86_400),
        ];
        let mut interval = None;
        for (written, name, seconds) in units {
            if let Some(count) = number(written, name)? {
                *interval.get_or_insert(Duration::ZERO) +=
                    Duration::from_secs(u64::from(count) * seconds);
            }
        }
        match (interval, &self.cron, &self.once, &self.when) {
            (Some(interval), None, None, Value::Nil) => Ok(Trigger::every(interval)),
            (None, Some(cron), None, Value::Nil) => Trigger::cron(cron),
            (None, None, Some(once), Value::Nil) => {
                Ok(Trigger::At(vec![time(once, self.once_fmt.as_deref())?.into()]))
            }
            (None, None, None, when) if is_set(when) => {
                let named = |when: &Value| {
                    when.as_str()
                        .and_then(|name| sources.iter().find_map(|it| it.get("whens")?.get(name)))
                        .unwrap_or(when)
                        .clone()
                };
                Ok(Trigger::At(
                    one_or_more(when)
                        .iter()
                        .map(|it| named(it).decode())
                        .collect::<Result<_, _>>()?,
                ))
            }
            _ => Err("it needs exactly one of an interval, `cron`, `when` and `once`".into()),
        }
    }
}

/// A misspelt key would otherwise change the job in silence.
fn warn_of_unknown_keys(name: &str, written: &Value) {
    for (key, _) in written.as_map().into_iter().flatten() {
        let key = key.to_python_text();
        // Salt keeps its own notes under names that start with an underscore.
        if !key.starts_with('_') && !KEYS.split_whitespace().any(|known| known == key) {
            warn!(entry = %Excerpt::of(name), "ignored the schedule's unknown key {}", Excerpt::of(&*key));
        }
    }
}

/// As Python's `int` reads it.
fn number(value: &Value, name: &str) -> Result<Option<u32>, Failure> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    match number.filter(|number| *number >= 0.0) {
        None if !value.is_nil() => Err(format!("`{name}` must be a number from zero up").into()),
        number => Ok(number.map(|number| number as u32)),
    }
}

fn splay(written: &Value) -> Result<RangeInclusive<u32>, Failure> {
    let bound = |name| number(written.get(name).unwrap_or(&Value::Nil), "splay");
    let splay = match written {
        _ if !is_set(written) => 0..=0,
        Value::Map(_) => bound("start")?.unwrap_or(0)..=bound("end")?.unwrap_or(0),
        _ => 1..=number(written, "splay")?.unwrap_or(1).max(1),
    };
    if splay.is_empty() { Err("`splay` ends before it starts".into()) } else { Ok(splay) }
}

fn times(written: Option<Vec<Explicit>>) -> Result<Vec<DateTime>, Failure> {
    written.iter().flatten().map(|it| time(&it.time, it.time_fmt.as_deref())).collect()
}

fn time(text: &str, format: Option<&str>) -> Result<DateTime, Failure> {
    Ok(DateTime::strptime(format.unwrap_or("%Y-%m-%dT%H:%M:%S"), text)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::parse_yaml;

    fn parse(yaml: &str) -> Result<Entry, Failure> {
        let grains = Map::new().with("whens", Map::new().with("tea time", "5pm"));
        Entry::parse("job", &parse_yaml(&format!("{{function: a.b, {yaml}}}")).unwrap(), &[&grains])
    }

    #[test]
    fn an_interval_adds_up_its_units_and_a_splay_stays_in_its_bounds() {
        let entry =
            parse("minutes: '2', hours: 1, seconds: 5, splay: {start: 10, end: 12}").unwrap();
        assert!(matches!(entry.triggers[..], [Trigger::Every(it)] if it.as_secs() == 3725));
        fastrand::seed(1);
        let drawn =
            std::collections::BTreeSet::from_iter((0..100).map(|_| entry.draw_splay().as_secs()));
        assert_eq!(Vec::from_iter(drawn), [10, 11, 12]);
        assert_eq!(parse("days: 1, splay: 30").unwrap().splay, 1..=30);
        assert_eq!(parse("when: [tea time, Monday 8:00am]").unwrap().splay, 0..=0);
    }

    #[test]
    fn a_misspelt_key_is_named_and_salts_own_notes_are_not() {
        let log = crate::test_support::Log::capture();
        parse("seconds: 5, kwargs: {a: 1}, _next_fire_time: 1, return_config: x").unwrap();
        assert_eq!(log.text(), "");
        parse("seconds: 5, kwarg: {a: 1}").unwrap();
        assert!(log.has(r#"unknown key "kwarg""#));
    }

    #[test]
    fn a_faulty_entry_names_its_fault() {
        for (yaml, fault) in [
            ("splay: 3", "exactly one of"),
            ("seconds: 5, cron: '* * * * *'", "exactly one of"),
            ("seconds: soon", "`seconds` must be a number"),
            ("seconds: -5", "`seconds` must be a number"),
            ("seconds: 5, splay: {start: 9, end: 2}", "ends before it starts"),
            ("cron: '61 * * * *'", "`cron`"),
            ("when: lunch", "\"lunch\" as a time"),
        ] {
            let error = parse(yaml).err().unwrap().to_string();
            assert!(error.contains(fault), "{yaml}: {error}");
        }
    }
}
