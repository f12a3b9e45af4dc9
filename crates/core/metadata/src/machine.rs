//! The catalogue's state machine. It publishes each new state for the rest of its node to read.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use fairtail_log::{Damage, Millis, Payload, RaftConfig, Record};
use fairtail_machine::{
    Capture, Effects, EncodedState, Leader, Machine, NodeId, Offsets, Pending, ReplicaError,
    RequestId,
};
use prost::Message;

use crate::change::{Change, Command, Outcome};
use crate::state::{Changed, State};

/// What the machine tells its node.
pub enum Update {
    /// The committed state, and what has changed since the last one.
    State(Arc<State>, Changed),
    /// The voters of the catalogue's own Raft group.
    Voters(Vec<NodeId>),
}

#[derive(Default)]
pub struct CatalogueMachine {
    state: Arc<State>,
    effects: Effects<Outcome, Update>,
    /// Set if the state has changed since it was last published.
    unpublished: Option<Changed>,
    pending: Pending<RequestId>,
    /// The records before this index hold secrets in the clear, or under an old key.
    reencrypted_at: u64,
}

impl CatalogueMachine {
    pub fn state(&self) -> &Arc<State> {
        &self.state
    }
}

impl Machine for CatalogueMachine {
    type Request = Command;
    type Response = Outcome;
    type Task = Update;
    type Event = Infallible;
    type State = Arc<State>;

    fn decode(bytes: Bytes) -> Result<Arc<State>, Damage> {
        State::restore(&bytes).map(Arc::new)
    }

    fn restore(&mut self, state: Arc<State>) -> Arc<State> {
        let logs = [crate::LOG].into();
        self.unpublished = Some(Changed { logs, may_rebalance: true, is_restored: true });
        std::mem::replace(&mut self.state, state)
    }

    fn capture(&mut self) -> Capture {
        let state = self.state.clone();
        // The snapshot is all there is to keep.
        Capture::new(move || EncodedState { bytes: state.save(), needed: Some(Offsets::new()) })
    }

    fn apply(&mut self, record: &Record, _: Millis) -> Result<(), Damage> {
        let Command { change, token } = Command::decode(&record.command[..])?;
        let change = change.ok_or(Damage::Invalid("a command is of an unknown kind"))?;
        if matches!(change, Change::Reencrypt(_)) {
            self.reencrypted_at = record.index;
        }
        let state = Arc::make_mut(&mut self.state);
        state.changed_at = record.index;
        let (id, status) =
            state.apply_once(change, token, self.unpublished.get_or_insert_default());
        if let Some(request) = self.pending.pop(record.index) {
            self.effects.reply(request, Outcome { index: record.index, id, status: status.into() });
        }
        Ok(())
    }

    fn members_changed(&mut self, members: &RaftConfig) {
        self.effects.start(Update::Voters(members.voters.clone()));
    }

    fn effects(&mut self) -> &mut Effects<Outcome, Update> {
        if let Some(changed) = self.unpublished.take() {
            self.effects.start(Update::State(self.state.clone(), changed));
        }
        &mut self.effects
    }

    fn step_down(&mut self, cause: &ReplicaError) {
        self.pending.take_all().for_each(|request| self.effects.fail(request, cause.clone()));
    }

    /// A command with no change asks for the index of the last one.
    fn needs_read_index(command: &Command) -> bool {
        command.change.is_none()
    }

    fn request(&mut self, id: RequestId, command: Command, leader: &mut dyn Leader) {
        if command.change.is_none() {
            self.effects.reply(id, Outcome { index: self.state.changed_at, ..Outcome::default() });
        } else {
            self.pending.push(leader.propose(&command.encode_to_vec(), Payload::default()), id);
        }
    }

    fn handle(&mut self, event: Infallible, _: &mut dyn Leader) {
        match event {}
    }

    fn snapshot_needed_after(&self) -> u64 {
        self.reencrypted_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{CatalogueEntry, ChangeStatus, LogKind, NewLog};

    #[test]
    fn a_repeated_command_gets_its_first_outcome_also_after_a_snapshot() {
        let entry = CatalogueEntry::new(LogKind::Queue, "jobs", 1, Bytes::new());
        let create =
            Change::CreateLog(Box::new(NewLog { entry, limit: 9, live: vec![1], leader: 0 }));
        let mut state = State::restore(&State::first(Bytes::new())).unwrap();
        let changed = &mut Changed::default();
        for (change, token) in
            [(&create, 7), (&Change::DeleteLog(1), 8), (&create, 7), (&Change::DeleteLog(1), 8)]
        {
            assert_eq!(
                state.apply_once(change.clone(), token, changed),
                (1, ChangeStatus::Changed)
            );
            state = State::restore(&state.save()).unwrap();
        }
        assert_eq!(
            state.apply_once(Change::DeleteLog(1), 9, changed),
            (1, ChangeStatus::Unchanged)
        );
        assert_eq!(state.find(LogKind::Queue, "jobs"), None);
    }
}
