//! The functions that read grains.

use salt_proto::target::DEFAULT_DELIMITER;
use salt_proto::{Arguments, Map, Value};

use super::lookup::{self, find};
use super::signature::{Answer, Optional, Signature};
use crate::minion::Context;

functions! {
    "grains.get" "KEY [default] [delimiter]: Gives a grain, or a part of one, as in ip4_interfaces:eth0." => get;
    "grains.fetch" "The same as grains.get." => get;
    "grains.has_value" "KEY: Says whether there is such a grain." => has_value;
    "grains.equals" "KEY VALUE: Says whether a grain has this value." => equals;
    "grains.items" "[sanitize]: Gives all grains." => items;
    "grains.item" "KEY... [default=] [delimiter=] [sanitize=]: Gives these grains." => item;
    "grains.ls" "Lists the names of the grains." => ls;
    "grains.filter_by" "LOOKUP_DICT [grain] [merge] [default] [base]: Picks the entry that a grain names." => filter_by;
}

async fn get(job: Context, arguments: Arguments) -> Answer {
    let ([key], [default, delimiter, _]) =
        arguments.bind(["key"], ["default", "delimiter", "ordered"])?;
    Ok(find(&job.grains(), &key, &delimiter.delimiter()?).or(default).or_empty())
}

async fn has_value(job: Context, arguments: Arguments) -> Answer {
    let ([key], []) = arguments.bind(["key"], [])?;
    Ok(find(&job.grains(), &key, DEFAULT_DELIMITER).is_some().into())
}

async fn equals(job: Context, arguments: Arguments) -> Answer {
    let ([key, value], []) = arguments.bind(["key", "value"], [])?;
    let found = find(&job.grains(), &key, DEFAULT_DELIMITER).or_empty();
    Ok((found.to_python_text() == value.to_python_text()).into())
}

async fn items(job: Context, arguments: Arguments) -> Answer {
    let ([], [sanitize]) = arguments.bind([], ["sanitize"])?;
    Ok(shown(&job, Map::clone(&job.grains()), sanitize))
}

async fn item(job: Context, mut arguments: Arguments) -> Answer {
    let [default, delimiter, sanitize] =
        arguments.take_keywords(["default", "delimiter", "sanitize"]);
    let (default, delimiter) = (default.or_empty(), delimiter.delimiter()?);
    let found = lookup::items(&job.grains(), arguments.positional, &default, &delimiter);
    Ok(shown(&job, found, sanitize))
}

/// `sanitize` hides what identifies the host.
fn shown(job: &Context, mut grains: Map, sanitize: Option<Value>) -> Value {
    job.set_outputter("nested");
    let is_on = match sanitize.as_ref().and_then(Value::as_str) {
        Some(text) => text.eq_ignore_ascii_case("true") || text.parse().is_ok_and(|n: f64| n > 0.0),
        None => sanitize.is_true(),
    };
    for (name, value) in grains.iter_mut().filter(|_| is_on) {
        *value = match name.as_str() {
            Some("fqdn" | "id") => "MINION.DOMAINNAME".into(),
            Some("host" | "localhost" | "nodename") => "MINION".into(),
            Some("domain") => "DOMAINNAME".into(),
            Some("serialnumber") => {
                let serial = value.to_python_text();
                let kept = serial.chars().count() * 3 / 4;
                let hidden =
                    serial.chars().enumerate().map(|(at, c)| if at < kept { c } else { 'X' });
                hidden.collect::<String>().into()
            }
            _ => continue,
        };
    }
    grains.into()
}

async fn ls(job: Context, arguments: Arguments) -> Answer {
    arguments.bind([], [])?;
    let mut names: Vec<_> = job.grains().iter().map(|(name, _)| name.clone()).collect();
    names.sort_by(|a, b| a.as_str().cmp(&b.as_str()));
    Ok(names.into())
}

async fn filter_by(job: Context, arguments: Arguments) -> Answer {
    let ([choices], [grain, merge, default, base]) =
        arguments.bind(["lookup_dict"], ["grain", "merge", "default", "base"])?;
    let found = find(&job.grains(), &grain.unwrap_or("os_family".into()), DEFAULT_DELIMITER);
    lookup::filter_by(choices, found, [merge, default, base])
}
