//! One replica of one log: Raft, the segments and the machine, moved forward together.
//!
//! A group of one stays asleep, with no timer and nothing written, until there is work for a
//! leader. Then it elects itself like any other.

use std::sync::Arc;

use fairtail_log::{Damage, Error as LogError, Kind, Log, LogId, Millis, Payload, envelope};
use fairtail_tier::{LogView, Snapshot};
use prost::Message as _;
use raft::eraftpb::{Message, MessageType};
use raft::{RawNode, SnapshotStatus, StateRole};

use crate::driver::{Output, PeerMessage, Turn};
use crate::job::{Finished, Work};
use crate::machine::Tenure;
use crate::recovery::Applied;
use crate::storage::Storage;
use crate::syncs::{Owed, Syncs};
use crate::vote::Vote;
use crate::{Durability, Error, Host, Job, Leader, Machine, raft_logger};

const TICK: Millis = 100;
const ELECTION_TICKS: usize = 10;
/// After this long without a write, a log gives up its file descriptor and buffers.
const IDLE_AFTER: Millis = 2000;

pub struct Group<M: Machine> {
    host: Arc<Host>,
    raft: RawNode<Storage>,
    applied: Applied<M>,
    /// Set while this replica leads and has applied its term's first entry.
    tenure: Option<Tenure>,
    /// Requests that came during this replica's election.
    early: Vec<M::Request>,
    syncs: Syncs,
    /// The last vote handed to the disk.
    vote: Vote,
    is_installing: bool,
    next_tick: Millis,
    rest_at: Option<Millis>,
}

impl<M: Machine> Group<M> {
    pub(crate) fn new(host: Arc<Host>, storage: Storage, applied: Applied<M>, vote: Vote) -> Self {
        let config = raft::Config {
            id: host.node,
            applied: applied.end.index,
            election_tick: ELECTION_TICKS,
            heartbeat_tick: 2,
            pre_vote: true,
            check_quorum: true,
            max_size_per_msg: 1 << 20,
            max_inflight_msgs: 64,
            ..raft::Config::default()
        };
        let raft = RawNode::new(&config, storage, &raft_logger::LOGGER);
        Self {
            host,
            raft: raft.expect("the configuration is valid"),
            applied,
            tenure: None,
            early: Vec::new(),
            syncs: Syncs::default(),
            vote,
            is_installing: false,
            next_tick: 0,
            rest_at: None,
        }
    }

    pub fn id(&self) -> LogId {
        self.applied.view.id()
    }

    pub fn view(&self) -> &Arc<LogView> {
        &self.applied.view
    }

    pub fn machine(&self) -> &M {
        &self.applied.machine
    }

    pub fn is_serving(&self) -> bool {
        self.tenure.is_some()
    }

    fn log(&self) -> &Log {
        &self.raft.store().log
    }

    fn is_alone(&self) -> bool {
        self.raft.store().voters == [self.host.node]
    }

    fn is_asleep(&self) -> bool {
        self.is_alone() && self.raft.raft.state == StateRole::Follower
    }

    fn damaged(&self, damage: Damage) -> LogError {
        LogError::damaged(self.log().dir().path(), 0, damage)
    }

    /// Runs `action` if this replica is serving as the leader.
    fn as_leader(&mut self, now: Millis, action: impl FnOnce(&mut M, &mut Leader<'_>)) {
        let Some(tenure) = &mut self.tenure else { return };
        let Applied { machine, view, .. } = &mut self.applied;
        let (is_syncing, segment_bytes) = (self.syncs.is_running(), machine.segment_bytes());
        action(
            machine,
            &mut Leader { raft: &mut self.raft, tenure, view, now, is_syncing, segment_bytes },
        );
        self.check_tenure();
    }

    pub(crate) fn request(&mut self, request: M::Request, now: Millis) {
        if self.is_serving() {
            self.as_leader(now, |machine, leader| machine.request(request, leader));
        } else if self.is_alone() {
            self.early.push(request);
        } else {
            let leader = Some(self.raft.raft.leader_id).filter(|&id| id != raft::INVALID_ID);
            M::refuse(request, Error::NotLeader { leader });
        }
    }

    pub(crate) fn step(&mut self, message: Message) -> Result<(), LogError> {
        // Raft would panic on this.
        if message.msg_type == MessageType::MsgHeartbeat
            && message.commit > self.raft.raft.raft_log.last_index()
        {
            return Err(self.damaged(Damage::Invalid("records that it acknowledged are missing")));
        }
        if let Err(error) = self.raft.step(message) {
            tracing::debug!(log = %self.id(), %error, "ignoring a peer's message");
        }
        self.check_tenure();
        Ok(())
    }

    /// Ends the tenure as soon as Raft has, so that an index is never matched across terms.
    fn check_tenure(&mut self) {
        let raft = &self.raft.raft;
        let has_ended = |tenure: &Tenure| {
            tenure.is_broken || tenure.term != raft.term || raft.state != StateRole::Leader
        };
        if self.tenure.as_ref().is_some_and(has_ended) {
            self.step_down(&Error::Interrupted);
        }
    }

    pub(crate) fn step_down(&mut self, cause: &Error) {
        self.tenure = None;
        self.applied.machine.step_down(cause);
        self.applied.upkeep.step_down();
        for request in self.early.drain(..) {
            M::refuse(request, cause.clone());
        }
    }

    fn begin_tenure(&mut self, now: Millis) {
        let raft = &self.raft.raft;
        let has_applied_all = self.applied.end.index == raft.raft_log.last_index();
        if self.is_serving() || raft.state != StateRole::Leader || !has_applied_all {
            return;
        }
        let segment_fill = self.log().open_segment_bytes();
        self.tenure =
            Some(Tenure { term: raft.term, segment_fill, last_seal: 0, is_broken: false });
        self.applied.machine.lead(now);
        for request in std::mem::take(&mut self.early) {
            self.request(request, now);
        }
    }

    pub(crate) fn finish(&mut self, finished: Finished, turn: &mut Turn) -> Result<(), LogError> {
        match finished {
            Finished::Synced(flush) => {
                flush.inspect(|flush| self.raft.mut_store().log.flushed(flush));
                let owed = self.syncs.finish();
                self.persisted(owed, turn);
            }
            Finished::Saved { flush, saved } => {
                let log = &mut self.raft.mut_store().log;
                flush.inspect(|flush| log.flushed(flush));
                log.purge(saved.end);
                self.applied.upkeep.chore_done(Some(saved));
            }
            Finished::Tidied => self.applied.upkeep.chore_done(None),
            Finished::Installed(snapshot) => self.installed(snapshot)?,
            Finished::Archived { term, outcome } => {
                let term =
                    self.tenure.as_ref().map(|tenure| tenure.term).filter(|&ours| ours == term);
                if let Some(edit) = self.applied.upkeep.round_done(outcome, term, turn.now) {
                    self.as_leader(turn.now, |_, leader| {
                        leader.append(Kind::Manifest, &edit.encode_to_vec(), Payload::default());
                    });
                }
            }
        }
        Ok(())
    }

    /// Does all that can be done now.
    pub(crate) fn advance(&mut self, turn: &mut Turn) -> Result<(), LogError> {
        let now = turn.now;
        if !self.is_alone() && self.next_tick <= now {
            self.next_tick = now + TICK;
            // Raft draws a time-out from its own source whenever it starts this count again.
            if self.raft.raft.election_elapsed == 0 {
                let ticks = turn.rng.usize(ELECTION_TICKS..2 * ELECTION_TICKS);
                self.raft.raft.set_randomized_election_timeout(ticks);
            }
            self.raft.tick();
            self.check_tenure();
        }
        if self.is_asleep() && (!self.early.is_empty() || is_due(self.leader_deadline(), now)) {
            self.raft.campaign().expect("a voter may campaign");
        }
        loop {
            self.begin_tenure(now);
            self.as_leader(now, M::poll);
            if is_due(self.seal_at(), now) {
                self.as_leader(now, |_, leader| leader.seal());
            }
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
        self.start_upkeep(turn);
        if self.rest_at.take_if(|at| *at <= now).is_some() {
            self.rest();
        }
        self.raft.store().fault.take().map_or(Ok(()), Err)
    }

    fn handle_ready(&mut self, turn: &mut Turn) -> Result<(), LogError> {
        let mut ready = self.raft.ready();
        let messages = ready.take_messages();
        let committed = self.raft.raft.raft_log.committed;
        self.raft.mut_store().append(ready.entries(), committed)?;
        if !ready.entries().is_empty() {
            self.rest_at = Some(turn.now + IDLE_AFTER);
        }
        let apply_through = ready.committed_entries().last().map(|entry| entry.index);
        let vote = (self.raft.raft.term, self.raft.raft.vote);
        self.syncs.owe(Owed {
            ready_number: ready.number(),
            entries: !ready.entries().is_empty() && self.host.durability == Durability::Fsync,
            vote: vote != (self.vote.term, self.vote.voted_for),
            messages: ready.take_persisted_messages(),
        });
        self.raft.advance_append_async(ready);
        self.send(messages, turn);

        let Some(index) = apply_through else { return Ok(()) };
        while let Some(record) = self.raft.mut_store().unapplied.pop_front_if(|r| r.index <= index)
        {
            self.applied.apply(&record, turn.now).map_err(|damage| self.damaged(damage))?;
        }
        self.raft.advance_apply_to(index);
        self.applied.view.wake_readers();
        Ok(())
    }

    /// Starts the sync that is owed. Returns true if none was needed, so Raft has moved on.
    fn sync(&mut self, turn: &mut Turn) -> bool {
        let Some(owed) = self.syncs.take_next() else { return false };
        if !owed.needs_disk() {
            self.persisted(owed, turn);
            return true;
        }
        let flush = owed.entries.then(|| self.log().flush(self.log().end().index)).flatten();
        let vote = owed.vote.then(|| self.next_vote(self.log().synced()));
        self.syncs.start(owed);
        self.start(Work::Sync { flush, vote }, turn);
        false
    }

    fn next_vote(&mut self, synced: u64) -> Vote {
        let raft = &self.raft.raft;
        let durable = synced.min(self.applied.end.index);
        self.vote = Vote { term: raft.term, voted_for: raft.vote, durable };
        self.vote
    }

    fn persisted(&mut self, owed: Owed, turn: &mut Turn) {
        self.raft.on_persist_ready(owed.ready_number);
        self.send(owed.messages, turn);
    }

    fn send(&mut self, messages: Vec<Message>, turn: &mut Turn) {
        for message in messages {
            // If it is lost, the follower's next rejection asks for another.
            if message.msg_type == MessageType::MsgSnapshot {
                self.raft.report_snapshot(message.to, SnapshotStatus::Finish);
            }
            turn.outputs.push(Output::Send(self.id(), PeerMessage(Box::new(message))));
        }
    }

    fn start(&self, work: Work, turn: &mut Turn) {
        let job = Box::new(Job { dir: self.log().dir().clone(), work });
        turn.outputs.push(Output::Run(self.id(), job));
    }

    /// Returns true while a snapshot from the leader is not yet on disk. Nothing else moves then.
    fn install_snapshot(&mut self, turn: &mut Turn) -> Result<bool, LogError> {
        let Some(sent) = self.raft.snap() else { return Ok(false) };
        let index = sent.get_metadata().index;
        if index == self.log().base().index {
            return Ok(false);
        }
        if self.syncs.is_running() || self.applied.upkeep.is_chore_running() {
            return Ok(true);
        }
        let snapshot = envelope::open(sent.data.clone()).map_err(|damage| self.damaged(damage))?;
        // What follows the snapshot here conflicts with it, and must not outlive it.
        self.raft.mut_store().truncate(index)?;
        let work = Work::Install {
            vote: self.next_vote(0),
            snapshot: Snapshot { stale_through: index, ..snapshot },
            tier: self.host.tier.clone(),
            view: self.applied.view.clone(),
        };
        self.is_installing = true;
        self.start(work, turn);
        Ok(true)
    }

    fn installed(&mut self, snapshot: Snapshot) -> Result<(), LogError> {
        let restored = self.applied.machine.restore(snapshot.capture.state.clone());
        restored.map_err(|damage| self.damaged(damage))?;
        self.applied.end = snapshot.capture.end;
        let (saved, state_bytes) =
            (snapshot.summary(self.log().dir())?, snapshot.capture.state.len());
        self.applied.upkeep.installed(saved, state_bytes as u64, &self.applied.machine);
        let storage = self.raft.mut_store();
        storage.log = Log::empty(storage.log.dir().clone(), snapshot.capture.end);
        storage.unapplied.clear();
        storage.voters = snapshot.voters;
        // Raft looks for unapplied entries from here, and those before the snapshot are gone.
        self.raft.raft.raft_log.applied = snapshot.capture.end.index;
        self.is_installing = false;
        Ok(())
    }

    fn start_upkeep(&mut self, turn: &mut Turn) {
        let Applied { upkeep, end, .. } = &mut self.applied;
        if let Some(tenure) = &self.tenure
            && is_due(upkeep.archive_at(), turn.now)
        {
            turn.outputs.push(Output::Archive(Box::new(upkeep.start_round(tenure.term, turn.now))));
        }
        if let Some(work) = upkeep.start_chore(|| self.raft.store().log.flush(end.index)) {
            self.start(work, turn);
        }
    }

    fn rest(&mut self) {
        let storage = self.raft.mut_store();
        storage.log.rest();
        storage.unapplied.shrink_to_fit();
        self.applied.view.rest();
        self.applied.machine.rest();
    }

    fn seal_at(&self) -> Option<Millis> {
        if self.tenure.as_ref().is_some_and(|tenure| tenure.last_seal > self.applied.end.index) {
            return None;
        }
        self.applied.upkeep.seal_at(&self.applied.machine)
    }

    fn leader_deadline(&self) -> Option<Millis> {
        let Applied { machine, upkeep, .. } = &self.applied;
        [machine.deadline(), self.seal_at(), upkeep.archive_at()].into_iter().flatten().min()
    }

    /// When [`Self::advance`] is next needed, if no input comes first.
    pub(crate) fn deadline(&self) -> Option<Millis> {
        let leader = (self.is_serving() || self.is_asleep()).then(|| self.leader_deadline());
        let tick = (!self.is_alone()).then_some(self.next_tick);
        let rest = self.rest_at.filter(|_| self.raft.snap().is_none());
        [leader.flatten(), tick, rest].into_iter().flatten().min()
    }

    /// Starts a clean stop: the tail is sealed and uploaded.
    pub(crate) fn begin_stop(&mut self) {
        self.applied.upkeep.begin_stop();
    }

    /// The last work of a clean stop, once no job is running: sync the log and note where it
    /// ends. Returns false when there is nothing left to do.
    pub(crate) fn continue_stop(&mut self, turn: &mut Turn) -> bool {
        let end = self.applied.end.index;
        if self.is_serving() && self.applied.upkeep.is_archiving() {
            return true;
        }
        if end <= self.vote.durable.max(self.log().base().index) {
            return false;
        }
        let (flush, vote) = (self.log().flush(end), Some(self.next_vote(end)));
        self.syncs.start(Owed::default());
        self.start(Work::Sync { flush, vote }, turn);
        true
    }
}

fn is_due(deadline: Option<Millis>, now: Millis) -> bool {
    deadline.is_some_and(|at| at <= now)
}
