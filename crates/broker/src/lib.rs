//! Queues and streams as operations, whatever protocol asks for them and whichever node has them.

mod call;
mod client_memory;
pub mod cluster;
mod data_dir;
mod erase;
mod error;
mod fence;
mod gather;
mod logs;
mod metrics;
mod ownership;
pub mod queue;
mod rationed_disk;
mod registry;
mod repair;
mod replicas;
mod route;
mod service;
mod shared_store;
mod shutdown;
mod space;
mod start;
pub mod stream;
mod table;
mod time;
pub mod users;
mod watermarks;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use fairtail_clock::Clock;
use fairtail_metadata::{Catalogue, CatalogueMachine};
use fairtail_node::Pool;
use fairtail_raft::Host;
use fairtail_rpc::Network;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub use client_memory::{Account, ClientMemory, Held, Lent, Purpose};
pub use error::{Error, StartError};
pub use fairtail_clock::system_time;
pub use fairtail_histogram::Histogram;
pub use fairtail_raft::Durability;
pub use fairtail_tier::Store;
pub use metrics::{LogMetrics, NodeMetrics, QueueMetrics};
pub use repair::Scrub;
pub use shutdown::StopError;
pub use table::{QueueOrder, QueueRow, StreamRow, Table};
pub use watermarks::describe_damage;

pub struct Options {
    pub data_dir: PathBuf,
    pub store: Option<Store>,
    /// Fill an empty data directory from the store.
    pub restore: bool,
    /// The generation that a restore may take the store from although it is running.
    pub take_over: Option<u32>,
    /// The operator's keys for users' secrets. With none, the cluster makes its own.
    pub secrets_keys: Vec<users::SecretsKey>,
    pub local_cache: u64,
    pub min_free_disk: Option<u64>,
    pub durability: Durability,
    pub upload_interval: Duration,
    pub limits: Limits,
    pub exposure: users::Exposure,
    pub virtual_hosts: Vec<String>,
    pub cluster: Option<cluster::Options>,
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Queues and streams together.
    pub logs: u64,
    /// Tenants with messages, in one queue.
    pub tenants: u64,
    /// Messages in flight, in one queue.
    pub in_flight: u64,
    /// The files that logs keep open between uses.
    pub open_files: usize,
}

pub struct Broker {
    host: Arc<Host>,
    clock: Clock,
    limits: Limits,
    virtual_hosts: Vec<String>,
    network: Arc<Network>,
    catalogue: Catalogue,
    catalogue_log: Arc<Pool<CatalogueMachine>>,
    queues: Arc<Pool<queue::QueueMachine>>,
    streams: Arc<Pool<stream::StreamMachine>>,
    registry: registry::Registry,
    replica_manager: replicas::ReplicaManager,
    scrub: parking_lot::Mutex<Scrub>,
    transit: route::Transit,
    /// It reaches most of the catalogue's voters, and has caught up with them.
    is_in_majority: AtomicBool,
    /// A member cannot go on without its catalogue.
    catalogue_failed: CancellationToken,
    /// The other members use another object store.
    store_refused: CancellationToken,
    generation: u32,
    /// Differs after each start.
    process: u64,
    may_rebalance: Notify,
    receipts: queue::Receipts,
    gate: users::Gate,
    keyring: users::Keyring,
    fence: Arc<fence::Fence>,
    draining: CancellationToken,
    runtime: tokio::runtime::Handle,
    space: space::Space,
    data_dir: data_dir::DataDir,
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}
