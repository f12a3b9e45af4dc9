//! A clean stop: the tail is uploaded, by whichever replica leads, and then synced here.
//!
//! Followers wait for that upload too. When nodes stop one by one, the last has no majority with
//! which to seal its tail.

use fairtail_log::Millis;

use super::Group;
use super::heartbeats::BEAT;
use crate::driver::Turn;
use crate::job::Work;
use crate::message::Body;
use crate::syncs::Owed;
use crate::{Error, Machine};

/// The leader goes on after that, so nothing is lost by leaving.
const FOLLOWER_PATIENCE: Millis = 5000;

pub(super) struct Stop {
    /// The last change that a client had made when the stop began, of those that are applied.
    index: u64,
    /// Where the log ended then.
    end: Option<u64>,
    give_up_at: Millis,
    ask_at: Millis,
    /// It takes no further part in the log.
    has_closed: bool,
}

impl Stop {
    pub(super) fn deadline(&self) -> Option<Millis> {
        (!self.has_closed).then_some(self.ask_at)
    }
}

impl<M: Machine> Group<M> {
    pub(crate) fn begin_stop(&mut self, now: Millis) {
        let (index, give_up_at) = (self.applied.upkeep.begin_stop(), now + FOLLOWER_PATIENCE);
        self.stop = Some(Stop { index, end: None, give_up_at, ask_at: now, has_closed: false });
    }

    pub(super) fn has_closed(&self) -> bool {
        self.stop.as_ref().is_some_and(|stop| stop.has_closed)
    }

    pub(super) fn advance_stop(&mut self, turn: &mut Turn) {
        let Some(mut stop) = self.stop.take_if(|stop| !stop.has_closed) else { return };
        self.as_leader(turn, M::flush);
        let end = *stop.end.get_or_insert(self.raft.raft.raft_log.last_index());
        if self.applied.upkeep.last_command() <= end {
            stop.index = self.applied.upkeep.last_command();
        }
        let is_stored = self.applied.upkeep.is_stored(stop.index);
        if !self.leads() && !self.is_alone() {
            let has_hope = self.reaches_majority(&self.members().voters, &turn.peers);
            stop.has_closed = is_stored || !has_hope || stop.give_up_at <= turn.now;
        }
        if stop.ask_at <= turn.now {
            stop.ask_at = turn.now + BEAT;
            if let Some(leader) = self.leader().filter(|_| !is_stored && !self.leads()) {
                self.tell(leader, Body::Upload { index: stop.index }, turn);
            }
        }
        self.stop = Some(stop);
    }

    /// The last work of a stop, once no job is running: sync the log and note where it ends.
    /// Returns false when there is nothing left to do.
    pub(crate) fn continue_stop(&mut self, turn: &mut Turn) -> bool {
        let Some(stop) = &self.stop else { return false };
        if !stop.has_closed {
            let upkeep = &self.applied.upkeep;
            let is_uploading = !upkeep.is_stored(stop.index) && !upkeep.has_failed();
            let has_role = self.leads() || self.is_alone();
            if !has_role || is_uploading || upkeep.is_archiving() || self.handover.is_under_way() {
                return true;
            }
            self.stop.as_mut().expect("it was just there").has_closed = true;
            self.close(&Error::Interrupted, turn);
        }
        let (applied, end) = (self.applied.end.index, self.log().end().index);
        if applied <= self.vote.durable.max(self.log().base().index) && end <= self.log().synced() {
            return false;
        }
        let (flush, vote) = (self.log().flush(end), Some(self.next_vote(end)));
        self.syncs.start(Owed::default(), turn.now);
        self.start(Work::Sync { flush, vote }, turn);
        true
    }
}
