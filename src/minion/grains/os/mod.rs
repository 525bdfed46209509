//! The `os*` and `lsb_distrib_*` grains of a Linux host, as Salt derives them from its files.

mod names;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;

use salt_proto::{Map, Value};

use crate::runtime::text::read_lossy;

/// Files of one line, such as `CentOS Linux release 7.9.2009 (Core)`.
const BANNERS: [&str; 3] = ["etc/centos-release", "etc/oracle-release", "etc/redhat-release"];
/// Their `osfinger` has the `os` grain in place of `osfullname`.
const SHORT_FINGER: [&str; 3] = ["Debian", "Raspbian", "AlmaLinux"];
/// Their `osfinger` has the whole release.
const WHOLE_RELEASE: [&str; 3] = ["Ubuntu", "Pop", "NixOS"];

#[derive(Default)]
pub(super) struct ReleaseFiles {
    os_release: Fields,
    lsb_release: Fields,
    banner: String,
}

impl ReleaseFiles {
    /// Blocks.
    pub(super) fn read(root: &Path) -> Self {
        let first = |paths: &[&str]| {
            paths.iter().find_map(|path| read_lossy(root.join(path))).unwrap_or_default()
        };
        Self {
            os_release: Fields::parse(&first(&["etc/os-release", "usr/lib/os-release"])),
            lsb_release: Fields::parse(&first(&["etc/lsb-release"])),
            banner: first(&BANNERS),
        }
    }

    /// The release with the most parts.
    fn best_release(&self) -> &str {
        let in_banner = self.banner.split_whitespace().rfind(|it| it.starts_with(is_digit));
        let stated = self.os_release.get("VERSION_ID").unwrap_or_default();
        in_banner
            .filter(|it| it.matches('.').count() > stated.matches('.').count())
            .unwrap_or(stated)
    }

    /// The code name for a system that `lsb_distrib_codename` does not describe.
    fn code_name(&self) -> &str {
        let fields = &self.os_release;
        let in_version = fields.get("VERSION").and_then(in_brackets);
        let stated = fields.get("VERSION_CODENAME").or_else(|| fields.get("UBUNTU_CODENAME"));
        stated
            .or(in_version.filter(|name| !name.contains(is_digit)))
            .or_else(|| in_brackets(&self.banner))
            .unwrap_or_default()
    }

    /// Without an `lsb-release` that names the system, Salt makes these of `os-release`.
    fn lsb(&self) -> BTreeMap<&'static str, &str> {
        let stated = [
            ("id", "DISTRIB_ID"),
            ("release", "DISTRIB_RELEASE"),
            ("codename", "DISTRIB_CODENAME"),
            ("description", "DISTRIB_DESCRIPTION"),
        ];
        // Salt stops reading a value at the first sign that it does not expect.
        let is_odd = |c: char| !c.is_alphanumeric() && !matches!(c, ' ' | '.' | '-' | '_');
        let value = |field| self.lsb_release.get(field)?.split(is_odd).next().map(str::trim_end);
        let mut lsb: BTreeMap<_, _> =
            stated.into_iter().filter_map(|(name, field)| Some((name, value(field)?))).collect();
        lsb.retain(|_, value| !value.is_empty());
        if !lsb.contains_key("id") {
            let fields = &self.os_release;
            let in_cpe = self.cpe().filter(|(vendor, _)| *vendor == "opensuse").map(|cpe| cpe.1);
            let derived = [
                ("id", fields.get("NAME")),
                ("release", in_cpe.or_else(|| fields.get("VERSION_ID"))),
                ("codename", fields.get("VERSION_CODENAME").or_else(|| fields.get("PRETTY_NAME"))),
            ];
            lsb.extend(derived.into_iter().filter_map(|(name, value)| Some((name, value?))));
        }
        lsb
    }

    /// The vendor and the version in `CPE_NAME`.
    fn cpe(&self) -> Option<(&str, &str)> {
        match self.os_release.get("CPE_NAME")?.split(':').collect::<Vec<_>>()[..] {
            ["cpe", "2.3", _, vendor, _, version, ..] | ["cpe", _, vendor, _, version, ..] => {
                Some((vendor, version))
            }
            _ => None,
        }
    }
}

pub(super) fn describe(files: &ReleaseFiles) -> Map {
    let (fields, mut lsb) = (&files.os_release, files.lsb());
    let mut full_name = fields.get("NAME").unwrap_or("Linux").trim();
    let mut os = names::os(full_name);
    let is_suse = files.cpe().is_some_and(|(vendor, _)| ["suse", "opensuse"].contains(&vendor));
    if is_suse && files.lsb_release.get("DISTRIB_ID").is_none() {
        os = "SUSE".into();
        full_name = if full_name == "openSUSE Leap" { "Leap" } else { full_name };
    }

    let pretty = lsb.get("codename").copied().unwrap_or_default();
    // Their `os-release` leaves out the minor release.
    if pretty.contains("CentOS Linux 7") || pretty.contains("CentOS Linux 8") {
        lsb.remove("release");
    }
    if let ("Rocky" | "AlmaLinux", Some(name)) = (&*os, in_brackets(pretty)) {
        lsb.insert("codename", name);
    }
    let mut release = lsb.get("release").copied().unwrap_or_else(|| files.best_release());
    let code_name =
        lsb.get("codename").filter(|name| !name.is_empty() && !name.contains("Red Hat"));
    let mut code_name = code_name.copied().unwrap_or_else(|| files.code_name()).to_owned();
    if let Some((product, version)) =
        fields.get("SUSE_SUPPORT_PRODUCT").zip(fields.get("SUSE_SUPPORT_PRODUCT_VERSION"))
    {
        let pretty = fields.get("SUSE_PRETTY_NAME");
        (release, code_name) =
            (version, pretty.map_or(format!("{product} {version}"), str::to_owned));
        full_name = if product == "SUSE Linux Micro" { "SL-Micro" } else { full_name };
    }

    let grains: Map = lsb.iter().map(|(name, it)| (format!("lsb_distrib_{name}"), *it)).collect();
    let mut grains = grains
        .with("os", os.as_str())
        .with("os_family", names::family(&os))
        .with("osfullname", full_name)
        .with("oscodename", code_name)
        .with("osrelease", release);
    grains.extend(from_release(&os, full_name, release));
    grains
}

/// A rolling release has none of these.
fn from_release(os: &str, full_name: &str, release: &str) -> Map {
    let number = |part: &str| part.parse::<u64>().ok().filter(|_| part.starts_with(is_digit));
    let parts: Vec<Value> =
        release.split('.').map(|part| number(part).map_or(part.into(), Value::from)).collect();
    let Some(major) = parts.first().filter(|_| !release.is_empty()) else { return Map::new() };
    let name = if SHORT_FINGER.contains(&os) { os } else { full_name };
    let shown = if WHOLE_RELEASE.contains(&os) { release.into() } else { major.to_python_text() };
    let mut grains = Map::new().with("osfinger", format!("{name}-{shown}"));
    grains.extend(major.as_u64().map(|major| ("osmajorrelease", major)));
    grains.with("osrelease_info", parts)
}

fn is_digit(c: char) -> bool {
    c.is_ascii_digit()
}

fn in_brackets(text: &str) -> Option<&str> {
    Some(text.split_once('(')?.1.split_once(')')?.0)
}

/// Lines of `NAME=value`, quoted as for a shell.
#[derive(Default)]
struct Fields(BTreeMap<String, String>);

impl Fields {
    fn parse(text: &str) -> Self {
        let field = |line: &str| {
            let (name, value) = line.trim().split_once('=')?;
            let value = value.strip_prefix(['"', '\'']).unwrap_or(value);
            let value = value.strip_suffix(['"', '\'']).unwrap_or(value);
            let (mut plain, mut rest) = (String::new(), value.chars().peekable());
            while let Some(c) = rest.next() {
                let is_escaped = |next: &char| c == '\\' && "$\"'\\`".contains(*next);
                plain.push(rest.next_if(is_escaped).unwrap_or(c));
            }
            Some((name.to_owned(), plain))
        };
        Self(text.lines().filter_map(field).collect())
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }
}
