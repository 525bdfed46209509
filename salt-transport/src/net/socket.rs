//! TCP sockets and their options.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::TcpStream;
#[cfg(not(test))]
use tokio::net::lookup_host;
use tokio::time::sleep;

use super::Stream;
use crate::{IpVersions, Keepalive, LinkOptions};
#[cfg(test)]
use tests::lookup_host;

/// Enough for a fleet that reconnects at once. The kernel may cap it lower.
const ACCEPT_BACKLOG: i32 = 16_384;
/// How long an address is tried alone. Several black-holed ones must fit in a sign-in's 5 s.
const HEAD_START: Duration = Duration::from_millis(500);

pub(super) fn listen(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // Lets a restarted master have its port back. On Windows it would let others steal it.
    socket.set_reuse_address(cfg!(unix))?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    socket.listen(ACCEPT_BACKLOG)?;
    Ok(socket.into())
}

pub(super) async fn connect(host: &str, port: u16, options: &LinkOptions) -> io::Result<Stream> {
    let found = lookup_host((host, port)).await?;
    let (ipv4_only, ipv6_first) =
        (options.ip_versions == IpVersions::V4Only, options.ip_versions == IpVersions::V6First);
    let mut addresses: Vec<_> = found.filter(|found| found.is_ipv4() || !ipv4_only).collect();
    addresses.sort_by_key(|address| address.is_ipv6() != ipv6_first);
    match race(addresses.into_iter().map(dial)).await {
        Some(stream) => Ok(configure(stream?, options)),
        None if ipv4_only => {
            Err(io::Error::other("the host has no IPv4 address, and `ipv6` is false"))
        }
        None => Err(io::Error::other("the host has no address")),
    }
}

/// Starts each attempt when the one before has failed or had its head start. Gives the first
/// success, or the last failure.
async fn race<T>(
    mut waiting: impl ExactSizeIterator<Item = impl Future<Output = io::Result<T>>>,
) -> Option<io::Result<T>> {
    let (mut under_way, mut failure) = (FuturesUnordered::new(), None);
    loop {
        under_way.extend(waiting.next());
        tokio::select! {
            biased;
            outcome = under_way.next() => match outcome {
                Some(Err(error)) => failure = Some(Err(error)),
                outcome => return outcome.or(failure),
            },
            () = sleep(HEAD_START), if waiting.len() > 0 => {}
        }
    }
}

async fn dial(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    // Dialling a closed local port often enough ends with that very port as the source.
    if stream.local_addr()? == address {
        SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    Ok(stream)
}

/// A failure is only logged: most likely the peer has gone already, which the next read reports.
pub(super) fn configure(stream: TcpStream, options: &LinkOptions) -> Stream {
    let keepalive = options.keepalive.map_or(Ok(()), |keepalive| keep_alive(&stream, keepalive));
    if let Err(error) = keepalive.and(stream.set_nodelay(true)) {
        tracing::debug!(%error, "cannot set the socket's options");
    }
    Box::new(stream)
}

fn keep_alive(stream: &TcpStream, keepalive: Keepalive) -> io::Result<()> {
    let keepalive = keepalive.clamped();
    let settings = TcpKeepalive::new().with_time(keepalive.idle);
    #[cfg(any(target_os = "linux", target_os = "macos", target_os = "freebsd", windows))]
    let settings = settings.with_interval(keepalive.interval).with_retries(keepalive.probes);
    let socket = SockRef::from(stream);
    socket.set_tcp_keepalive(&settings)?;
    // Keepalive pauses while data is unacknowledged, which would take a quarter of an hour to
    // time out.
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(keepalive.bound().min(Duration::from_hours(24))))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

    use salt_proto::Transport;

    use super::*;
    use crate::{Endpoint, Listener};

    const V4: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
    const V6: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);

    thread_local! {
        static RECORDS: RefCell<Vec<IpAddr>> = RefCell::default();
    }

    /// Stands in for the name server.
    pub(super) async fn lookup_host(
        (_, port): (&str, u16),
    ) -> io::Result<impl Iterator<Item = SocketAddr> + use<>> {
        Ok(RECORDS.with_borrow(Vec::clone).into_iter().map(move |ip| SocketAddr::new(ip, port)))
    }

    /// One name, whose port is open on both loopback addresses.
    struct Master(Endpoint, [Listener; 2]);

    impl Master {
        fn new() -> Self {
            let on_one_port = || {
                let v4 = Listener::bind(Transport::Tcp, (V4, 0).into())?;
                let port = v4.local_addr().port();
                let v6 = Listener::bind(Transport::Tcp, (V6, port).into())?;
                io::Result::Ok(Self(Endpoint::new(Transport::Tcp, "salt", port), [v4, v6]))
            };
            loop {
                match on_one_port() {
                    Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                    outcome => return outcome.unwrap(),
                }
            }
        }

        async fn reached(&mut self, records: &[IpAddr], options: &LinkOptions) -> IpAddr {
            RECORDS.set(records.to_vec());
            self.0.probe(options).await.unwrap();
            let [v4, v6] = &mut self.1;
            tokio::select! {
                accepted = v4.accept(options) => accepted.unwrap().1.ip(),
                accepted = v6.accept(options) => accepted.unwrap().1.ip(),
            }
        }
    }

    #[tokio::test]
    async fn a_name_is_resolved_again_for_each_connection() {
        let (mut master, options) = (Master::new(), LinkOptions::default());
        assert_eq!(master.reached(&[V4], &options).await, V4);
        assert_eq!(master.reached(&[V6], &options).await, V6);
    }

    #[tokio::test]
    async fn the_preferred_family_comes_first_and_the_other_still_works() {
        let (mut master, mut options) = (Master::new(), LinkOptions::default());
        assert_eq!(master.reached(&[V6, V4], &options).await, V4);
        options.ip_versions = IpVersions::V6First;
        assert_eq!(master.reached(&[V4, V6], &options).await, V6);
        assert_eq!(master.reached(&[V4], &options).await, V4);

        let Master(endpoint, [_v4, v6]) = master;
        drop(v6);
        RECORDS.set(vec![V4, V6]);
        endpoint.probe(&options).await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn black_holed_addresses_hold_up_a_working_one_only_briefly() {
        let attempt = async |answers_after: u64| {
            sleep(Duration::from_secs(answers_after)).await;
            Ok(answers_after)
        };
        let winner = async |delays: &[u64]| race(delays.iter().copied().map(attempt)).await;
        let since = tokio::time::Instant::now();
        assert_eq!(winner(&[900, 900, 900, 900, 1]).await.unwrap().unwrap(), 1);
        assert_eq!(since.elapsed().as_secs(), 3);
        assert_eq!(winner(&[3, 900]).await.unwrap().unwrap(), 3, "a slow one is not given up");
    }

    #[tokio::test]
    async fn ipv4_only_never_dials_ipv6() {
        let (master, options) =
            (Master::new(), LinkOptions { ip_versions: IpVersions::V4Only, ..Default::default() });
        RECORDS.set(vec![V6]);
        let error = master.0.probe(&options).await.unwrap_err();
        assert!(error.to_string().contains("`ipv6` is false"), "{error}");
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn the_kernel_takes_the_keepalive_settings_even_when_they_are_extreme() {
        let listener = listen((V4, 0).into()).unwrap();
        let stream = dial(listener.local_addr().unwrap()).await.unwrap();
        keep_alive(&stream, Keepalive::default()).unwrap();
        let socket = SockRef::from(&stream);
        assert!(socket.keepalive().unwrap());
        assert_eq!(socket.tcp_keepalive_time().unwrap(), Duration::from_secs(30));
        assert_eq!(socket.tcp_user_timeout().unwrap(), Some(Duration::from_secs(60)));
        for (time, probes) in [(Duration::ZERO, 0), (Duration::MAX, u32::MAX)] {
            keep_alive(&stream, Keepalive { idle: time, interval: time, probes }).unwrap();
        }
    }
}
