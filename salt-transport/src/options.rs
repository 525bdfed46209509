use std::time::Duration;

use crate::Error;

/// Settings of each link, on either end.
///
/// Time-outs are checked once per `heartbeat_interval`, so one can fire that much later.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LinkOptions {
    /// The largest envelope that is received, requested or published. Default 100 MiB.
    pub max_message_size: usize,
    /// How long connecting and the handshake may take. Default 30 s.
    pub handshake_timeout: Duration,
    /// How often a quiet peer is pinged. Default 10 s, as in Salt.
    pub heartbeat_interval: Duration,
    /// How long a peer may ignore pings, pause within a message or read nothing. Default 30 s.
    ///
    /// A server may leave a request unread for longer, until the request's own time-out.
    pub stall_timeout: Duration,
    /// How long a client keeps an unused request link. Default 30 s: less than balancers and NAT
    /// take to forget it. A server gives a link that never authenticated twice as long.
    pub idle_timeout: Duration,
    /// How many ZeroMQ or WebSocket links a client opens, each with one request at a time.
    /// Default 8.
    pub max_request_links: usize,
    /// TCP keepalive, the only sign of life from stock Salt on a quiet TCP or WebSocket link.
    pub keepalive: Option<Keepalive>,
    /// Which of a host's addresses to try, and in which order.
    pub ip_versions: IpVersions,
}

/// Which of a host's IP addresses to try, and in which order: [`LinkOptions::ip_versions`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IpVersions {
    /// IPv4, then IPv6.
    #[default]
    V4First,
    /// IPv6, then IPv4.
    V6First,
    /// IPv4 alone.
    V4Only,
}

impl Default for LinkOptions {
    fn default() -> Self {
        Self {
            max_message_size: 100 << 20,
            handshake_timeout: Duration::from_secs(30),
            heartbeat_interval: Duration::from_secs(10),
            stall_timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(30),
            max_request_links: 8,
            keepalive: Some(Keepalive::default()),
            ip_versions: IpVersions::default(),
        }
    }
}

impl LinkOptions {
    pub(crate) fn check_size(&self, size: usize) -> Result<(), Error> {
        if size > self.max_message_size {
            return Err(self.too_large(size as u64));
        }
        Ok(())
    }

    pub(crate) fn too_large(&self, size: u64) -> Error {
        Error::TooLarge { size, limit: self.max_message_size }
    }
}

/// TCP keepalive. A dead peer is noticed after `idle + interval * probes`: by default, a minute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Keepalive {
    /// The silence before the first probe.
    pub idle: Duration,
    /// The time between probes.
    pub interval: Duration,
    /// How many probes may go unanswered.
    pub probes: u32,
}

impl Keepalive {
    /// Clamps the values to what Linux accepts. It would refuse others, and leave keepalive off.
    pub(crate) fn clamped(self) -> Self {
        let clamp =
            |time: Duration| time.clamp(Duration::from_secs(1), Duration::from_secs(32_767));
        Self {
            idle: clamp(self.idle),
            interval: clamp(self.interval),
            probes: self.probes.clamp(1, 127),
        }
    }

    #[cfg(any(target_os = "linux", feature = "memory"))]
    pub(crate) fn bound(self) -> Duration {
        self.idle.saturating_add(self.interval.saturating_mul(self.probes))
    }
}

impl Default for Keepalive {
    fn default() -> Self {
        Self { idle: Duration::from_secs(30), interval: Duration::from_secs(10), probes: 3 }
    }
}
