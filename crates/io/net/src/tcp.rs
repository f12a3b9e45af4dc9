//! Socket options and addresses.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);

/// Has the kernel detect a dead peer, for connections that have no heartbeats of their own.
pub fn keep_alive(socket: &TcpStream) -> io::Result<()> {
    let probes = TcpKeepalive::new().with_time(KEEPALIVE_IDLE).with_interval(KEEPALIVE_INTERVAL);
    SockRef::from(socket).set_tcp_keepalive(&probes)
}

/// Keeps the kernel's queue of unsent bytes short. By default a socket becomes writable only once a
/// third of its send buffer is free, which can be megabytes. A client that reads steadily would
/// then look stalled, and be evicted when memory is tight.
pub fn limit_unsent_bytes(socket: &TcpStream) {
    #[cfg(target_os = "linux")]
    let _ = SockRef::from(socket).set_tcp_notsent_lowat(64 * 1024);
}

/// Also true for `::ffff:127.0.0.1`.
pub fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}
