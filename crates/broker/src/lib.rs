//! Queues and streams as operations, whatever protocol asks for them.

mod data_dir;
mod error;
mod logs;
mod ownership;
pub mod queue;
mod space;
mod start;
pub mod stream;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use fairtail_cluster::catalogue::{Catalogue, CatalogueMachine};
use fairtail_cluster::{Clock, Host, Pool};
use fairtail_log::LogId;
use fairtail_tier::LogView;
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

pub use error::{Error, StartError};
pub use fairtail_cluster::Durability;
pub use fairtail_tier::Store;

pub struct Options {
    pub data_dir: PathBuf,
    pub store: Option<Store>,
    /// Fill an empty data directory from the store.
    pub restore: bool,
    pub local_cache: u64,
    pub min_free_disk: Option<u64>,
    pub durability: Durability,
    pub upload_interval: std::time::Duration,
    pub limits: Limits,
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Queues and streams together.
    pub logs: u64,
    /// Tenants with messages, in one queue.
    pub tenants: u64,
    /// Messages in flight, in one queue.
    pub in_flight: u64,
}

pub struct Broker {
    host: Arc<Host>,
    clock: Clock,
    limits: Limits,
    catalogue: Catalogue,
    catalogue_log: Pool<CatalogueMachine>,
    queues: Pool<queue::QueueMachine>,
    streams: Pool<stream::StreamMachine>,
    /// The logs that this node has handed to a driver, or why it could not.
    open: RwLock<HashMap<LogId, Result<Arc<LogView>, fairtail_cluster::Error>>>,
    /// One of these, by id, is held while a log is created or removed.
    turns: [tokio::sync::Mutex<()>; 64],
    receipts: queue::Receipts,
    draining: CancellationToken,
    space: space::Space,
    data_dir: data_dir::DataDir,
}

impl Broker {
    /// Ends long polls, so that connections can close.
    pub fn drain(&self) {
        self.draining.cancel();
    }

    /// Syncs every log and uploads its tail.
    pub async fn stop(&self) {
        tokio::join!(self.queues.stop(), self.streams.stop(), self.catalogue_log.stop());
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::interrupted())
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}
