//! Salt's filters for IP addresses.

use std::net::{IpAddr, Ipv4Addr};

use super::super::error::{Result, invalid, unsupported};
use super::super::python::{Args, Operator, Optional, Value};
use super::table::Table;

const PRIVATE: &str = "0.0.0.0/8 10.0.0.0/8 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.2.0/24 \
    192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 240.0.0.0/4 ::/127 100::/64 \
    2001:db8::/32 fc00::/7 fe80::/10";
/// Python's versions disagree on whether these are private.
const DISPUTED: &str = "192.0.0.0/24 64:ff9b:1::/48 2001::/23 2002::/16 3fff::/20";

pub(super) const FILTERS: Table = &[
    ("is_ip", |value, args| has_version(&value, args, &[4, 6])),
    ("is_ipv4", |value, args| has_version(&value, args, &[4])),
    ("is_ipv6", |value, args| has_version(&value, args, &[6])),
    ("ipv4", |value, args| args.optional(["options"]).and_then(|[it]| select(&value, &it, 4))),
    ("ipv6", |value, args| args.optional(["options"]).and_then(|[it]| select(&value, &it, 6))),
    ("ipaddr", |value, args| args.optional(["options"]).and_then(|[it]| any_version(&value, &it))),
    ("ip_host", host),
    ("ipwrap", |value, args| match args.none().map(|()| is_list(&value))? {
        true => value.iter()?.map(|item| bracket(item?)).collect::<Result<_>>().map(Value::list),
        false => bracket(value),
    }),
];

/// An address, with the length of its network's prefix if one was written.
#[derive(Clone, Copy)]
struct Interface(IpAddr, Option<u32>);

impl Interface {
    fn parse(text: &str) -> Option<Self> {
        let Some((address, mask)) = text.split_once('/') else {
            return Some(Self(text.parse().ok()?, None));
        };
        let address = Self(address.parse().ok()?, None);
        let dotted = || {
            let bits = mask.parse::<Ipv4Addr>().ok().filter(|_| address.0.is_ipv4())?.to_bits();
            let is_mask = |bits: &u32| bits.leading_ones() == bits.count_ones();
            [bits, !bits].into_iter().find(is_mask).map(u32::count_ones)
        };
        let prefix = mask.parse().ok().filter(|_| !mask.starts_with('+')).or_else(dotted)?;
        (prefix <= address.bits().1).then_some(Self(address.0, Some(prefix)))
    }

    fn of(value: &Value) -> Result<Option<Self>> {
        let text = match value {
            Value::None | Value::Float(_) => return Ok(None),
            Value::Str(text) => text.read(),
            _ => return Err(unsupported(format!("{} as an address", value.type_name()))),
        };
        let interface = Self::parse(text);
        let is_mapped = interface.is_some_and(|Self(address, _)| address != address.to_canonical());
        if is_mapped
            || text.split_once('%').is_some_and(|(address, _)| Self::parse(address).is_some())
        {
            return Err(unsupported("an IPv6 address with a zone, or mapped from IPv4,"));
        }
        Ok(interface)
    }

    /// The address as a number, and how many bits that has.
    fn bits(self) -> (u128, u32) {
        match self.0 {
            IpAddr::V4(address) => (address.to_bits().into(), 32),
            IpAddr::V6(address) => (address.to_bits(), 128),
        }
    }

    fn is_in(self, networks: &str) -> bool {
        networks.split(' ').filter_map(Self::parse).any(|network| {
            let ((ours, size), (theirs, their_size)) = (self.bits(), network.bits());
            size == their_size && (ours ^ theirs) >> (size - network.1.unwrap_or(size)) == 0
        })
    }

    fn has(self, option: &str) -> Result<bool> {
        let is_whole = self.0.is_ipv4() || self.1.is_none_or(|prefix| prefix == 128);
        Ok(match option {
            "private" | "global" | "public" if self.is_in(DISPUTED) => {
                return Err(unsupported("telling whether this address is private"));
            }
            "private" => self.is_in(PRIVATE),
            "global" | "public" => !self.is_in(PRIVATE),
            "link-local" | "linklocal" | "link_local" | "ll" => {
                self.is_in("169.254.0.0/16 fe80::/10")
            }
            "site-local" | "site_local" | "sl" => self.is_in("fec0::/10"),
            "loopback" | "lo" => self.0.is_loopback() && is_whole,
            "unspecified" => self.0.is_unspecified() && is_whole,
            "multicast" => self.0.is_multicast(),
            "reserved" if self.0.is_ipv4() => self.is_in("240.0.0.0/4"),
            "reserved" => !self.is_in("2000::/3 fc00::/7 fe80::/9 ff00::/8"),
            _ => true,
        })
    }

    fn to_value(self) -> Value {
        self.1.map_or_else(|| self.0.to_string(), |prefix| format!("{}/{prefix}", self.0)).into()
    }
}

fn is_list(value: &Value) -> bool {
    value.as_list().or(value.as_tuple()).is_some()
}

/// The address, if it is of this version and has all the properties in `options`.
fn fitting(value: &Value, options: &Option<Value>, version: u8) -> Result<Option<Interface>> {
    let found = Interface::of(value)?.filter(|found| found.0.is_ipv4() == (version == 4));
    if let (Some(found), Some(options)) = (found, options.given())
        && options.is_true()?
    {
        for option in options.read()?.split(',') {
            if !found.has(option.trim())? {
                return Ok(None);
            }
        }
    }
    Ok(found)
}

fn has_version(value: &Value, args: Args, versions: &[u8]) -> Result<Value> {
    let [options] = args.optional(["options"])?;
    let found = versions.iter().map(|version| fitting(value, &options, *version));
    Ok(found.collect::<Result<Vec<_>>>()?.iter().any(Option::is_some).into())
}

fn select(value: &Value, options: &Option<Value>, version: u8) -> Result<Value> {
    let one = |value: &Value| Ok(fitting(value, options, version)?.map(Interface::to_value));
    match value {
        Value::Str(_) => one(value).map(Value::from),
        // Salt takes the generators of some filters, and not those of others.
        Value::Generator(_) => Err(unsupported("a generator without `| list`")),
        _ if is_list(value) => {
            let found = value.iter()?.map(|item| one(&item?)).filter_map(Result::transpose);
            found.collect::<Result<_>>().map(Value::list)
        }
        _ => Ok(Value::None),
    }
}

fn any_version(value: &Value, options: &Option<Value>) -> Result<Value> {
    match (select(value, options, 4)?, select(value, options, 6)?) {
        (Value::None, only) | (only, Value::None) => Ok(only),
        (old, new) => Operator::Add.apply(&old, &new),
    }
}

fn host(value: Value, args: Args) -> Result<Value> {
    let [options, version] = args.optional(["options", "version"])?;
    let found = match version.given().map_or(Some(0), Value::as_int) {
        Some(0) => any_version(&value, &options)?,
        Some(version @ (4 | 6)) => select(&value, &options, version as u8)?,
        _ => return Err(unsupported("this version")),
    };
    let with_prefix = |value: &Value| {
        let found = Interface::of(value)?.map(|it| Interface(it.0, it.1.or(Some(it.bits().1))));
        Ok(found.map(Interface::to_value).into())
    };
    match found {
        _ if !found.is_true()? => Ok(Value::None),
        Value::Seq(seq) => {
            seq.to_vec()?.iter().map(with_prefix).collect::<Result<_>>().map(Value::list)
        }
        one => with_prefix(&one),
    }
}

fn bracket(value: Value) -> Result<Value> {
    match Interface::of(&value)? {
        Some(Interface(IpAddr::V6(address), None)) => Ok(format!("[{address}]").into()),
        Some(Interface(IpAddr::V6(_), Some(_))) => Err(invalid("a network cannot be wrapped")),
        _ => Ok(value),
    }
}
