//! Grains and mine values like those of a real fleet. They are fixed, so that a run does not depend
//! on the machine.

use saltstack_sdk::{Map, Value};

/// One minion in this many has the grain `role: canary`.
const CANARY_EVERY: usize = 50;

pub(crate) fn basic_grains() -> Map {
    let names = [("host", "swarm"), ("os", "Debian"), ("kernel", "Linux"), ("cpuarch", "x86_64")];
    Map::from_iter(names).with("ipv4", vec!["127.0.0.1"]).with("ipv6", vec!["::1"])
}

/// These pack to 10 KB. As on a stock minion, the site's own grains come after the core ones.
pub(crate) fn full_grains(number: usize) -> Map {
    let address = |link: usize| format!("10.{link}.{}.{}", number / 250 % 250, number % 250 + 1);
    let links = |value: &dyn Fn(usize) -> Value| -> Map {
        (0..16).map(|link| (format!("eth{link}"), value(link))).collect()
    };
    let disk = |disk: usize| {
        let facts = Map::new().with("size", 1_000_204_886_016_u64).with("rotational", disk > 1);
        (format!("nvme{disk}n1"), facts.with("serial", format!("S4EW{number:06}{disk:04}X")))
    };
    let mut grains = basic_grains()
        .with("host", format!("host{number}"))
        .with("os_family", "Debian")
        .with("osrelease", "12")
        .with("num_cpus", 4 << (number % 4))
        .with("mem_total", 16_000 << (number % 3))
        .with("ipv4", Value::from_iter((0..16).map(address)))
        .with("ip4_interfaces", links(&|link| vec![address(link)].into()))
        .with("ip6_interfaces", links(&|link| vec![format!("fd00:{link:x}::{number:x}")].into()))
        .with(
            "hwaddr_interfaces",
            links(&|link| format!("52:54:00:{link:02x}:{number:05x}").into()),
        )
        .with("cpu_flags", Value::from_iter((0..180).map(|flag| format!("flag_{flag}"))))
        .with("disks", (0..12).map(disk).collect::<Map>());
    let fact =
        |fact: usize| (format!("fact_{fact}"), format!("{:-<56}", format!("{fact} of {number}")));
    grains.extend((0..99).map(fact));
    let role = if number.is_multiple_of(CANARY_EVERY) {
        "canary".into()
    } else {
        format!("role{}", number % 20)
    };
    grains.with("site", format!("site{}", number % 5)).with("role", role)
}

/// It packs to 0.9 KB, and is like what `network.interfaces` gives.
pub(crate) fn mine_value(number: usize) -> Map {
    let link = |link: usize| {
        let inet = Map::new()
            .with("address", format!("10.{link}.{}.{}", number / 250 % 250, number % 250 + 1))
            .with("netmask", "255.255.0.0")
            .with("broadcast", format!("10.{link}.255.255"))
            .with("label", format!("eth{link}"));
        let facts = Map::new().with("up", true).with("inet", vec![inet]).with("mtu", 1500);
        let hwaddr = format!("52:54:00:{link:02x}:{number:05x}");
        (format!("eth{link}"), facts.with("hwaddr", hwaddr).with("speed", 1000))
    };
    (0..7).map(link).collect()
}
