use std::path::Path;

use salt_proto::{Transport, Value};

use super::location::Location;
use super::paths::{self, Root};
use super::{cluster, files, identity, read, section};
use crate::config::error::{Cause, Faults};
use crate::config::is_set;
use crate::config::{
    ConfigError, MasterConfig, Options, Part, TransportOpts, TransportSsl, spelling, table,
};

impl MasterConfig {
    /// Loads `dir/master`, `dir/master.d/*.conf` and what they include. Blocks.
    ///
    /// The folder must exist; the files need not. Options that this library lacks are judged
    /// later, by [`Options::check`]. If `dir` is `/etc/salt`, the variables `SALT_CONFIG_DIR` and
    /// `SALT_MASTER_CONFIG` move the files, as they do for Salt.
    pub fn load(dir: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let options = files::load(&Location::of(dir.as_ref(), "master"))?;
        let (mut config, mut faults) = (Self::new(), Faults::default());
        config.read_fields(&options, &mut faults);
        config.ssl = faults.note(section::ssl(&options, "ssl")).flatten();
        config.nats_cluster = faults.note(cluster::load(&options)).flatten();
        config.nodegroups = faults.note(read::nodegroups(&options)).unwrap_or_default();
        if let Some(root) = faults.note(Root::of(&options)) {
            config.id = faults.note(identity::master_id(&options, &root)).unwrap_or_default();
            faults.note(config.load_paths(&options, &root));
        }
        faults.note(config.load_transports(&options));
        faults.finish().map_err(|error| options.with_later_refusals(error, Part::Master))?;
        Ok(Self { options, ..config })
    }

    fn load_paths(&mut self, options: &Options, root: &Root) -> Result<(), ConfigError> {
        let written = |name| paths::written(options, name);
        let pki_dir = written("pki_dir")?.unwrap_or_else(|| paths::MASTER_PKI_DIR.into());
        let cachedir = written("cachedir")?.unwrap_or_else(|| paths::MASTER_CACHEDIR.into());
        let mut sock_dir = written("sock_dir")?.unwrap_or_else(|| "/var/run/salt/master".into());
        // A socket's path has a length limit, so Salt replaces a long `sock_dir`. Its commands will
        // look there.
        if sock_dir.chars().count() > cachedir.chars().count() + 10 {
            sock_dir = format!("{cachedir}/.salt-unix");
        }
        self.pki_dir = Some(root.resolve(pki_dir));
        self.cachedir = Some(root.resolve(cachedir));
        self.sock_dir = Some(root.resolve(sock_dir));
        self.autosign_file = written("autosign_file")?.map(|path| root.resolve(path));
        self.autoreject_file = written("autoreject_file")?.map(|path| root.resolve(path));
        self.autosign_grains_dir = written("autosign_grains_dir")?.map(|path| root.resolve(path));
        Ok(())
    }

    /// Entries inherit from the top level. One that names the main transport overrides it.
    fn load_transports(&mut self, options: &Options) -> Result<(), ConfigError> {
        let Some(value) = options.literal("transport_opts")?.filter(|value| is_set(value)) else {
            return Ok(());
        };
        let malformed =
            || options.invalid("transport_opts", "a map from `zeromq`, `tcp` or `ws` to options");
        let inherited =
            TransportOpts::new(self.transport, self.interface, self.ret_port, self.publish_port);
        let mut main_ssl = TransportSsl::Inherit;
        for (name, overrides) in value.as_map().ok_or_else(malformed)?.iter() {
            let transport = read::transport(name).map_err(|_| malformed())?;
            let mut entry = TransportOpts { transport, ..inherited.clone() };
            for (name, value) in overrides.as_map().ok_or_else(malformed)?.iter() {
                override_one(&mut entry, options, name.as_str().ok_or_else(malformed)?, value)?;
            }
            if transport == self.transport {
                self.interface = entry.interface;
                self.ret_port = entry.ret_port;
                self.publish_port = entry.publish_port;
                main_ssl = entry.ssl;
            } else {
                self.transport_opts.push(entry);
            }
        }
        let own = match main_ssl {
            TransportSsl::Inherit => return Ok(()),
            TransportSsl::Off => None,
            TransportSsl::Own(_) if self.transport == Transport::ZeroMq => {
                return Err(
                    options.invalid("transport_opts", "no `ssl` for `zeromq`, which has no TLS")
                );
            }
            TransportSsl::Own(ssl) => Some(ssl),
        };
        // The others inherit what the top level said, and not the main transport's own.
        let top_level = std::mem::replace(&mut self.ssl, own);
        for other in
            self.transport_opts.iter_mut().filter(|other| other.ssl == TransportSsl::Inherit)
        {
            let inherited = top_level.clone().filter(|_| other.transport != Transport::ZeroMq);
            other.ssl = inherited.map_or(TransportSsl::Off, TransportSsl::Own);
        }
        Ok(())
    }
}

fn override_one(
    entry: &mut TransportOpts,
    options: &Options,
    name: &str,
    value: &Value,
) -> Result<(), ConfigError> {
    let path = format!("transport_opts.{}.{name}", entry.transport);
    let error = |cause| ConfigError::in_option(options.file("transport_opts"), &path, cause);
    let invalid = |expected| error(Cause::Invalid(format!("expected {expected}")));
    match name {
        "interface" => entry.interface = read::interface(value).map_err(invalid)?,
        "ret_port" => entry.ret_port = read::listen_port(value).map_err(invalid)?,
        "publish_port" => entry.publish_port = read::listen_port(value).map_err(invalid)?,
        "ssl" => entry.ssl = section::transport_ssl(options, &path, value)?,
        _ if table::bears_on_master(name)
            && options.value(name) != Some(&spelling::forget(value.clone()))
            && [Some(value), options.value(name)].into_iter().flatten().any(is_set) =>
        {
            return Err(error(Cause::Unsupported(
                "only the address, ports and `ssl` can differ by transport",
            )));
        }
        _ => {}
    }
    Ok(())
}
