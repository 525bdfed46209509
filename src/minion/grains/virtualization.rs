//! The grains `virtual` and `virtual_subtype` of a Linux host.
//!
//! Salt asks the first of four tools that has an answer, and then lets the kernel's files correct
//! it. The same order here gives the same names.

use std::path::Path;

use salt_proto::Map;

use crate::runtime::programs;

/// Text that a source may hold, and the `virtual` and `virtual_subtype` that it stands for. An
/// empty name leaves that grain as it is.
type Signs = &'static [(&'static str, &'static str, &'static str)];

const SYSTEMD: Signs = &[
    ("vmware", "VMware", ""),
    ("microsoft", "VirtualPC", ""),
    ("lxc", "container", "LXC"),
    ("podman", "container", "Podman"),
    ("docker", "container", "Docker"),
    ("amazon", "Nitro", "Amazon EC2"),
];
/// The answers of `systemd-detect-virt` that Salt takes as they are.
const SYSTEMD_NAMES: [&str; 8] =
    ["qemu", "kvm", "oracle", "xen", "bochs", "chroot", "uml", "systemd-nspawn"];
const VIRT_WHAT: Signs = &[
    ("lxc", "container", "LXC"),
    ("docker", "container", "Docker"),
    ("vmware", "VMware", ""),
    ("parallels", "Parallels", ""),
    ("nutanix", "kvm", "Nutanix AHV"),
    ("hyperv", "HyperV", ""),
    ("ibm_power-kvm", "kvm", ""),
    ("ibm_power-lpar_shared", "LPAR", "shared"),
    ("ibm_power-lpar_dedicated", "LPAR", "dedicated"),
];
const VIRT_WHAT_NAMES: [&str; 4] = ["kvm", "qemu", "uml", "xen"];
const DMIDECODE: Signs = &[
    ("BHYVE", "bhyve", ""),
    ("Manufacturer: oVirt", "kvm", "ovirt"),
    ("Product Name: RHEV Hypervisor", "kvm", "rhev"),
    ("VirtualBox", "VirtualBox", ""),
    ("VMware", "VMware", ""),
    ("Product Name: Virtual Machine", "VirtualPC", ""),
    ("Parallels Software", "Parallels", ""),
    ("Manufacturer: Google", "kvm", ""),
    ("Product Name: AHV", "kvm", "Nutanix AHV"),
    ("Vendor: SeaBIOS", "kvm", ""),
    (": QEMU", "kvm", ""),
    (": Bochs", "kvm", ""),
];
const LSPCI: Signs = &[
    ("vmware", "VMware", ""),
    ("virtualbox", "VirtualBox", ""),
    ("qemu", "kvm", ""),
    ("virtio", "kvm", ""),
];
const PRODUCT_NAME: Signs = &[
    ("VirtualBox", "VirtualBox", ""),
    ("RHEV Hypervisor", "kvm", "rhev"),
    ("oVirt Node", "kvm", "ovirt"),
    ("Google", "gce", ""),
    ("BHYVE", "bhyve", ""),
];
const CGROUP: Signs = &[
    (":/lxc/", "container", "LXC"),
    (":/kubepods/", "", "kubernetes"),
    (":/libpod_parent/", "", "libpod"),
    (":/system.slice/docker", "container", "Docker"),
    (":/docker/", "container", "Docker"),
    (":/docker-ce/", "container", "Docker"),
];
/// A later file corrects an earlier one.
const FILES: [(&str, Signs); 4] = [
    ("/proc/cpuinfo", &[("QEMU Virtual CPU", "kvm", "")]),
    ("/sys/devices/virtual/dmi/id/product_name", PRODUCT_NAME),
    ("/proc/1/cgroup", CGROUP),
    ("/proc/1/environ", &[("container=lxc", "container", "LXC")]),
];

/// What can be asked about the host.
trait Host {
    /// `None` if the tool is missing or fails.
    fn run(&self, tool: &str, arguments: &[&str]) -> Option<String>;
    /// `None` if there is no such path. A folder, or a file that cannot be read, is empty.
    fn read(&self, path: &str) -> Option<String>;
}

struct ThisHost;

impl Host for ThisHost {
    fn run(&self, tool: &str, arguments: &[&str]) -> Option<String> {
        programs::output(tool, arguments)
    }

    fn read(&self, path: &str) -> Option<String> {
        let content = || std::fs::read(path).unwrap_or_default();
        Path::new(path).exists().then(|| String::from_utf8_lossy(&content()).into_owned())
    }
}

/// Blocks.
pub(super) fn collect() -> Map {
    let Found { kind, subtype } = Found::on(&ThisHost);
    let grains = [("virtual", kind), ("virtual_subtype", subtype)];
    grains.into_iter().filter(|(_, name)| !name.is_empty()).collect()
}

struct Found {
    kind: String,
    subtype: String,
}

impl Found {
    fn on(host: &dyn Host) -> Self {
        let mut found = Self { kind: "physical".into(), subtype: String::new() };
        found.ask_tools(host);
        found.look_for_openvz_and_xen(host);
        for (path, signs) in FILES {
            found.follow(signs, &host.read(path).unwrap_or_default());
        }
        if found.kind == "physical" && !found.subtype.is_empty() {
            found.kind = "virtual".into();
        }
        if ["qemu", "kvm", "xen"].contains(&&*found.kind) {
            found.name_the_cloud(&host.run("dmidecode", &["-t", "system"]).unwrap_or_default());
        }
        found
    }

    fn ask_tools(&mut self, host: &dyn Host) {
        if let Some(lines) = host.run("virt-what", &[]) {
            let _ = lines.lines().any(|line| self.take(&VIRT_WHAT_NAMES, VIRT_WHAT, line));
            return;
        }
        let answer = host.run("systemd-detect-virt", &[]).unwrap_or_default();
        if self.take(&SYSTEMD_NAMES, SYSTEMD, &answer) {
            return;
        }
        match host.run("dmidecode", &[]) {
            Some(tables) => self.follow(DMIDECODE, &tables),
            None => self.follow(LSPCI, &host.run("lspci", &[]).unwrap_or_default().to_lowercase()),
        };
    }

    fn look_for_openvz_and_xen(&mut self, host: &dyn Host) {
        let exists = |path| host.read(path).is_some();
        if exists("/proc/vz/version") {
            self.set("openvzhn", "");
        } else if exists("/proc/vz/veinfo") {
            self.set("openvzve", "");
        }
        let capabilities = host.read("/proc/xen/capabilities");
        let product = host.read("/sys/devices/virtual/dmi/id/product_name").unwrap_or_default();
        if exists("/proc/xen/xsd_kva") {
            self.set("xen", "Xen Dom0");
        } else if product.trim() == "HVM domU" && exists("/sys/bus/xen") {
            self.set("xen", "Xen HVM DomU");
        } else if capabilities.as_ref().is_some_and(|it| it.contains("control_d")) {
            self.set("xen", "Xen Dom0");
        } else if capabilities.is_some() || exists("/sys/bus/xen/drivers/xenconsole") {
            self.set("xen", "Xen PV DomU");
        }
    }

    fn name_the_cloud(&mut self, system: &str) {
        let field = |name| system.lines().find_map(|line| line.trim().strip_prefix(name));
        if field("Manufacturer: ") == Some("Amazon EC2") {
            let product = field("Product Name: ").map(|it| format!(" ({it})")).unwrap_or_default();
            self.set(
                if self.kind == "xen" { "" } else { "Nitro" },
                &format!("Amazon EC2{product}"),
            );
        } else if field("Version: ").is_some_and(|version| version.contains(".amazon")) {
            self.set("", "Amazon EC2");
        } else if field("Product Name: ") == Some("AHV") {
            self.set("", "Nutanix AHV");
        }
    }

    fn take(&mut self, names: &[&str], signs: Signs, answer: &str) -> bool {
        let is_name = names.contains(&answer);
        if is_name {
            self.set(answer, "");
        }
        is_name || self.follow(signs, answer)
    }

    /// Follows the first sign that the text holds, if any.
    fn follow(&mut self, signs: Signs, text: &str) -> bool {
        let sign = signs.iter().find(|(sign, ..)| text.contains(sign));
        sign.inspect(|(_, kind, subtype)| self.set(kind, subtype)).is_some()
    }

    fn set(&mut self, kind: &str, subtype: &str) {
        for (grain, name) in [(&mut self.kind, kind), (&mut self.subtype, subtype)] {
            if !name.is_empty() {
                name.clone_into(grain);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The output of tools and the content of files, by name.
    struct Described(&'static [(&'static str, &'static str)]);

    impl Host for Described {
        fn run(&self, tool: &str, _: &[&str]) -> Option<String> {
            self.read(tool)
        }

        fn read(&self, path: &str) -> Option<String> {
            self.0.iter().find(|(name, _)| *name == path).map(|(_, text)| (*text).into())
        }
    }

    #[test]
    fn hosts_get_salts_names() {
        const DETECT: &str = "systemd-detect-virt";
        const PRODUCT: &str = "/sys/devices/virtual/dmi/id/product_name";
        const EC2: &str = "\tManufacturer: Amazon EC2\n\tProduct Name: m5.large\n";
        let hosts: [(&[_], _); 8] = [
            (&[("lspci", "00:00.0 Host bridge: Intel")], "physical/"),
            (&[(DETECT, "vmware")], "VMware/"),
            (&[(DETECT, "kvm"), (PRODUCT, "Google Compute Engine\n")], "gce/"),
            (&[(DETECT, "kvm"), ("dmidecode", EC2)], "Nitro/Amazon EC2 (m5.large)"),
            (&[(DETECT, "microsoft"), ("virt-what", "hyperv")], "HyperV/"),
            (&[("lspci", "SCSI controller: Red Hat Virtio block device")], "kvm/"),
            (&[("/proc/1/cgroup", "0::/kubepods/pod1\n")], "virtual/kubernetes"),
            (&[(PRODUCT, "HVM domU\n"), ("/sys/bus/xen", "")], "xen/Xen HVM DomU"),
        ];
        for (host, wanted) in hosts {
            let Found { kind, subtype } = Found::on(&Described(host));
            assert_eq!(format!("{kind}/{subtype}"), wanted);
        }
    }
}
