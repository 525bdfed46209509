use std::net::IpAddr;

use super::TargetError;
use super::limits::{StepBudget, Undecided, Verdict, any};
use crate::{Excerpt, Map, Value};

/// An `ipcidr` target.
#[derive(Clone, Debug)]
pub(super) struct Network {
    address: IpAddr,
    extent: Extent,
}

#[derive(Clone, Debug)]
enum Extent {
    /// Salt looks for a single address as text, in its usual spelling.
    Host(String),
    /// The bits that vary within the network.
    HostMask(u128),
}

impl Network {
    pub(super) fn new(text: &str) -> Result<Self, TargetError> {
        let invalid = |reason| TargetError::InvalidNetwork(Excerpt::of(text), reason);
        let (host, mask) = text.split_once('/').map_or((text, None), |(a, b)| (a, Some(b)));
        let (address, zone) = parse(host).ok_or_else(|| invalid("not an IP address"))?;
        let Some(mask) = mask else {
            return Ok(Self { address, extent: Extent::Host(spell(address) + zone) });
        };
        let mask = host_mask(address, mask).ok_or_else(|| invalid("bad prefix length or mask"))?;
        if bits(address) & mask != 0 {
            return Err(invalid("it has host bits set"));
        }
        Ok(Self { address, extent: Extent::HostMask(mask) })
    }

    /// The grain that it looks at.
    pub(super) fn grain(&self) -> &'static str {
        if self.address.is_ipv4() { "ipv4" } else { "ipv6" }
    }

    pub(super) fn test(&self, grains: &Map, budget: &mut StepBudget) -> Verdict {
        budget.spend(grains.len())?;
        let Some(grain) = grains.get(self.grain()) else {
            return Ok(false);
        };
        match (&self.extent, grain) {
            (Extent::Host(host), Value::List(items)) => {
                budget.spend(items.len())?;
                Ok(items.iter().any(|item| item.as_str() == Some(host)))
            }
            // Python's `in`, which on text finds any substring.
            (Extent::Host(host), Value::String(text)) => {
                budget.spend(text.len())?;
                Ok(text.contains(host))
            }
            (Extent::Host(_), _) => Err(Undecided),
            (Extent::HostMask(mask), _) => {
                any(grain.as_list().unwrap_or(std::slice::from_ref(grain)), |item| {
                    let text = item.as_str().ok_or(Undecided)?;
                    budget.spend(text.len())?;
                    let (address, _) = parse(text).ok_or(Undecided)?;
                    Ok(address.is_ipv4() == self.address.is_ipv4()
                        && bits(address) & !mask == bits(self.address))
                })
            }
        }
    }
}

/// An address and its `%zone`, if any.
fn parse(text: &str) -> Option<(IpAddr, &str)> {
    let (address, zone) = text.split_at(text.find('%').unwrap_or(text.len()));
    let address: IpAddr = address.parse().ok()?;
    let named = |name: &str| address.is_ipv6() && !name.is_empty() && !name.contains(['%', '/']);
    zone.strip_prefix('%').is_none_or(named).then_some((address, zone))
}

fn spell(address: IpAddr) -> String {
    match address {
        // The Pythons that Salt ships with write these in hexadecimal, unlike Rust.
        IpAddr::V6(v6) if v6.to_ipv4_mapped().is_some() => {
            let [.., high, low] = v6.segments();
            format!("::ffff:{high:x}:{low:x}")
        }
        _ => address.to_string(),
    }
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => v4.to_bits().into(),
        IpAddr::V6(v6) => v6.to_bits(),
    }
}

/// Reads a prefix length or, for IPv4, a dotted net mask or host mask.
fn host_mask(address: IpAddr, text: &str) -> Option<u128> {
    let (width, all) = if address.is_ipv4() { (32, u32::MAX.into()) } else { (128, u128::MAX) };
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        let length = text.parse().ok().filter(|length| *length <= width)?;
        return Some(all.checked_shr(length).unwrap_or(0));
    }
    let dotted = text.parse().ok().filter(|mask: &IpAddr| mask.is_ipv4() && address.is_ipv4())?;
    [bits(dotted) ^ all, bits(dotted)].into_iter().find(|mask| (mask + 1).is_power_of_two())
}
