//! Joins the catalogue's state to its log.

use bytes::Bytes;
use fairtail_log::{Damage, Millis, Payload, Record};
use fairtail_tier::{Members, Offsets};
use prost::Message;

use crate::state::State;
use crate::{Catalogue, Change, Changed, Command, LOG, Outcome};
use fairtail_raft::{Capture, EncodedState, Error, Leader, Machine, Pending, Reply};

pub struct CatalogueMachine {
    catalogue: Catalogue,
    /// A log that is opened again replays here, since the node must never see its catalogue go back.
    behind: Option<State>,
    pending: Pending<Reply<Outcome>>,
    /// The records before this index hold secrets in the clear, or under an old key.
    reencrypted_at: u64,
}

impl CatalogueMachine {
    pub(crate) fn new(catalogue: Catalogue) -> Self {
        Self { catalogue, behind: None, pending: Pending::default(), reencrypted_at: 0 }
    }
}

/// The catalogue's state, decoded from a snapshot.
pub struct Decoded(State);

impl Machine for CatalogueMachine {
    type Request = (Command, Reply<Outcome>);
    type State = Decoded;

    fn decode(bytes: Bytes) -> Result<Decoded, Damage> {
        State::restore(&bytes).map(Decoded)
    }

    fn restore(&mut self, Decoded(state): Decoded) -> Decoded {
        if state.changed_at < self.catalogue.last_change() {
            return Decoded(self.behind.replace(state).unwrap_or_default());
        }
        self.behind = None;
        let shared = &self.catalogue.0;
        let (index, mut logs) = (state.changed_at, vec![LOG]);
        logs.extend(state.listings.keys());
        let old = std::mem::replace(&mut *shared.state.write(), state);
        logs.extend(old.listings.keys());
        shared.publish_users();
        let mut changed = shared.changed.lock();
        changed.logs.extend(logs);
        changed.may_rebalance = true;
        shared.applied.send_replace(index);
        Decoded(old)
    }

    fn capture(&mut self) -> Capture {
        let bytes =
            self.behind.as_ref().map_or_else(|| self.catalogue.0.state.read().save(), State::save);
        // The snapshot is all there is to keep.
        Capture::new(|| EncodedState { bytes, needed: Some(Offsets::new()) })
    }

    fn apply(&mut self, record: &Record, _: Millis) -> Result<(), Damage> {
        let (shared, index) = (&self.catalogue.0, record.index);
        let Command { change, token } = Command::decode(&record.command[..])?;
        let change = change.ok_or(Damage::Invalid("a command is of an unknown kind"))?;
        if matches!(change, Change::Reencrypt(_)) {
            self.reencrypted_at = index;
        }
        if let Some(mut state) = self.behind.take() {
            state.changed_at = index;
            state.apply_once(change, token, &mut Changed::default());
            self.behind = (index < self.catalogue.last_change()).then_some(state);
            return Ok(());
        }
        let is_of_users = change.is_of_users();
        let (id, verdict) = {
            let mut state = shared.state.write();
            state.changed_at = index;
            state.apply_once(change, token, &mut shared.changed.lock())
        };
        if is_of_users {
            shared.publish_users();
        }
        shared.applied.send_replace(index);
        if let Some(reply) = self.pending.pop(index) {
            reply.send(Outcome { index, id, verdict: verdict.into() });
        }
        Ok(())
    }

    fn members_changed(&mut self, members: &Members) {
        self.catalogue.0.voters.lock().clone_from(&members.voters);
        self.catalogue.revisit(LOG);
    }

    fn step_down(&mut self, cause: &Error) {
        self.pending.take_all().for_each(|reply| reply.fail(cause.clone()));
    }

    fn request(&mut self, (command, reply): Self::Request, leader: &mut Leader<'_>) {
        if command.change.is_none() {
            return reply
                .send(Outcome { index: self.catalogue.last_change(), ..Outcome::default() });
        }
        self.pending.push(leader.propose(&command.encode_to_vec(), Payload::default()), reply);
    }

    fn refuse((_, reply): Self::Request, cause: Error) {
        reply.fail(cause);
    }

    fn is_read((command, _): &Self::Request) -> bool {
        command.change.is_none()
    }

    fn snapshot_needed_after(&self) -> u64 {
        self.reencrypted_at
    }
}

#[cfg(test)]
mod tests {
    use fairtail_log::Kind;

    use super::*;
    use crate::{Creation, Listing, LogKind, Verdict};

    fn create_queue(name: &str) -> Change {
        let listing = Listing::new(LogKind::Queue, name, 1, Bytes::new());
        Change::Create(Box::new(Creation { listing, limit: 9, live: vec![1], leader: 0 }))
    }

    #[test]
    fn a_repeated_command_gets_its_first_outcome_also_after_a_snapshot() {
        let create = create_queue("jobs");
        let (mut state, changed) = (State::first(Bytes::new()), &mut Changed::default());
        for (change, token) in
            [(&create, 7), (&Change::Delete(1), 8), (&create, 7), (&Change::Delete(1), 8)]
        {
            assert_eq!(state.apply_once(change.clone(), token, changed), (1, Verdict::Changed));
            state = State::restore(&state.save()).unwrap();
        }
        assert_eq!(state.apply_once(Change::Delete(1), 9, changed), (1, Verdict::Unchanged));
        assert!(state.names[0].is_empty());
    }

    #[test]
    fn a_catalogue_that_is_opened_again_never_goes_back() {
        let create = |index: u64| {
            let change = Some(create_queue(&index.to_string()));
            let (command, payload) =
                (Command { change, token: index }.encode_to_vec().into(), Payload::default());
            Record {
                index,
                term: 2,
                kind: Kind::Command,
                time: 0,
                first_offset: 0,
                payload,
                command,
            }
        };
        let (catalogue, mut snapshots) = (Catalogue::default(), Vec::new());
        for last in [4, 5] {
            let mut machine = catalogue.machine();
            machine.restore(Decoded(State::first(Bytes::new())));
            for index in 2..=last {
                let before = catalogue.listings().len();
                machine.apply(&create(index), 0).unwrap();
                assert_eq!(catalogue.listings().len(), before.max(index as usize - 1));
                assert!(last == 4 || before >= 3);
                snapshots.push(machine.capture().encode().bytes);
            }
        }
        assert_eq!(snapshots[..3], snapshots[3..6]);
    }
}
