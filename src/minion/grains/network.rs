//! A host's names, interfaces and addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use if_addrs::IfAddr;
use salt_proto::{Map, Value};

use crate::config::{HostNames, host_name};
use crate::runtime::text::read_lossy;

/// Linux lists every interface here, also those without an address.
const INTERFACES: &str = "/sys/class/net";

#[derive(Default)]
struct Interface {
    hardware: Option<String>,
    addresses: Vec<IfAddr>,
}

/// Asks the system's resolver, and so blocks.
pub(super) fn collect() -> Map {
    let interfaces = interfaces();
    let all: Vec<_> = interfaces.values().flat_map(|it| &it.addresses).map(IfAddr::ip).collect();
    let name = host_name();
    let HostNames { canonical: fqdn, addresses } = HostNames::of(&name);
    let (host, domain) = fqdn.split_once('.').unwrap_or((&fqdn, ""));
    let by_interface = |kind: fn(&IpAddr) -> bool| -> Map {
        let listed = |interface: &Interface| -> Value {
            interface.in_order().filter(kind).map(|address| address.to_string()).collect()
        };
        interfaces.iter().map(|(name, interface)| (name.as_str(), listed(interface))).collect()
    };
    let hardware = interfaces.iter().filter_map(|(name, it)| Some((&**name, it.hardware.clone()?)));
    Map::new()
        .with("localhost", name.as_str())
        .with("fqdn", fqdn.as_str())
        .with("host", host)
        .with("domain", domain)
        .with("ipv4", sorted(&all, IpAddr::is_ipv4))
        .with("ipv6", sorted(&all, IpAddr::is_ipv6))
        .with("fqdn_ip4", sorted(&addresses, IpAddr::is_ipv4))
        .with("fqdn_ip6", sorted(&addresses, IpAddr::is_ipv6))
        .with("ip_interfaces", by_interface(|_| true))
        .with("ip4_interfaces", by_interface(IpAddr::is_ipv4))
        .with("ip6_interfaces", by_interface(IpAddr::is_ipv6))
        .with("hwaddr_interfaces", hardware.collect::<Map>())
}

fn sorted(addresses: &[IpAddr], kind: fn(&IpAddr) -> bool) -> Value {
    let addresses: BTreeSet<_> = addresses.iter().filter(|address| kind(address)).collect();
    addresses.into_iter().map(IpAddr::to_string).collect()
}

fn interfaces() -> BTreeMap<String, Interface> {
    let mut interfaces = BTreeMap::<String, Interface>::new();
    for entry in std::fs::read_dir(INTERFACES).into_iter().flatten().flatten() {
        if entry.path().is_dir() {
            let hardware = read_lossy(entry.path().join("address")).map(|it| it.trim().to_owned());
            let name = entry.file_name().to_string_lossy().into_owned();
            interfaces.insert(name, Interface { hardware, addresses: Vec::new() });
        }
    }
    let found = if_addrs::get_if_addrs();
    for found in found
        .inspect_err(|error| tracing::warn!(%error, "cannot list addresses"))
        .into_iter()
        .flatten()
    {
        // An address may have a label such as `eth0:1`.
        let name = found.name.split(':').next().unwrap_or_default();
        let interface = interfaces.entry(name.to_owned()).or_default();
        if interface.hardware.is_none() {
            let octets = found.mac_addr().map(|mac| mac.octets().map(|it| format!("{it:02x}")));
            interface.hardware = octets.map(|octets| octets.join(":"));
        }
        interface.addresses.push(found.addr);
    }
    interfaces
}

impl Interface {
    /// Salt's order: IPv4, IPv6, and then each further IPv4 address of the same network.
    fn in_order(&self) -> impl Iterator<Item = IpAddr> {
        let mut networks = BTreeSet::new();
        let mut rank = |address: &IfAddr| match address {
            IfAddr::V4(v4) if networks.insert((v4.ip & v4.netmask, v4.netmask)) => 0,
            IfAddr::V6(_) => 1,
            IfAddr::V4(_) => 2,
        };
        let mut ranked: Vec<_> = self.addresses.iter().map(|it| (rank(it), it.ip())).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, address)| address)
    }
}
