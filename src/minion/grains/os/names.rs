//! Salt's names for Linux distributions, and for their families.

/// The `os` grain, for the first ten letters of a name in lower case, without spaces and "Linux".
const SHORT_NAMES: &[(&str, &str)] = &[
    ("ALT", "alt"),
    ("Alinux", "alibabaclo"),
    ("AlmaLinux", "almalinux almalinuxk"),
    ("Amazon", "amazonami"),
    ("Arch ARM", "archarm"),
    ("CloudLinux", "cloudlinux cloudserve"),
    ("Fedora", "fedoraremi pidora"),
    ("Gentoo", "gentoobase"),
    ("KDE neon", "neon"),
    ("Manjaro", "manjaro manjarolin"),
    ("Mint", "linuxmint"),
    ("NILinuxRT", "nilrt"),
    ("OEL", "enterprise oracleserv"),
    ("Pop", "pop pop!_os"),
    ("RES", "slesexpand"),
    ("RedHat", "redhatente"),
    ("SUSE", "sles"),
    ("ScientificLinux", "scientific"),
    ("Univention", "univention"),
    ("VMware Photon OS", "photon"),
    ("Void", "void"),
];

/// Each family, with its members' `os` grains. Any other system is a family of its own.
const FAMILIES: &[(&str, &str)] = &[
    (
        "Debian",
        "Ubuntu,Mint,Pop,Raspbian,Devuan,Kali,Parrot OS,KDE neon,elementary,elementary OS,Deepin,\
         Cumulus,Univention,Trisquel,TurnKey,Linaro,antiX,Mendel,OSMC,AstraLinuxCE,AstraLinuxSE",
    ),
    (
        "RedHat",
        "Fedora,CentOS,CentOS Stream,Rocky,AlmaLinux,Amazon,OEL,CloudLinux,Alinux,openEuler,ALT,\
         ScientificLinux,Virtuozzo,XCP,XCP-ng,XenServer,RES,Sangoma,VMware Photon OS,RED OS,AlterOS",
    ),
    ("Suse", "SUSE,SLES,SLED,SLES_SAP,openSUSE,openSUSE Leap,openSUSE Tumbleweed"),
    ("Arch", "Arch ARM,Manjaro,Manjaro ARM,EndeavourOS,Antergos"),
    ("Gentoo", "Funtoo"),
];

/// The `os` grain for the `NAME` of `os-release`.
pub(super) fn os(full_name: &str) -> String {
    match full_name {
        "Astra Linux (Orel)" => return "AstraLinuxCE".into(),
        "Astra Linux (Smolensk)" => return "AstraLinuxSE".into(),
        _ => {}
    }
    let name = without_linux(full_name);
    let short: String = name.to_lowercase().chars().filter(|c| *c != ' ').take(10).collect();
    let known = SHORT_NAMES.iter().find(|(_, names)| names.split(' ').any(|it| it == short));
    known.map_or(name, |(os, _)| (*os).into())
}

pub(super) fn family(os: &str) -> &str {
    let known = FAMILIES.iter().find(|(_, members)| members.split(',').any(|it| it == os));
    known.map_or(os, |(family, _)| family)
}

/// "Linux" stays where it starts the name or continues a word.
fn without_linux(name: &str) -> String {
    let (mut kept, mut rest) = (String::new(), name.chars());
    while let Some(c) = rest.next() {
        let after = |word: &str| {
            let (start, after) = rest.as_str().split_at_checked(word.len())?;
            start.eq_ignore_ascii_case(word).then_some(after)
        };
        match after("gnu/linux").or_else(|| after("linux")) {
            Some(after) if !c.is_alphanumeric() && c != '_' => rest = after.chars(),
            _ => kept.push(c),
        }
    }
    kept.trim().to_owned()
}
