//! Accepts connections on one port, up to a limit.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

const BACKLOG: u32 = 4096;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
    /// One permit for each connection that may still be accepted.
    permits: Arc<Semaphore>,
}

/// The connections of one or more listeners, which are stopped together.
#[derive(Clone, Default)]
pub struct ConnectionGroup {
    pub stopping: CancellationToken,
    tasks: TaskTracker,
}

impl ConnectionGroup {
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl Listener {
    pub fn bind(flag: &str, address: SocketAddr, permits: Arc<Semaphore>) -> Result<Self, String> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            // Without this, a restart would wait for the old process's sockets to leave TIME_WAIT.
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let socket = socket.listen(BACKLOG)?;
            Ok(Self { address: socket.local_addr()?, socket, permits })
        };
        bind().map_err(|error: std::io::Error| match error.kind() {
            ErrorKind::AddrInUse => {
                format!("{address} is already in use; stop what listens there, or choose another address with --{flag}")
            }
            _ => format!("cannot listen on {address}: {error}; choose another address with --{flag}"),
        })
    }

    pub fn serve<F>(
        self,
        connections: &ConnectionGroup,
        serve: impl Fn(TcpStream) -> F + Send + 'static,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        let ConnectionGroup { stopping, tasks } = connections.clone();
        connections.tasks.spawn(async move {
let mut is_full = false;
let mut is_failing = false;
            while let Some(accepted) = stopping.run_until_cancelled(self.socket.accept()).await {
                let was_failing = std::mem::replace(&mut is_failing, accepted.is_err());
                let socket = match accepted {
                    Ok((socket, _)) => socket,
                    Err(error) => {
                        if !was_failing {
                            tracing::warn!(address = %self.address, %error, "cannot accept a connection");
                        }
                        tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                        continue;
                    }
                };
                let permit = self.permits.clone().try_acquire_owned();
                let was_full = std::mem::replace(&mut is_full, permit.is_err());
                if is_full && !was_full {
                    tracing::warn!(address = %self.address, "refusing connections: see --max-connections");
                }
                let Ok(permit) = permit else { continue };
                let _ = socket.set_nodelay(true);
                // Boxed, or the task would store the future twice: as a capture and while awaiting
                // it.
                let serving = Box::pin(serve(socket));
                tasks.spawn(async move {
                    serving.await;
                    drop(permit);
                });
            }
        });
    }
}
