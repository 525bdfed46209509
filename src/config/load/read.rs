//! Readers of single values. Each fails with what it expected.

use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use salt_crypto::{Fingerprint, SigningAlgorithm};
use salt_proto::target::Nodegroups;
use salt_proto::{Map, Transport, Value};

use crate::config::error::Cause;
use crate::config::{ConfigError, MasterAddress, Options, one_or_more, spelling};

pub(crate) type Read<T> = Result<T, &'static str>;

/// Longer than anyone waits, and short enough to add to any clock reading.
const MAX_DURATION: Duration = Duration::from_hours(24 * 365 * 100);

impl Options {
    pub(crate) fn read<T>(
        &self,
        name: &str,
        reader: impl FnOnce(&Value) -> Read<T>,
    ) -> Result<Option<T>, ConfigError> {
        self.literal(name)?.map(reader).transpose().map_err(|expected| self.invalid(name, expected))
    }
}

/// Strict, because Salt reads `"False"` as true for some options and `1` as false for others.
pub(crate) fn flag(value: &Value) -> Read<bool> {
    value.as_bool().ok_or("true or false, without quotes")
}

/// As it was typed, even where YAML sees a number.
pub(crate) fn text(value: &Value) -> Read<String> {
    value.clone().decode().map_err(|_| "text; put it in quotes")
}

/// Text, where empty means unset.
pub(crate) fn optional_text(value: &Value) -> Read<Option<String>> {
    Ok(Some(text(value)?).filter(|text| !text.is_empty()))
}

/// A list of texts, or one alone.
pub(crate) fn texts(value: &Value) -> Read<Vec<String>> {
    let texts = one_or_more(value).iter().filter_map(|item| optional_text(item).transpose());
    texts.collect::<Read<_>>().map_err(|_| "text or a list of texts")
}

/// Numbers may be quoted, as templates often leave them.
pub(crate) fn parsed<T: FromStr>(value: &Value) -> Option<T> {
    let parse = |value: &Value| text(value).ok()?.trim().parse().ok();
    parse(value).or_else(|| parse(&spelling::forget(value.clone())))
}

pub(crate) fn listen_port(value: &Value) -> Read<u16> {
    parsed(value).ok_or("a port from 0 to 65535")
}

pub(crate) fn port(value: &Value) -> Read<u16> {
    parsed(value).filter(|&port| port != 0).ok_or("a port from 1 to 65535")
}

pub(crate) fn count<T: FromStr + Default + PartialOrd>(value: &Value) -> Read<T> {
    parsed(value).filter(|count| *count > T::default()).ok_or("a whole number above 0")
}

/// A count that 0 or -1 turns off.
pub(crate) fn limit<T: FromStr + Default + PartialOrd>(value: &Value) -> Read<Option<T>> {
    unless_off(value, count).map_err(|_| "a whole number, or 0 for none")
}

pub(crate) fn keysize(value: &Value) -> Read<u32> {
    let bits = parsed(value).filter(|bits| (2048..=8192).contains(bits));
    bits.ok_or("a number of bits from 2048 to 8192")
}

fn duration(value: &Value, unit_seconds: f64) -> Option<Duration> {
    let duration = Duration::try_from_secs_f64(parsed::<f64>(value)? * unit_seconds).ok()?;
    Some(duration.min(MAX_DURATION))
}

pub(crate) fn seconds(value: &Value) -> Read<Duration> {
    duration(value, 1.0).ok_or("a number of seconds")
}

/// A time-out, which must be above 0.
pub(crate) fn timeout(value: &Value) -> Read<Duration> {
    duration(value, 1.0).filter(|time| !time.is_zero()).ok_or("a number of seconds above 0")
}

pub(crate) fn milliseconds(value: &Value) -> Read<Duration> {
    duration(value, 0.001).ok_or("a number of milliseconds")
}

pub(crate) fn optional_seconds(value: &Value) -> Read<Option<Duration>> {
    unless_off(value, timeout).map_err(|_| "a number of seconds, or 0 for none")
}

pub(crate) fn optional_minutes(value: &Value) -> Read<Option<Duration>> {
    unless_off(value, |value| duration(value, 60.0).ok_or("a number of minutes, or 0 for none"))
}

fn unless_off<T>(value: &Value, reader: impl FnOnce(&Value) -> Read<T>) -> Read<Option<T>> {
    let is_off = value.as_bool() == Some(false) || matches!(parsed(value), Some(0.0 | -1.0));
    if is_off { Ok(None) } else { reader(value).map(Some) }
}

pub(crate) fn interface(value: &Value) -> Read<IpAddr> {
    // Unquoted, YAML reads `[::]` as a list.
    let address = text(value).ok().and_then(|text| text.trim_matches(['[', ']', ' ']).parse().ok());
    address.ok_or("an IP address, such as 0.0.0.0 or '::'")
}

pub(crate) fn transport(value: &Value) -> Read<Transport> {
    parsed(value).ok_or("`zeromq`, `tcp` or `ws`")
}

pub(crate) fn fingerprint(value: &Value) -> Read<Option<Fingerprint>> {
    let expected = "a fingerprint as `salt-key -F` prints it";
    let text = optional_text(value).map_err(|_| expected)?;
    text.map(|text| text.parse().map_err(|_| expected)).transpose()
}

pub(crate) fn signing_algorithm(value: &Value) -> Read<SigningAlgorithm> {
    parsed(value).ok_or("`PKCS1v15-SHA1` or `PKCS1v15-SHA224`")
}

/// A map, which Salt also takes as a list of maps.
pub(crate) fn nodegroups(options: &Options) -> Result<Nodegroups, ConfigError> {
    let Some(written) = options.get::<Value>("nodegroups")? else {
        return Ok(Nodegroups::default());
    };
    let mut groups = Map::new();
    for map in one_or_more(&written) {
        let map = map.as_map().ok_or_else(|| options.invalid("nodegroups", "a map of targets"))?;
        groups.extend(map.clone());
    }
    let groups = Value::Map(groups).decode();
    groups.map_err(|error| options.error("nodegroups", Cause::Invalid(error.to_string())))
}

/// The addresses in the option `name`, without repeats.
pub(crate) fn masters(options: &Options, name: &str) -> Result<Vec<MasterAddress>, ConfigError> {
    let written = options.read(name, texts)?.unwrap_or_default();
    let mut masters = Vec::new();
    for address in written.iter().map(|text| text.parse::<MasterAddress>()) {
        let address = address.map_err(|e| options.error(name, Cause::Invalid(e.to_string())))?;
        if !masters.contains(&address) {
            masters.push(address);
        }
    }
    if masters.is_empty() {
        return Err(options.invalid(name, "at least one master"));
    }
    Ok(masters)
}
