use salt_proto::Transport;

use super::{MasterAddress, SslConfig};

/// A master, or another broker, above a broker: one entry of the `upstream` option.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Upstream {
    /// Its address.
    pub master: MasterAddress,
    /// Its request port if the address names none, 4506.
    pub master_port: u16,
    /// Its publish port, 4505. A broker never signs in, so it cannot learn this.
    pub publish_port: u16,
    /// Its transport.
    pub transport: Transport,
    /// TLS toward it.
    pub ssl: Option<SslConfig>,
}

impl Upstream {
    /// ZeroMQ on Salt's default ports.
    pub fn new(master: MasterAddress) -> Self {
        Self {
            master,
            master_port: 4506,
            publish_port: 4505,
            transport: Transport::ZeroMq,
            ssl: None,
        }
    }
}
