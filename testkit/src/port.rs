use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

/// Below the ports that systems give to outgoing connections, which could take one while its
/// daemon restarts.
const PORTS: Range<u16> = 12_000..32_000;

/// A free loopback TCP port that no other test gets, in any process, until this process ends.
pub fn free_port() -> u16 {
    // Each process starts somewhere else, so that none meets the lingering clients of the last.
    let start = std::process::id() as usize * 97 % PORTS.len();
    let mut candidates = PORTS.cycle().skip(start).take(PORTS.len());
    candidates.find(|port| reserve(*port).is_ok()).expect("a free port")
}

fn reserve(port: u16) -> io::Result<()> {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    // The UDP port of the same number is the lock. The system frees it however we exit.
    let lock = UdpSocket::bind(address)?;
    // Without listening, so that a copy in a child that is being spawned blocks nobody.
    let probe = tokio::net::TcpSocket::new_v4()?;
    probe.set_reuseaddr(true)?;
    probe.bind(address)?;
    std::mem::forget(lock);
    Ok(())
}
