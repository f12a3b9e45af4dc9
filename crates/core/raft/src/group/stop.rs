//! One replica's part in a clean stop: its tail is uploaded, by whichever replica leads, and then
//! synced here.
//!
//! Sealing and uploading a tail takes a quorum. So a replica may leave a tail behind only if a
//! quorum goes on serving without it. Otherwise it stays until the store has every change in its
//! log, and the leader takes no new ones.

use fairtail_log::{Kind, Millis, Record};

use super::Group;
use super::heartbeats::BEAT;
use crate::driver::Turn;
use crate::job::Work;
use crate::message::Body;
use crate::syncs::PendingSync;
use crate::{Error, Machine, Peers, Presence, is_majority, node_of};

/// How long a replica waits for an upload that the others can finish without it.
const OPTIONAL_UPLOAD_TIMEOUT: Millis = 5000;

pub(super) struct Stop {
    /// The last change that a client had made when the stop began, of those that are applied.
    index: u64,
    /// Where the log ended then.
    end: Option<u64>,
    optional_until: Millis,
    /// When to ask the leader for the upload again. None until this log's turn has come.
    ask_at: Option<Millis>,
    /// It has had nothing left to wait for. Only a new change makes it wait again.
    is_ready: bool,
    /// It takes no further part in the log.
    has_closed: bool,
}

impl Stop {
    pub(super) fn deadline(&self) -> Option<Millis> {
        self.ask_at.filter(|_| !self.is_ready && !self.has_closed)
    }
}

impl<M: Machine> Group<M> {
    /// Takes no more requests.
    pub(crate) fn begin_stop(&mut self, now: Millis) {
        self.stop = Some(Stop {
            index: self.applied.maintenance.last_command(),
            end: None,
            optional_until: now + OPTIONAL_UPLOAD_TIMEOUT,
            ask_at: None,
            is_ready: false,
            has_closed: false,
        });
    }

    pub(crate) fn begin_last_upload(&mut self, now: Millis) {
        if self.stop.is_none() {
            self.begin_stop(now);
        }
        self.stop.as_mut().expect("it has begun").ask_at = Some(now);
        self.applied.maintenance.begin_stop();
    }

    /// Such a replica votes, but does not stand. With elections for every log at once, the syncs of
    /// the votes would queue for longer than a candidate waits, and no election would end.
    pub(super) fn is_queued_for_upload(&self) -> bool {
        self.stop.as_ref().is_some_and(|stop| stop.ask_at.is_none())
    }

    pub(super) fn has_closed(&self) -> bool {
        self.stop.as_ref().is_some_and(|stop| stop.has_closed)
    }

    /// Whether the voters on nodes that are not stopping make a quorum.
    fn has_staying_quorum(&self, peers: &Peers) -> bool {
        let is_leaving = |id| id == self.replica() && self.stop.is_some();
        let stays = |id| peers.is(node_of(id), Presence::Serving) && !is_leaving(id);
        is_majority(&self.members().voters, stays)
    }

    /// Whether a voter is stopping that the quorum cannot do without. One that has stopped, or is
    /// starting again, does not count: it needs this log's leader to come back.
    pub(super) fn loses_quorum_to_a_stop(&self, peers: &Peers) -> bool {
        let is_stopping = |&id: &u64| peers.is(node_of(id), Presence::Stopping);
        self.members().voters.iter().any(is_stopping) && !self.has_staying_quorum(peers)
    }

    /// Whether the store lacks a change that is in this replica's log, and so may be committed.
    fn has_unstored_change(&self) -> bool {
        self.has_unstored(|_| true)
    }

    /// Only its proposer acknowledges a change, so one that this replica proposed and has not seen
    /// committed was promised to no one. A leader takes such changes until it sees its quorum go.
    fn may_be_acknowledged(&self, record: &Record) -> bool {
        Some(record.term) != self.led_term || record.index <= self.raft.raft.raft_log.committed
    }

    fn has_unstored(&self, counts: impl Fn(&Record) -> bool) -> bool {
        let mut unapplied = self.raft.store().unapplied.iter();
        // A lone node may have been given its store late. Its fragments then need the snapshot.
        let lacks_snapshot = self.is_alone() && !self.view().manifest().is_stored();
        self.host.tier.store().is_some()
            && (self.applied.maintenance.has_tail_to_upload()
                || lacks_snapshot
                || unapplied.any(|record| record.kind == Kind::Command && counts(record)))
    }

    pub(super) fn advance_stop(&mut self, turn: &mut Turn) {
        if self.stop.is_none() || self.has_closed() {
            return;
        }
        self.as_leader(turn, |machine, leader| machine.flush(leader));
        let is_needed = !self.has_staying_quorum(&turn.peers);
        let leader = self.leader().filter(|_| !self.leads());
        let (stop, maintenance) =
            (self.stop.as_mut().expect("it has begun"), &self.applied.maintenance);
        let end = *stop.end.get_or_insert(self.raft.raft.raft_log.last_index());
        if is_needed || maintenance.last_command() <= end {
            stop.index = maintenance.last_command();
        }
        if stop.ask_at.is_some_and(|at| at <= turn.now) {
            stop.ask_at = Some(turn.now + BEAT);
            let index = stop.index;
            if let Some(leader) = leader.filter(|_| !maintenance.is_stored(index)) {
                self.tell(leader, Body::Upload { index }, turn);
            }
        }
    }

    /// Whether it could close now. `has_jobs` says that its disk work or archiving is under way.
    pub(crate) fn is_ready_to_close(&mut self, has_jobs: bool, turn: &Turn) -> bool {
        let Some(stop) = &self.stop else { return true };
        let is_ready = if self.has_staying_quorum(&turn.peers) {
            let is_done =
                self.applied.maintenance.is_stored(stop.index) && !self.has_leader_work(turn);
            stop.is_ready || is_done || stop.optional_until <= turn.now
        } else if self.has_unstored_change() {
            !self.reaches_majority(&self.members().voters, &turn.peers)
        } else {
            stop.is_ready || !(has_jobs || self.has_leader_work(turn))
        };
        self.stop.as_mut().expect("it has begun").is_ready = is_ready;
        is_ready
    }

    /// Its followers must learn what has been uploaded, or they would report it as missing.
    fn has_leader_work(&self, turn: &Turn) -> bool {
        self.leads() && (self.applied.maintenance.is_archiving() || !self.is_quiet(turn))
    }

    /// It grows with each step towards a stored tail.
    pub(crate) fn upload_progress(&self) -> u64 {
        self.applied.maintenance.last_seal() + self.view().manifest().end_index()
    }

    /// Leaves the log. Returns whether it leaves a change that no quorum stays to upload.
    pub(crate) fn close_for_stop(&mut self, turn: &mut Turn) -> bool {
        if self.stop.is_none() {
            self.begin_stop(turn.now);
        }
        self.stop.as_mut().expect("it has begun").has_closed = true;
        self.close(&Error::Interrupted, turn);
        self.has_unstored(|record| self.may_be_acknowledged(record))
            && !self.has_staying_quorum(&turn.peers)
    }

    /// The last work of a stop: syncs the log and notes where it ends. Returns true when done.
    pub(crate) fn sync_for_stop(&mut self, turn: &mut Turn) -> bool {
        if self.syncs.is_running() || self.is_installing {
            return false;
        }
        let (applied, end) = (self.applied.end.index, self.log().end().index);
        if applied <= self.vote.durable.max(self.log().base().index) && end <= self.log().synced() {
            return true;
        }
        let (flush, vote) = (self.log().flush(end), Some(self.next_vote(end)));
        self.syncs.start(PendingSync::default(), turn.now);
        self.start(Work::Sync { flush, vote }, turn);
        false
    }
}
