//! Divides the limit on open files, so that no port's sockets can take the descriptors that logs
//! need.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const MAX_FILES: u64 = 1 << 30;
const ADMIN_CONNECTIONS: usize = 256;
const CLUSTER_CONNECTIONS: usize = 1024;
/// The node keeps a fifth of the limit from clients, and at least this many if that is no more than
/// half.
const MIN_NODE_DESCRIPTORS: usize = 1024;

/// The remainder is for the store's sockets, connections to other nodes, and short-lived files.
#[derive(Clone, Copy)]
pub(crate) struct Descriptors {
    pub clients: usize,
    pub admin: usize,
    pub cluster: usize,
    /// The files that logs keep open.
    pub logs: usize,
}

impl Descriptors {
    /// Raises the soft limit to the hard limit, and divides it.
    pub(crate) fn divide(max_connections: u32) -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(1 << 20)), maximum });
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(MAX_FILES) as usize;
        let own = (files / 5).max(MIN_NODE_DESCRIPTORS.min(files / 2));
        Self {
            clients: (files - own).min(max_connections as usize),
            admin: (own / 8).min(ADMIN_CONNECTIONS),
            cluster: (own / 8).min(CLUSTER_CONNECTIONS),
            logs: own / 4,
        }
    }
}
