use std::path::Path;

use salt_proto::{Map, Value};

use super::paths::{self, Root};
use super::read::{self, Read};
use super::{files, identity, section};
use crate::config::error::Cause;
use crate::config::{ConfigError, MasterAddress, MasterType, MinionConfig, Options};

impl MinionConfig {
    /// Loads `dir/minion`, `dir/minion.d/*.conf`, what they include, and `dir/grains`. Blocks.
    ///
    /// The folder must exist; the files need not. Without an `id` option the id is read from the
    /// `minion_id` file, or else is the host's name, which is then saved to that file. Options
    /// that this library lacks are judged later, by [`Options::check`].
    pub fn load(dir: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let dir = dir.as_ref();
        Self::from_options(files::load(dir, "minion")?, dir)
    }

    pub(super) fn from_options(options: Options, dir: &Path) -> Result<Self, ConfigError> {
        let root = Root::of(&options)?;
        let id = identity::minion_id(&options, &root, dir)?;
        let mut config = Self::new(id, MasterAddress { host: "salt".into(), port: None });

        // Former names, which the present ones override.
        config.random_master = options.read("master_shuffle", read::flag)?.unwrap_or_default();
        config.saltenv = options.read("environment", read::optional_text)?.flatten();
        fill!(config from options {
            master_port: read::port,
            publish_port: publish_port,
            master_type: master_type,
            random_master: read::flag,
            master_alive_interval: read::optional_seconds,
            master_failback: read::flag,
            master_failback_interval: read::optional_seconds,
            transport: read::transport,
            ipv6: |value| read::flag(value).map(Some),
            zmq_filtering: read::flag,
            keysize: read::keysize,
            master_finger: read::fingerprint,
            verify_master_pubkey_sign: read::flag,
            always_verify_signature: read::flag,
            master_sign_key_name: read::text,
            sign_pub_messages: read::flag,
            minion_sign_messages: read::flag,
            minimum_auth_version: auth_version,
            encryption_algorithm: |value| read::parsed(value).ok_or("`OAEP-SHA1` or `OAEP-SHA224`"),
            signing_algorithm: read::signing_algorithm,
            autosign_grains: read::texts,
            acceptance_wait_time: read::seconds,
            acceptance_wait_time_max: read::optional_seconds,
            rejected_retry: read::flag,
            auth_timeout: read::timeout,
            random_reauth_delay: read::seconds,
            recon_default: read::milliseconds,
            recon_max: read::milliseconds,
            recon_randomize: read::flag,
            request_channel_timeout: read::timeout,
            request_channel_tries: read::count,
            tcp_keepalive: read::flag,
            tcp_keepalive_idle: read::optional_seconds,
            tcp_keepalive_cnt: read::limit,
            tcp_keepalive_intvl: read::optional_seconds,
            saltenv: read::optional_text,
            pillarenv: read::optional_text,
            process_count_max: read::limit,
            max_message_size: read::count,
            outbox_max_messages: read::count,
            outbox_max_bytes: read::count,
            outbox_on_disk: read::flag,
        });
        if let Some(written) = options.read("master", read::texts)? {
            config.master = masters(&options, "master", &written)?;
        }
        config.ssl = section::ssl(&options, "ssl")?;
        config.nodegroups = read::nodegroups(&options)?;
        config.grains = grains(&options, &dir.join("grains"))?;

        let per_minion =
            options.read("append_minionid_config_dirs", read::texts)?.unwrap_or_default();
        let folder = |name: &str, default: &str| {
            let path = paths::written(&options, name)?.unwrap_or_else(|| default.into());
            Ok(Some(match per_minion.iter().any(|listed| listed == name) {
                true => root.place(Path::new(&path).join(config.id.as_str())),
                false => root.place(path),
            }))
        };
        let pki_dir = folder("pki_dir", "/etc/salt/pki/minion")?;
        let cachedir = folder("cachedir", "/var/cache/salt/minion")?;
        Ok(Self { pki_dir, cachedir, options, ..config })
    }
}

pub(super) fn masters(
    options: &Options,
    name: &str,
    written: &[String],
) -> Result<Vec<MasterAddress>, ConfigError> {
    let mut masters = Vec::new();
    for address in written.iter().map(|text| text.parse::<MasterAddress>()) {
        let address = address.map_err(|e| options.error(name, Cause::Invalid(e.to_string())))?;
        if !masters.contains(&address) {
            masters.push(address);
        }
    }
    if masters.is_empty() {
        return Err(options.invalid(name, "at least one master"));
    }
    Ok(masters)
}

/// To Salt, 4506 here means "not set".
fn publish_port(value: &Value) -> Read<Option<u16>> {
    read::port(value).map(|port| Some(port).filter(|&port| port != 4506))
}

fn master_type(value: &Value) -> Read<MasterType> {
    match value.as_str() {
        Some("str") => Ok(MasterType::AllActive),
        Some("failover") => Ok(MasterType::Failover),
        _ => Err("`str` (all masters at once) or `failover`"),
    }
}

fn auth_version(value: &Value) -> Read<u32> {
    read::parsed(value).filter(|version| matches!(version, 2 | 3)).ok_or("2 or 3")
}

fn grains(options: &Options, file: &Path) -> Result<Map, ConfigError> {
    let mut grains = if files::is_absent(file) { Map::new() } else { files::read_map(file)? };
    let configured = options.read("grains", |value| value.as_map().cloned().ok_or("a map"))?;
    grains.extend(configured.unwrap_or_default());
    Ok(grains)
}
