//! One replica of one log: Raft, the segments and the machine, moved forward together.
//!
//! Raft is never ticked. Heartbeats and elections follow from what there is to do and from which
//! nodes are live, so an idle log has no timer, and elects no leader until it needs one.

mod election;
mod following;
mod handover;
mod heartbeats;
mod leader_state;
mod members;
mod messages;
mod ready;
mod requests;
mod stop;

use std::sync::Arc;

use fairtail_log::{Damage, Kind, LogId, Millis, Payload};
use fairtail_machine::Effect;
use fairtail_storage::{Error as LogError, Log};
use fairtail_tier::{LogView, Members};
use prost::Message as _;
use raft::{RawNode, StateRole};
use tokio::sync::watch;

pub use members::Intent;
pub(crate) use requests::Incoming;

use crate::driver::{Output, Turn};
use crate::job::{Finished, Work};
use crate::leader::LeaderState;
use crate::message::{Body, PeerMessage};
use crate::recovery::Applied;
use crate::storage::Storage;
use crate::syncs::Syncs;
use crate::vote::Vote;
use crate::{Error, Host, Job, LogStats, Machine, NodeId, Peers, ReplicaId, node_of, raft_logger};

pub struct Group<M: Machine> {
    host: Arc<Host>,
    raft: RawNode<Storage>,
    applied: Applied<M>,
    /// Set while this replica leads and has applied its term's first entry.
    leader_state: Option<LeaderState>,
    requests: requests::Waiting<requests::Incoming<M>>,
    heartbeats: heartbeats::Heartbeats,
    following: following::Following,
    election: election::Election,
    handover: handover::Handover,
    intent: Option<Intent>,
    stop: Option<stop::Stop>,
    /// A replica that the quorum needs is waiting to stop, so the log must stop growing.
    is_quorum_leaving: bool,
    /// The last term in which this replica served as the leader, since the node started.
    led_term: Option<u64>,
    known_leader: watch::Sender<Option<NodeId>>,
    syncs: Syncs,
    /// The last vote handed to the disk.
    vote: Vote,
    is_installing: bool,
    /// What a snapshot has replaced, to be dropped off the driver.
    replaced_state: Option<Box<dyn Send>>,
    rest_at: Option<Millis>,
}

impl<M: Machine> Group<M> {
    pub(crate) fn new(
        host: Arc<Host>,
        id: ReplicaId,
        storage: Storage,
        applied: Applied<M>,
        vote: Vote,
    ) -> Self {
        let config = raft::Config {
            id,
            applied: applied.end.index,
            pre_vote: true,
            check_quorum: true,
            max_size_per_msg: 256 * 1024,
            max_inflight_msgs: 128,
            ..raft::Config::default()
        };
        let raft = RawNode::new(&config, storage, &raft_logger::LOGGER);
        Self {
            following: following::Following::new(vote.power_cuts < host.power_cuts),
            host,
            raft: raft.expect("the configuration is valid"),
            applied,
            leader_state: None,
            requests: Default::default(),
            heartbeats: Default::default(),
            election: Default::default(),
            handover: Default::default(),
            intent: None,
            stop: None,
            is_quorum_leaving: false,
            led_term: None,
            known_leader: Default::default(),
            syncs: Syncs::default(),
            vote,
            is_installing: false,
            replaced_state: None,
            rest_at: None,
        }
    }

    pub fn id(&self) -> LogId {
        self.applied.view.id()
    }

    pub fn replica(&self) -> ReplicaId {
        self.raft.raft.id
    }

    pub fn view(&self) -> &Arc<LogView> {
        &self.applied.view
    }

    pub fn machine(&self) -> &M {
        &self.applied.machine
    }

    /// Takes what the machine has asked for since the last call.
    pub fn drain_effects(&mut self) -> impl Iterator<Item = Effect<M::Response, M::Task>> {
        self.applied.machine.effects().drain()
    }

    pub fn members(&self) -> &Members {
        &self.applied.members
    }

    pub fn is_serving(&self) -> bool {
        self.leader_state.is_some()
    }

    /// None if another node answers for the log.
    pub(crate) fn log_stats(&mut self, turn: &Turn) -> Option<LogStats<'_, M>> {
        // A leader that is cut off may have been replaced without knowing it.
        let is_leader = self.is_serving();
        let is_ours = (is_leader || self.would_stand_first(turn))
            && self.reaches_majority(&self.members().voters, &turn.peers);
        let behind = if is_leader { self.replicas_behind() } else { Vec::new() };
        let Applied { machine, view, .. } = &mut self.applied;
        is_ours.then_some(LogStats { machine, view, now: turn.now, is_leader, behind })
    }

    /// Follows which node this replica takes to lead.
    pub fn watch_leader(&self) -> watch::Receiver<Option<NodeId>> {
        self.known_leader.subscribe()
    }

    fn log(&self) -> &Log {
        &self.raft.store().log
    }

    fn is_alone(&self) -> bool {
        self.members().voters == [self.replica()]
    }

    fn leads(&self) -> bool {
        self.raft.raft.state == StateRole::Leader
    }

    fn leader(&self) -> Option<ReplicaId> {
        Some(self.raft.raft.leader_id).filter(|&id| id != raft::INVALID_ID)
    }

    fn is_reachable(&self, replica: ReplicaId, peers: &Peers) -> bool {
        replica == self.replica()
            || (peers.is_live(node_of(replica)) && !self.heartbeats.is_absent(replica))
    }

    fn reaches_majority(&self, voters: &[ReplicaId], peers: &Peers) -> bool {
        crate::is_majority(voters, |voter| self.is_reachable(voter, peers))
    }

    fn damaged(&self, damage: Damage) -> LogError {
        LogError::damaged(self.log().dir().path(), 0, damage)
    }

    fn tell(&self, to: ReplicaId, body: Body, turn: &mut Turn) {
        turn.outputs.push(Output::Send(self.id(), PeerMessage { from: self.replica(), to, body }));
    }

    fn start(&self, work: Work, turn: &mut Turn) {
        let job = Box::new(Job { dir: self.log().dir().clone(), work });
        turn.outputs.push(Output::Run(self.id(), job));
    }

    pub(crate) fn peers_changed(&mut self, before: &Peers, turn: &Turn) {
        self.is_quorum_leaving = self.is_quorum_leaving && self.loses_quorum_to_a_stop(&turn.peers);
        if self.leads() {
            self.greet_arrivals(before, turn);
        } else if let Some(leader) = self.leader().filter(|&id| !turn.peers.is_live(node_of(id))) {
            self.forget_leader(leader);
        }
    }

    /// The group is about to be dropped.
    pub(crate) fn close(&mut self, cause: &Error, turn: &mut Turn) {
        self.end_leading(cause);
        self.refuse_held(cause);
        if self.leads() {
            self.resign(turn);
        }
        self.known_leader.send_replace(None);
    }

    pub(crate) fn finish(&mut self, finished: Finished, turn: &mut Turn) -> Result<(), LogError> {
        match finished {
            Finished::Synced(flush) => {
                flush.inspect(|flush| self.raft.mut_store().log.flushed(flush));
                let pending = self.syncs.finish();
                self.persisted(pending, turn);
            }
            Finished::Saved { flush, saved } => {
                let log = &mut self.raft.mut_store().log;
                flush.inspect(|flush| log.flushed(flush));
                saved.as_ref().inspect(|(saved, _)| log.purge(saved.end));
                self.applied.maintenance.job_done(saved);
            }
            Finished::Installed { state, state_bytes, saved, members } => {
                self.installed(state, state_bytes, saved, members);
            }
            Finished::Discarded => {}
            Finished::Archived { term, outcome } => {
                let term = self
                    .leader_state
                    .as_ref()
                    .map(|leader_state| leader_state.term)
                    .filter(|&ours| ours == term);
                if let Some(edit) = self.applied.maintenance.round_done(outcome, term, turn.now) {
                    self.as_leader(turn, |_, leader| {
                        leader.append(Kind::Manifest, &edit.encode_to_vec(), Payload::default());
                    });
                }
            }
        }
        Ok(())
    }

    /// Does all that can be done now.
    pub(crate) fn advance(&mut self, turn: &mut Turn) -> Result<(), LogError> {
        loop {
            self.advance_stop(turn);
            self.follow(turn);
            self.seek_leader(turn);
            self.begin_leading(turn);
            self.release_requests(turn);
            self.as_leader(turn, |machine, leader| machine.poll(leader));
            if self.handover.is_under_way() {
                self.as_leader(turn, |machine, leader| machine.flush(leader));
            }
            if is_due(self.seal_at(), turn.now) {
                self.as_leader(turn, |_, leader| leader.seal());
            }
            self.steer(turn);
            self.hand_over(turn);
            self.beat(turn);
            if self.is_installing || self.install_snapshot(turn)? {
                return Ok(());
            }
            let had_ready = self.raft.has_ready();
            if had_ready {
                self.handle_ready(turn)?;
            }
            if !self.sync(turn) && !had_ready {
                break;
            }
        }
        self.start_maintenance(turn);
        if self.rest_at.take_if(|at| *at <= turn.now).is_some() {
            self.rest();
        }
        let leader = self.leader().map(node_of);
        if *self.known_leader.borrow() != leader {
            self.known_leader.send_replace(leader);
        }
        self.raft.store().fault.take().map_or(Ok(()), Err)
    }

    fn start_maintenance(&mut self, turn: &mut Turn) {
        let Applied { maintenance, end, members, .. } = &mut self.applied;
        let storage = self.raft.mut_store();
        if let Some(leader_state) = &self.leader_state
            && is_due(maintenance.archive_at(), turn.now)
            && let Some(round) =
                maintenance.start_round(leader_state.term, storage.log.synced(), turn.now)
        {
            turn.outputs.push(Output::Archive(Box::new(round)));
        }
        storage.is_snapshot_whole = maintenance.is_snapshot_whole();
        if let Some(work) = maintenance.start_job(members, || storage.log.flush(end.index)) {
            self.start(work, turn);
        }
        let garbage = [self.applied.maintenance.take_superseded(), self.replaced_state.take()];
        for value in garbage.into_iter().flatten() {
            self.start(Work::Discard(value), turn);
        }
    }

    fn rest(&mut self) {
        self.raft.raft.maybe_free_inflight_buffers();
        let storage = self.raft.mut_store();
        storage.log.rest();
        storage.unapplied.shrink_to_fit();
        self.applied.view.rest();
        self.applied.machine.release_buffers();
    }

    fn seal_at(&self) -> Option<Millis> {
        if self
            .leader_state
            .as_ref()
            .is_some_and(|leader_state| leader_state.last_seal > self.applied.end.index)
        {
            return None;
        }
        self.applied.maintenance.seal_at(&self.applied.machine)
    }

    /// When a leader has work that no request brings.
    fn leader_deadline(&self) -> Option<Millis> {
        let Applied { machine, maintenance, .. } = &self.applied;
        earliest([machine.deadline(), self.seal_at(), maintenance.archive_at()])
    }

    /// When [`Self::advance`] is next needed, if no input comes first.
    pub(crate) fn deadline(&self) -> Option<Millis> {
        earliest([
            self.is_serving().then(|| self.leader_deadline()).flatten(),
            self.requests.deadline(),
            self.heartbeats.deadline(),
            self.following.deadline(),
            self.election.deadline(),
            self.handover.deadline(),
            self.stop.as_ref().and_then(stop::Stop::deadline),
            self.rest_at.filter(|_| self.raft.snap().is_none()),
        ])
    }
}

fn earliest(deadlines: impl IntoIterator<Item = Option<Millis>>) -> Option<Millis> {
    deadlines.into_iter().flatten().min()
}

fn is_due(deadline: Option<Millis>, now: Millis) -> bool {
    deadline.is_some_and(|at| at <= now)
}
