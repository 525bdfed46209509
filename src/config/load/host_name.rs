//! The name that Salt gives a host that has no id. A host that changes from Salt's daemons to
//! this library must keep its name, since keys and targets depend on it.

use std::net::IpAddr;

use dns_lookup::AddrInfoHints;

use crate::runtime::text;

/// The same on Linux, macOS, the BSDs and Windows.
const AI_CANONNAME: i32 = 2;
const HOSTS_FILE: &str =
    if cfg!(windows) { r"C:\Windows\System32\drivers\etc\hosts" } else { "/etc/hosts" };
/// Prefixes of the names that every host has, and that so identify none.
const NAMES_OF_ANY_HOST: [&str; 8] =
    ["localhost", "ip6-", "ipv6-", "127.", "0.0.0.0", "::1", "fe00::", "fe02::"];

/// What the system says about this host.
#[derive(Default)]
struct Host {
    name: String,
    /// The first address of that name, and the name that the resolver gives the address.
    resolved: Option<(IpAddr, String)>,
    /// The texts of `/etc/hostname` and `/etc/nodename`.
    name_files: String,
    hosts_file: String,
    addresses: Vec<IpAddr>,
}

/// The name that the system has for itself.
pub(crate) fn host_name() -> String {
    dns_lookup::get_hostname().unwrap_or_else(|_| "localhost".into())
}

/// What the resolver says about a host name.
pub(crate) struct HostNames {
    pub(crate) canonical: String,
    pub(crate) addresses: Vec<IpAddr>,
}

impl HostNames {
    /// Blocks.
    pub(crate) fn of(name: &str) -> Self {
        let hints = AddrInfoHints { flags: AI_CANONNAME, ..AddrInfoHints::default() };
        let found = dns_lookup::getaddrinfo(Some(name), None, Some(hints));
        let found: Vec<_> = found.into_iter().flatten().flatten().collect();
        let canonical = found.iter().find_map(|info| info.canonname.clone());
        let addresses = found.iter().map(|info| info.sockaddr.ip()).collect();
        Self { canonical: canonical.unwrap_or_else(|| name.into()), addresses }
    }
}

/// Asks the system's resolver, and so blocks.
pub(super) fn detect() -> String {
    let name = host_name();
    let address = dns_lookup::lookup_host(&name).ok().and_then(|mut found| found.next());
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let read = |file| text::read_lossy(file).unwrap_or_default();
    let host = Host {
        resolved: address.and_then(|ip| Some((ip, dns_lookup::lookup_addr(&ip).ok()?))),
        name,
        name_files: ["/etc/hostname", "/etc/nodename"].map(read).join("\n"),
        hosts_file: read(HOSTS_FILE),
        addresses: interfaces.iter().map(if_addrs::Interface::ip).collect(),
    };
    host.id()
}

impl Host {
    /// The first of the host's names that sets it apart, or else its lowest IPv4 address.
    fn id(&self) -> String {
        let own_lines = lines(&self.name_files).chain(lines(&self.hosts_file)).filter(|words| {
            matches!(words.as_slice(), [first, ..] if first.starts_with("127.") || *first == "::1")
                || words.len() == 1
        });
        let mut names =
            self.full_name().into_iter().chain([&*self.name]).chain(own_lines.flatten());
        if let Some(name) = names.find(|name| is_distinctive(name)) {
            return name.to_owned();
        }
        let addresses = self.addresses.iter().filter(|ip| ip.is_ipv4() && !ip.is_loopback());
        addresses.min().map_or("localhost".into(), IpAddr::to_string)
    }

    /// As Python's `getfqdn`: the first of the address's names that has a dot, or else the first.
    fn full_name(&self) -> Option<&str> {
        let (address, name) = self.resolved.as_ref()?;
        // The resolver gives only an address's first name. The others are in the hosts file.
        let is_its_line = |words: &Vec<&str>| matches!(words.as_slice(), [ip, first, ..] if ip.parse() == Ok(*address) && first == name);
        let aliases = lines(&self.hosts_file).find(is_its_line).unwrap_or_default();
        let mut names = [name.as_str()].into_iter().chain(aliases.into_iter().skip(2));
        names.find(|name| name.contains('.')).or(Some(name))
    }
}

/// The words of each line, without comments.
fn lines(text: &str) -> impl Iterator<Item = Vec<&str>> {
    text.lines().map(|line| line.split('#').next().unwrap_or(line).split_whitespace().collect())
}

fn is_distinctive(name: &str) -> bool {
    let is_loopback_in_reverse = name.starts_with("1.0.0") && name.contains("ip6.arpa");
    !name.is_empty()
        && !is_loopback_in_reverse
        && !NAMES_OF_ANY_HOST.iter().any(|start| name.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(name: &str, resolved: Option<(&str, &str)>, hosts_file: &str) -> Host {
        let resolved = resolved.map(|(ip, name)| (ip.parse().unwrap(), name.to_owned()));
        Host { name: name.into(), resolved, hosts_file: hosts_file.into(), ..Host::default() }
    }

    #[test]
    fn the_resolver_completes_the_host_name() {
        assert_eq!(
            host("web1", Some(("10.0.0.1", "web1.example.org")), "").id(),
            "web1.example.org"
        );
        assert_eq!(host("web1", None, "").id(), "web1");
        let hosts = "127.0.0.1 localhost localhost.localdomain db";
        assert_eq!(host("db", Some(("127.0.0.1", "localhost")), hosts).id(), "db");
    }

    #[test]
    fn a_latin1_byte_in_the_hosts_file_hides_no_other_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let hosts = b"# Ren\xe9's\n#10.0.0.1 web1 old.example.org\n10.0.0.1\tweb1 web1.example.org # \xe9\n";
        std::fs::write(&file, hosts).unwrap();
        let host = host("web1", Some(("10.0.0.1", "web1")), &text::read_lossy(&file).unwrap());
        assert_eq!(host.id(), "web1.example.org");
    }

    #[test]
    fn a_host_called_localhost_takes_another_name_or_its_address() {
        let hosts = "127.0.0.1 localhost\n::1 ip6-localhost\n10.0.0.7 printer\n";
        let mut host = host("localhost.localdomain", Some(("127.0.0.1", "localhost")), hosts);
        assert_eq!(host.id(), "localhost");
        host.addresses =
            ["127.0.0.1", "10.0.0.10", "10.0.0.9"].map(|ip| ip.parse().unwrap()).into();
        assert_eq!(host.id(), "10.0.0.9");
        host.hosts_file += "127.0.1.1 kiosk\n";
        assert_eq!(host.id(), "kiosk");
        host.name_files = "till4\n".into();
        assert_eq!(host.id(), "till4");
    }
}
