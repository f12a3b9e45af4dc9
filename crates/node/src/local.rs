//! The replicas on this node: their drivers, their disk and their clock.

use std::sync::Arc;

use fairtail_clock::Clock;
use fairtail_log::LogId;
use fairtail_machine::{Failure, ReplicaError};
use fairtail_metadata::CatalogueMachine;
use fairtail_queue::machine::QueueMachine;
use fairtail_raft::Assignment;
use fairtail_replica::Host;
use fairtail_stream::StreamMachine;

use crate::pool::Pool;
use crate::pool::PoolKind;
use crate::registry::LogHandle;
use crate::space::Space;

pub(crate) struct LocalLogs {
    pub host: Arc<Host>,
    pub clock: Clock,
    pub catalogue: Arc<Pool<CatalogueMachine>>,
    pub queues: Arc<Pool<QueueMachine>>,
    pub streams: Arc<Pool<StreamMachine>>,
    pub space: Space,
}

impl LocalLogs {
    /// Checks that the disk has room for new messages. A follower whose disk is full leaves the
    /// answer to the leader.
    pub(crate) async fn admit_write(&self, log: &LogHandle, bytes: usize) -> Result<(), Failure> {
        self.space.admit(bytes, self.clock.now()).await.map_err(|full| {
            match log.known_leader().filter(|&leader| leader != self.host.node) {
                Some(leader) => ReplicaError::NotLeader { leader: Some(leader) }.into(),
                None => full.into(),
            }
        })
    }

    pub(crate) fn assign(&self, kind: PoolKind, log: LogId, assignment: Assignment) {
        match kind {
            PoolKind::Catalogue => self.catalogue.assign(log, assignment),
            PoolKind::Queue => self.queues.assign(log, assignment),
            PoolKind::Stream => self.streams.assign(log, assignment),
        }
    }
}
