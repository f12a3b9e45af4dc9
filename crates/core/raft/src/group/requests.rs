//! Decides whether a request goes to the machine, waits, or is refused.

use fairtail_log::Millis;
use fairtail_machine::{Machine, ReplicaError, RequestId};

use super::Group;
use crate::context::Context;
use crate::peers::node_of;
use crate::state::requests::LeaderInput;

impl<M: Machine> Group<M> {
    fn is_stopping(&self) -> bool {
        self.stop.is_some() || self.is_quorum_leaving
    }

    fn takes_requests(&self, context: &Context) -> bool {
        self.is_ready_leader()
            && !self.transfer.is_under_way()
            && !self.is_stopping()
            && !self.is_write_backlog_full(context)
    }

    pub(crate) fn request(&mut self, request: LeaderInput<M>, context: &Context) {
        if !self.takes_requests(context) || !self.held.is_empty() {
            self.held.push(request);
        } else if request.needs_read_index() && !self.is_sole_voter() {
            self.reads.push(request);
        } else {
            self.deliver(request, context);
        }
    }

    pub(super) fn deliver(&mut self, input: LeaderInput<M>, context: &Context) {
        if !self.is_ready_leader() {
            return self.held.push(input);
        }
        if let Some(id) = input.id().filter(|id| self.cancelled.remove(id)) {
            return self.applied.machine.effects().fail(id, ReplicaError::Interrupted);
        }
        self.as_leader(context, |machine, leader| match input {
            LeaderInput::Request(id, request) => machine.request(id, request, leader),
            LeaderInput::Event(event) => machine.handle(event, leader),
        });
    }

    /// The caller of a request has gone.
    pub(crate) fn cancel(&mut self, id: RequestId, now: Millis) {
        // A long poll that is still waiting here would go on to wait in the machine.
        if self.held.iter().chain(self.reads.iter()).any(|waiting| waiting.id() == Some(id)) {
            self.cancelled.insert(id);
        } else {
            self.applied.machine.cancel(id, now);
        }
    }

    pub(super) fn drain_waiting_requests(&mut self, context: &Context) {
        if !self.held.is_empty() {
            self.drain_held(context);
        }
        if let Some(round) = self.reads.begin_round() {
            self.raft.read_index(round);
        }
    }

    fn drain_held(&mut self, context: &Context) {
        if self.takes_requests(context) {
            for request in self.held.take_all() {
                self.request(request, context);
            }
        } else if let Some(leader) = self.raft.leader().filter(|_| !self.raft.is_leader()) {
            // The caller may have come here because the leader failed it.
            self.follower.unquiesce(context.now);
            self.refuse_held(&ReplicaError::NotLeader { leader: Some(node_of(leader)) });
        } else if self.is_stopping() {
            self.refuse_held(&ReplicaError::NotLeader { leader: None });
        } else if self.is_sole_voter() || self.is_ready_leader() {
            self.held.cancel_timeout();
        } else {
            let may_soon_serve = self.reaches_quorum(&context.peers)
                && (self.raft.is_leader() || self.is_fit_to_lead(context));
            if !may_soon_serve || self.held.has_timed_out(context.now) {
                self.refuse_held(&ReplicaError::NotLeader { leader: None });
            }
        }
    }

    pub(super) fn refuse_held(&mut self, cause: &ReplicaError) {
        for input in self.held.take_all() {
            match input.id() {
                Some(id) => {
                    self.cancelled.remove(&id);
                    self.applied.machine.effects().fail(id, cause.clone());
                }
                // A machine that goes on leading would wait for its task's outcome for ever.
                None if self.is_ready_leader() => self.held.push(input),
                None => {}
            }
        }
    }
}
