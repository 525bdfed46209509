//! The grains that every minion reports.

mod configured;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;

use salt_proto::{Map, Value};

pub(super) use self::configured::{configure, visible};

const OS_RELEASE: [&str; 2] = ["/etc/os-release", "/usr/lib/os-release"];
/// Salt's names for the systems whose `os-release` calls them something else.
const OS_NAMES: [(&str, &str); 16] = [
    ("almalinux", "AlmaLinux"),
    ("alpine", "Alpine"),
    ("amzn", "Amazon"),
    ("arch", "Arch"),
    ("centos", "CentOS"),
    ("debian", "Debian"),
    ("fedora", "Fedora"),
    ("linuxmint", "Mint"),
    ("ol", "OEL"),
    ("opensuse-leap", "SUSE"),
    ("opensuse-tumbleweed", "SUSE"),
    ("raspbian", "Raspbian"),
    ("rhel", "RedHat"),
    ("rocky", "Rocky"),
    ("sles", "SUSE"),
    ("ubuntu", "Ubuntu"),
];

/// This machine's grains. Blocking.
pub(super) fn collect() -> Map {
    let host = gethostname::gethostname();
    let host = host.to_string_lossy();
    let (kernel, cpuarch) = kernel_and_machine();
    let interfaces = if_addrs::get_if_addrs();
    let interfaces =
        interfaces.inspect_err(|error| tracing::warn!(%error, "cannot list addresses"));
    let addresses: BTreeSet<_> =
        interfaces.iter().flatten().map(|interface| interface.ip()).collect();
    let listed = |kind: fn(&IpAddr) -> bool| -> Value {
        addresses.iter().filter(|address| kind(address)).map(IpAddr::to_string).collect()
    };
    Map::new()
        .with("host", host.split('.').next())
        .with("os", os_name(&OS_RELEASE).unwrap_or_else(|| kernel.replace("Darwin", "MacOS")))
        .with("kernel", kernel)
        .with("cpuarch", cpuarch)
        .with("ipv4", listed(IpAddr::is_ipv4))
        .with("ipv6", listed(IpAddr::is_ipv6))
}

#[cfg(unix)]
fn kernel_and_machine() -> (String, String) {
    let system = rustix::system::uname();
    (system.sysname().to_string_lossy().into(), system.machine().to_string_lossy().into())
}

#[cfg(not(unix))]
fn kernel_and_machine() -> (String, String) {
    use std::env::consts::{ARCH, OS};
    (
        OS.replace("windows", "Windows"),
        std::env::var("PROCESSOR_ARCHITECTURE").unwrap_or(ARCH.into()),
    )
}

/// From the first of these `os-release` files that can be read.
fn os_name(files: &[impl AsRef<Path>]) -> Option<String> {
    os_name_in(&files.iter().find_map(crate::runtime::text::read_lossy)?)
}

fn os_name_in(os_release: &str) -> Option<String> {
    let field = |name: &str| {
        let mut lines = os_release.lines();
        let value = lines.find_map(|line| line.trim().strip_prefix(name)?.strip_prefix('='))?;
        Some(value.trim_matches(['"', '\'']))
    };
    let known = OS_NAMES.iter().find(|(id, _)| field("ID") == Some(id)).map(|(_, name)| *name);
    known.or_else(|| field("NAME")).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_the_system_as_salt_does() {
        let name = |text| os_name_in(text).unwrap();
        assert_eq!(
            name("NAME=\"Red Hat Enterprise Linux\"\nID_LIKE=fedora\nID=\"rhel\"\n"),
            "RedHat"
        );
        assert_eq!(name("PRETTY_NAME=\"Gentoo Linux\"\nNAME=Gentoo\nID=gentoo\n"), "Gentoo");
    }

    #[test]
    fn a_latin1_byte_in_os_release_hides_no_other_line() {
        let dir = tempfile::tempdir().unwrap();
        let files = ["absent", "os-release"].map(|name| dir.path().join(name));
        std::fs::write(&files[1], b"VERSION=\"19 (Schr\xf6dinger)\"\nID=fedora\n").unwrap();
        assert_eq!(os_name(&files).unwrap(), "Fedora");
    }
}
