//! The `nats_cluster` option.

use std::path::PathBuf;

use salt_proto::Value;

use super::paths;
use super::read::{self, Read};
use crate::config::error::Cause;
use crate::config::{ClusterConfig, ConfigError, Options};

const OPTION: &str = "nats_cluster";

pub(super) fn load(options: &Options) -> Result<Option<ClusterConfig>, ConfigError> {
    let Some(value) = options.literal(OPTION)? else { return Ok(None) };
    let malformed = || options.invalid(OPTION, "a map with `name`, `servers` and `secret`");
    let entries = value.as_map().ok_or_else(malformed)?;
    let secret = entries.get("secret").and_then(read::parsed);
    let secret =
        secret.ok_or_else(|| options.invalid_in_cluster(("secret", "64 hexadecimal digits")))?;
    let mut cluster = ClusterConfig::new("", [""; 0], secret);
    for (name, value) in entries.iter().filter(|(_, value)| !value.is_nil()) {
        let name = name.as_str().ok_or_else(malformed)?;
        set(&mut cluster, name, value)
            .map_err(|expected| options.invalid_in_cluster((name, expected)))?;
    }
    // Salt does not put `root_dir` before this one.
    cluster.cluster_pki_dir = paths::written(options, "cluster_pki_dir")?.map(PathBuf::from);
    cluster.check(options).map(|()| Some(cluster))
}

fn set(cluster: &mut ClusterConfig, name: &str, value: &Value) -> Read<()> {
    let path = || read::optional_text(value).map(|path| path.map(PathBuf::from));
    match name {
        "name" => cluster.name = read::text(value)?,
        "servers" => cluster.servers = read::texts(value)?,
        "secret" => {}
        "replicas" => cluster.replicas = read::count(value)?,
        "found" => cluster.found = read::flag(value)?,
        "user" => cluster.user = read::optional_text(value)?,
        "password" => cluster.password = read::optional_text(value)?,
        "token" => cluster.token = read::optional_text(value)?,
        "credentials_file" => cluster.credentials_file = path()?,
        "ca_certs" => cluster.ca_certs = read::texts(value)?.into_iter().map(Into::into).collect(),
        "certfile" => cluster.certfile = path()?,
        "keyfile" => cluster.keyfile = path()?,
        "timeout" => cluster.timeout = read::timeout(value)?,
        "outage_limit" => cluster.outage_limit = read::timeout(value)?,
        "health_port" => cluster.health_port = Some(read::port(value)?),
        // A misspelt `ca_certs` would turn TLS off.
        _ => return Err("one of the options that docs/reference/cluster.md lists"),
    }
    Ok(())
}

impl Options {
    pub(crate) fn invalid_in_cluster(&self, (name, expected): (&str, &str)) -> ConfigError {
        let cause = Cause::Invalid(format!("expected {expected}"));
        ConfigError::in_option(self.file(OPTION), &format!("{OPTION}.{name}"), cause)
    }
}
