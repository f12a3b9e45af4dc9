//! Joins the catalogue's state to its log.

use bytes::Bytes;
use fairtail_log::{Damage, Millis, Payload, Record};
use fairtail_tier::Offsets;
use prost::Message;

use super::state::State;
use super::{Catalogue, Command, LOG, Outcome};
use crate::{Error, Leader, Machine, Pending, Reply};

pub struct CatalogueMachine {
    catalogue: Catalogue,
    pending: Pending<Reply<Outcome>>,
}

impl CatalogueMachine {
    pub(super) fn new(catalogue: Catalogue) -> Self {
        Self { catalogue, pending: Pending::default() }
    }
}

impl Machine for CatalogueMachine {
    type Request = (Command, Reply<Outcome>);

    fn restore(&mut self, state: Bytes) -> Result<(), Damage> {
        let (shared, state) = (&self.catalogue.0, State::restore(&state)?);
        let (index, mut logs) = (state.changed_at, vec![LOG]);
        logs.extend(state.listings.keys());
        logs.extend(std::mem::replace(&mut *shared.state.write(), state).listings.keys());
        let mut changed = shared.changed.lock();
        changed.logs.extend(logs);
        changed.may_rebalance = true;
        shared.applied.send_replace(index);
        Ok(())
    }

    fn snapshot(&self) -> Bytes {
        self.catalogue.0.state.read().save()
    }

    fn apply(&mut self, record: &Record, _: Millis) -> Result<(), Damage> {
        let (shared, index) = (&self.catalogue.0, record.index);
        let change = Command::decode(&record.command[..])?.change;
        let change = change.ok_or(Damage::Invalid("a command is of an unknown kind"))?;
        let (id, verdict) = {
            let mut state = shared.state.write();
            state.changed_at = index;
            state.apply(change, &mut shared.changed.lock())
        };
        shared.applied.send_replace(index);
        if let Some(reply) = self.pending.pop(index) {
            reply.send(Outcome { index, id, verdict: verdict.into() });
        }
        Ok(())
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

    /// The snapshot is all there is to keep.
    fn needed(&self) -> Option<Offsets> {
        Some(Offsets::new())
    }
}
