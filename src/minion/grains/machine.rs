//! This machine's grains, under Salt's names. Everything here blocks.

use std::path::Path;

use salt_proto::{Map, Value};
use sha2::{Digest, Sha256};

use super::os::{self, ReleaseFiles};
use super::version::{self, SaltVersion};
use super::{hardware, network, virtualization};
use crate::config::MinionConfig;
use crate::runtime::{programs, text};

const MACHINE_ID: [&str; 2] = ["/etc/machine-id", "/var/lib/dbus/machine-id"];

pub(super) fn collect(config: &MinionConfig) -> Map {
    let mut grains = kernel();
    let named = |name| grains.get(name).and_then(Value::as_str).unwrap_or_default().to_owned();
    let (kernel, cpuarch) = (named("kernel"), named("cpuarch"));
    if kernel == "Linux" {
        grains.extend(os::describe(&ReleaseFiles::read("/".as_ref())));
        grains.extend(hardware::collect());
        grains.extend(virtualization::collect());
        let has_systemd = Path::new("/run/systemd/system").exists();
        grains.insert("init", if has_systemd { "systemd" } else { "unknown" });
    } else {
        let os = kernel.replace("Darwin", "MacOS");
        grains.extend([("os", os.clone()), ("os_family", os)]);
        grains
            .insert("num_cpus", std::thread::available_parallelism().map_or(0, |n| n.get() as u64));
    }
    let osarch = match grains.get("os_family").and_then(Value::as_str) {
        Some("Debian") => programs::output("dpkg", &["--print-architecture"]),
        Some("RedHat" | "Suse") => programs::output("rpm", &["--eval", "%{_host_cpu}"]),
        _ => None,
    };
    grains.insert("osarch", osarch.unwrap_or(cpuarch));
    let machine_id = MACHINE_ID.iter().find_map(text::read_lossy);
    grains.extend(machine_id.as_deref().map(|id| ("machine_id", id.trim())));
    grains.extend(network::collect());

    let version = SaltVersion::default();
    let written = config.options.get::<Value>("master").ok().flatten();
    let master = written.unwrap_or_else(|| config.master.first().map(|it| it.host.as_str()).into());
    grains
        .with(version::NUMBERS_GRAIN, version.numbers())
        .with(version::GRAIN, version.0)
        .with("server_id", server_id(config.id.as_str()))
        .with("master", master)
}

/// The low 31 bits of the id's SHA-256.
fn server_id(id: &str) -> u32 {
    let hash = Sha256::digest(id);
    hash.last_chunk().map_or(0, |low| u32::from_be_bytes(*low) & 0x7fff_ffff)
}

#[cfg(unix)]
fn kernel() -> Map {
    let system = rustix::system::uname();
    let parts = [
        ("kernel", system.sysname()),
        ("nodename", system.nodename()),
        ("kernelrelease", system.release()),
        ("kernelversion", system.version()),
        ("cpuarch", system.machine()),
    ];
    parts.into_iter().map(|(name, text)| (name, text.to_string_lossy().into_owned())).collect()
}

#[cfg(not(unix))]
fn kernel() -> Map {
    use std::env::consts::{ARCH, OS};
    Map::new()
        .with("kernel", OS.replace("windows", "Windows"))
        .with("nodename", crate::config::host_name())
        .with("cpuarch", std::env::var("PROCESSOR_ARCHITECTURE").unwrap_or(ARCH.into()))
}
