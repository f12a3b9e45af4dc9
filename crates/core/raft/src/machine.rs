//! What a queue, a stream or the catalogue gives its Raft group, and what it gets in return.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use fairtail_log::{Damage, Kind, Millis, Payload, Record};
use fairtail_tier::{LogView, Members, Offsets, Retention};
use raft::RawNode;
use raft::eraftpb::{Message, MessageType};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::storage::Storage;
use crate::{Error, NodeId, entry, node_of};

/// A segment is sealed when it reaches this size, unless its machine wants a smaller one.
pub const SEGMENT_BYTES: u64 = 16_000_000;
/// An open segment may always hold this much besides messages.
const MIN_SEALED_OVERHEAD: u64 = 32 * 1024;

/// A log's state, and its leader's handling of requests.
///
/// What [`Self::capture`] returns must follow from the applied records alone: no clock, no
/// hash map's order, and nothing that a leader has only proposed.
pub trait Machine: Send + 'static {
    type Request: Send + 'static;
    /// The replicated state, as [`Self::decode`] builds it from a snapshot.
    type State: Send + 'static;

    /// Runs off the driver, so it may take time in proportion to the state.
    fn decode(bytes: Bytes) -> Result<Self::State, Damage>;
    /// Swaps a state in, and returns the old one to be dropped off the driver.
    fn restore(&mut self, state: Self::State) -> Self::State;
    /// Decodes and restores in one step, for a machine that is not on a driver.
    fn load(&mut self, bytes: Bytes) -> Result<(), Damage> {
        self.restore(Self::decode(bytes)?);
        Ok(())
    }
    /// The state as of the last applied record. This runs on the driver, so it must be cheap.
    fn capture(&mut self) -> Capture;
    /// Applies a committed command. `now` is for the leader's own state.
    fn apply(&mut self, record: &Record, now: Millis) -> Result<(), Damage>;

    fn members_changed(&mut self, _members: &Members) {}

    /// This replica leads, and has applied all that earlier leaders committed.
    fn lead(&mut self, _now: Millis) {}
    /// It leads no more. Every unanswered request gets `cause`.
    fn step_down(&mut self, cause: &Error);
    fn request(&mut self, request: Self::Request, leader: &mut Leader<'_>);
    fn refuse(request: Self::Request, cause: Error);
    /// Whether it is answered without waiting for a record of its own. Such a request waits for
    /// a majority to confirm the leader, which may have been deposed without knowing it.
    fn is_read(request: &Self::Request) -> bool;
    /// Called on the leader after each batch of inputs, and at [`Self::deadline`].
    fn poll(&mut self, _leader: &mut Leader<'_>) {}
    /// The leader is about to leave: propose what [`Self::poll`] holds back even with no sync running.
    fn flush(&mut self, _leader: &mut Leader<'_>) {}
    /// When a leader has work to do that no request brings.
    fn deadline(&self) -> Option<Millis> {
        None
    }

    fn retention(&self) -> Retention {
        Retention::default()
    }
    /// How many offsets [`EncodedState::needed`] would leave out.
    fn dead_messages(&self) -> u64 {
        0
    }
    /// The index of a record after which all earlier ones are to be dropped without delay.
    fn snapshot_needed_after(&self) -> u64 {
        0
    }
    fn segment_bytes(&self) -> u64 {
        SEGMENT_BYTES
    }
    /// The log has gone idle: free what buffers are left.
    fn rest(&mut self) {}
}

/// A machine's state at one moment. A maintenance job encodes it, or drops it, off the driver.
pub struct Capture(Box<dyn FnOnce() -> EncodedState + Send>);

pub struct EncodedState {
    /// What [`Machine::decode`] reads.
    pub bytes: Bytes,
    /// The only offsets that will be read again, if it is not all of them.
    pub needed: Option<Offsets>,
}

impl Capture {
    pub fn new(encode: impl FnOnce() -> EncodedState + Send + 'static) -> Self {
        Self(Box::new(encode))
    }

    pub fn encode(self) -> EncodedState {
        self.0()
    }
}

/// A machine's means to append to its log.
pub struct Leader<'a> {
    pub(crate) raft: &'a mut RawNode<Storage>,
    pub(crate) leader_state: &'a mut LeaderState,
    pub(crate) view: &'a Arc<LogView>,
    pub(crate) now: Millis,
    pub(crate) is_syncing: bool,
    pub(crate) segment_bytes: u64,
}

/// What a serving leader remembers between turns.
pub(crate) struct LeaderState {
    pub term: u64,
    /// The size of the open segment, with what has been proposed.
    pub segment_fill: u64,
    /// The index of the last seal proposed.
    pub last_seal: u64,
    /// Raft has refused a proposal, so indexes no longer match what the machine waits for.
    pub is_broken: bool,
    pub began: Millis,
    /// The placement that it has reported as reached.
    pub reported: Option<u64>,
}

impl LeaderState {
    pub(crate) fn new(term: u64, segment_fill: u64, began: Millis) -> Self {
        Self { term, segment_fill, last_seal: 0, is_broken: false, began, reported: None }
    }
}

impl Leader<'_> {
    pub fn now(&self) -> Millis {
        self.now
    }

    pub fn term(&self) -> u64 {
        self.leader_state.term
    }

    pub fn node(&self) -> NodeId {
        node_of(self.raft.raft.id)
    }

    /// The nodes of the other voters.
    pub fn followers(&self) -> Vec<NodeId> {
        let voters = self.raft.store().members.voters.iter();
        voters.filter(|&&id| id != self.raft.raft.id).map(|&id| node_of(id)).collect()
    }

    pub fn view(&self) -> &Arc<LogView> {
        self.view
    }

    /// Whether a sync is under way. What is proposed now would wait for the next one, so it
    /// may as well gather until [`Machine::poll`] finds this false.
    pub fn is_syncing(&self) -> bool {
        self.is_syncing
    }

    /// Returns the index at which [`Machine::apply`] will see it, unless
    /// [`Machine::step_down`] comes first.
    pub fn propose(&mut self, command: &[u8], payload: Payload) -> u64 {
        let index = self.append(Kind::Command, command, payload);
        if self.leader_state.segment_fill >= self.segment_bytes {
            self.seal();
        }
        index
    }

    /// Seals the open segment early if it is mostly commands, so that compaction can free them.
    /// The threshold grows with the log, or a long one would end up in many small files.
    pub fn seal_if_mostly_overhead(&mut self) {
        let open = self.view.open_span();
        let is_sealing = self.leader_state.last_seal >= open.first_index;
        if !is_sealing
            && open.overhead >= open.message_bytes().max(MIN_SEALED_OVERHEAD)
            && open.overhead >= self.view.message_bytes() / 2
        {
            self.seal();
        }
    }

    pub(crate) fn seal(&mut self) {
        self.leader_state.last_seal = self.append(Kind::Seal, &[], Payload::default());
        self.leader_state.segment_fill = 0;
    }

    pub(crate) fn append(&mut self, kind: Kind, command: &[u8], payload: Payload) -> u64 {
        self.leader_state.segment_fill += Record::size_with(&payload, command);
        let proposal = Message {
            msg_type: MessageType::MsgPropose,
            from: self.raft.raft.id,
            entries: vec![entry::new(kind, self.now, command, payload)].into(),
            ..Message::default()
        };
        self.leader_state.is_broken =
            self.leader_state.is_broken || self.raft.step(proposal).is_err();
        self.raft.raft.raft_log.last_index()
    }
}

/// Where the answer to a request goes. Until then the request counts against its driver's budget.
pub struct Reply<T> {
    sender: oneshot::Sender<Result<T, Error>>,
    _admission: Option<OwnedSemaphorePermit>,
}

impl<T> Reply<T> {
    pub fn new(
        admission: Option<OwnedSemaphorePermit>,
    ) -> (Self, impl Future<Output = Result<T, Error>>) {
        let (sender, receiver) = oneshot::channel();
        let answer = async { receiver.await.unwrap_or(Err(Error::Interrupted)) };
        (Self { sender, _admission: admission }, answer)
    }

    /// The answer is dropped if nobody waits for it.
    pub fn send(self, answer: T) {
        let _ = self.sender.send(Ok(answer));
    }

    pub fn fail(self, cause: Error) {
        let _ = self.sender.send(Err(cause));
    }

    pub fn is_abandoned(&self) -> bool {
        self.sender.is_closed()
    }
}

/// What waits for a proposal to be applied, in the order of proposal.
pub struct Pending<T>(VecDeque<(u64, T)>);

impl<T> Default for Pending<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Pending<T> {
    pub fn push(&mut self, index: u64, waiter: T) {
        self.0.push_back((index, waiter));
    }

    /// The next one that waits for `index`.
    pub fn pop(&mut self, index: u64) -> Option<T> {
        self.0.pop_front_if(|(awaited, _)| *awaited == index).map(|(_, waiter)| waiter)
    }

    pub fn last_mut(&mut self) -> Option<&mut T> {
        self.0.back_mut().map(|(_, waiter)| waiter)
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = T> + use<T> {
        std::mem::take(&mut self.0).into_iter().map(|(_, waiter)| waiter)
    }

    pub fn shrink(&mut self) {
        self.0.shrink_to_fit();
    }
}
