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
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub(crate) struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
    /// Holds a permit for each connection that may still be made.
    places: Arc<Semaphore>,
}

/// The connections of some listeners, which stop together.
#[derive(Clone, Default)]
pub(crate) struct Connections {
    pub stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Connections {
    pub(crate) async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl Listener {
    pub(crate) fn bind(
        flag: &str,
        address: SocketAddr,
        places: Arc<Semaphore>,
    ) -> Result<Self, String> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            // Or a restart would wait for the last run's connections to time out.
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let socket = socket.listen(BACKLOG)?;
            Ok(Self { address: socket.local_addr()?, socket, places })
        };
        bind().map_err(|error: std::io::Error| match error.kind() {
            ErrorKind::AddrInUse => {
                format!("{address} is already in use; stop what listens there, or choose another address with --{flag}")
            }
            _ => format!("cannot listen on {address}: {error}; choose another address with --{flag}"),
        })
    }

    pub(crate) fn serve<F>(
        self,
        connections: &Connections,
        serve: impl Fn(TcpStream) -> F + Send + 'static,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        let Connections { stopping, tasks } = connections.clone();
        connections.tasks.spawn(async move {
            let (mut is_full, mut is_failing) = (false, false);
            while let Some(accepted) = stopping.run_until_cancelled(self.socket.accept()).await {
                let was_failing = std::mem::replace(&mut is_failing, accepted.is_err());
                let socket = match accepted {
                    Ok((socket, _)) => socket,
                    Err(error) => {
                        if !was_failing {
                            tracing::warn!(address = %self.address, %error, "cannot accept a connection");
                        }
                        tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                        continue;
                    }
                };
                let place = self.places.clone().try_acquire_owned();
                let was_full = std::mem::replace(&mut is_full, place.is_err());
                if is_full && !was_full {
                    tracing::warn!(address = %self.address, "refusing connections: see --max-connections");
                }
                let Ok(place) = place else { continue };
                let _ = socket.set_nodelay(true);
                // Unboxed, the task would have room for it twice.
                let serving = Box::pin(serve(socket));
                tasks.spawn(async move {
                    serving.await;
                    drop(place);
                });
            }
        });
    }
}
