//! Options that hold options of their own: `ssl` and `upstream`.

use std::path::PathBuf;

use salt_proto::Value;

use super::read::{self, Read};
use crate::config::error::Cause;
use crate::config::options::Entry;
use crate::config::{
    CertReqs, ConfigError, Options, SslConfig, TransportSsl, Upstream, is_set, one_or_more,
};

/// A map's entries as options named `path.key`, so that errors name them in full.
struct Section {
    path: String,
    options: Options,
}

impl Section {
    fn of(parent: &Options, path: &str, value: &Value) -> Result<Self, ConfigError> {
        let malformed = || parent.invalid(path, "a map of options");
        let mut options = Options::default();
        for (key, value) in value.as_map().ok_or_else(malformed)?.iter() {
            let entry = Entry::new(value.clone(), parent.file(path).map(Into::into));
            options
                .entries
                .insert(format!("{path}.{}", key.as_str().ok_or_else(malformed)?), entry);
        }
        Ok(Self { path: path.to_owned(), options })
    }

    fn name(&self, key: &str) -> String {
        format!("{}.{key}", self.path)
    }

    fn read<T>(
        &self,
        key: &str,
        reader: impl FnOnce(&Value) -> Read<T>,
    ) -> Result<Option<T>, ConfigError> {
        self.options.read(&self.name(key), reader)
    }

    /// A misspelt key here would quietly weaken or misdirect a link.
    fn allow_only(&self, keys: &[&str]) -> Result<(), ConfigError> {
        let is_known = |name: &&String| keys.iter().any(|key| self.name(key) == **name);
        match self.options.entries.keys().find(|name| !is_known(name)) {
            Some(name) => Err(self.options.invalid(name, format!("one of {}", keys.join(", ")))),
            None => Ok(()),
        }
    }
}

/// Reads the `ssl` block of one transport, inside `transport_opts`.
pub(super) fn transport_ssl(
    options: &Options,
    path: &str,
    value: &Value,
) -> Result<TransportSsl, ConfigError> {
    let entry = Entry::new(value.clone(), options.file("transport_opts").map(Into::into));
    let alone = Options { entries: [(path.to_owned(), entry)].into(), ..Options::default() };
    Ok(ssl(&alone, path)?.map_or(TransportSsl::Off, TransportSsl::Own))
}

/// As in Salt, `true` and an empty map turn TLS on.
pub(super) fn ssl(options: &Options, path: &str) -> Result<Option<SslConfig>, ConfigError> {
    let block = match options.literal(path)? {
        None | Some(Value::Bool(false)) => return Ok(None),
        Some(Value::Bool(true)) => return Ok(Some(SslConfig::default())),
        Some(value) => Section::of(options, path, value)?,
    };
    block.allow_only(&[
        "certfile",
        "keyfile",
        "ca_certs",
        "cert_reqs",
        "verify_locations",
        "verify_flags",
        "ssl_version",
        "ciphers",
    ])?;
    let flags = block.read("verify_flags", read::texts)?.unwrap_or_default();
    if flags.iter().any(|flag| flag.to_ascii_uppercase().contains("CRL")) {
        let cause = Cause::Unsupported("revoked certificates would be accepted");
        return Err(block.options.error(&block.name("verify_flags"), cause));
    }
    let version = block.read("ssl_version", read::text)?.unwrap_or_default();
    for (key, is_ignored, reason) in [
        ("verify_flags", !flags.is_empty(), "certificates are always checked in the same way"),
        ("ssl_version", version.contains("TLSv1"), "TLS 1.2 and 1.3 are always both offered"),
        (
            "ciphers",
            block.options.value(&block.name("ciphers")).is_some_and(is_set),
            "only forward-secret AEAD ciphers are used",
        ),
    ] {
        if is_ignored {
            tracing::warn!("option `{}` is ignored: {reason}", block.name(key));
        }
    }
    let file = |key| Ok(block.read(key, read::optional_text)?.flatten().map(PathBuf::from));
    let mut ca_certs = Vec::from_iter(file("ca_certs")?);
    ca_certs.extend(block.read("verify_locations", locations)?.unwrap_or_default());
    let cert_reqs = block.read("cert_reqs", cert_reqs)?;
    Ok(Some(SslConfig {
        certfile: file("certfile")?,
        keyfile: file("keyfile")?,
        ca_certs,
        cert_reqs,
    }))
}

fn cert_reqs(value: &Value) -> Read<CertReqs> {
    match value.as_str().map(str::to_ascii_uppercase).as_deref() {
        Some("CERT_NONE") => Ok(CertReqs::None),
        Some("CERT_OPTIONAL") => Ok(CertReqs::Optional),
        Some("CERT_REQUIRED") => Ok(CertReqs::Required),
        _ => Err("`CERT_NONE`, `CERT_OPTIONAL` or `CERT_REQUIRED`"),
    }
}

fn locations(value: &Value) -> Read<Vec<PathBuf>> {
    let file = |item: &Value| match item.as_map() {
        Some(map) => map.get("cafile").filter(|_| map.len() == 1)?.as_str().map(PathBuf::from),
        None => item.as_str().map(PathBuf::from),
    };
    let files: Option<_> = one_or_more(value).iter().map(file).collect();
    files.ok_or("a list of files; join the certificates of `capath` or `cadata` in one")
}

impl Upstream {
    /// The `upstream` option: a map or a list of maps, each with one master or several.
    pub(crate) fn all_in(options: &Options) -> Result<Vec<Self>, ConfigError> {
        let mut upstreams = Vec::new();
        for value in options.literal("upstream")?.map(one_or_more).unwrap_or_default() {
            let entry = Section::of(options, "upstream", value)?;
            entry.allow_only(&["master", "master_port", "publish_port", "transport", "ssl"])?;
            let masters = read::masters(&entry.options, &entry.name("master"))?;
            let master_port = entry.read("master_port", read::port)?;
            let publish_port = entry.read("publish_port", read::port)?;
            let transport = entry.read("transport", read::transport)?;
            let ssl = ssl(&entry.options, &entry.name("ssl"))?;
            upstreams.extend(masters.into_iter().map(Self::new).map(|default| Self {
                master_port: master_port.unwrap_or(default.master_port),
                publish_port: publish_port.unwrap_or(default.publish_port),
                transport: transport.unwrap_or(default.transport),
                ssl: ssl.clone(),
                ..default
            }));
        }
        Ok(upstreams)
    }
}
