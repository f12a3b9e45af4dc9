//! The only file that touches a `raft-rs` node.
//!
//! The first `impl` block uses the documented `RawNode` interface. The other two reach past it,
//! into the public fields and methods of `Raft`: one only reads, and one changes state. Check
//! those two against the crate's source before upgrading it. The tests pin what they assume.

use raft::eraftpb::{ConfChange, ConfChangeType, Entry, Message, MessageType, Snapshot};
use raft::{RawNode, Ready, SnapshotStatus, StateRole};

use crate::peers::ReplicaId;
use crate::raft_logger;
use crate::storage::Storage;

const MAX_APPEND_BYTES: u64 = 256 * 1024;
const MAX_APPENDS_IN_FLIGHT: usize = 128;

pub(crate) struct RaftNode {
    id: ReplicaId,
    raw: RawNode<Storage>,
}

/// What the leader knows of another member.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct FollowerProgress {
    pub id: ReplicaId,
    /// The last index that the member has acknowledged.
    pub matched: u64,
    /// The commit index that the member last reported.
    pub committed: u64,
    /// The index to send next.
    pub next: u64,
}

impl FollowerProgress {
    /// Whether the member has the record at `index`, and knows that it is committed.
    pub(crate) fn has_committed(&self, index: u64) -> bool {
        self.matched.min(self.committed) == index
    }
}

impl RaftNode {
    pub(crate) fn new(id: ReplicaId, storage: Storage) -> Self {
        let config = raft::Config {
            id,
            applied: storage.initial.commit,
            pre_vote: true,
            check_quorum: true,
            max_size_per_msg: MAX_APPEND_BYTES,
            max_inflight_msgs: MAX_APPENDS_IN_FLIGHT,
            ..raft::Config::default()
        };
        let raw = RawNode::new(&config, storage, &raft_logger::LOGGER);
        Self { id, raw: raw.expect("the configuration is valid") }
    }

    pub(crate) fn id(&self) -> ReplicaId {
        self.id
    }

    pub(crate) fn storage(&self) -> &Storage {
        self.raw.store()
    }

    pub(crate) fn storage_mut(&mut self) -> &mut Storage {
        self.raw.mut_store()
    }

    pub(crate) fn step(&mut self, message: Message) -> raft::Result<()> {
        self.raw.step(message)
    }

    /// Takes a whole entry, where `RawNode::propose` would copy the payload.
    pub(crate) fn propose(&mut self, entry: Entry) -> raft::Result<()> {
        self.raw.step(Message {
            msg_type: MessageType::MsgPropose,
            from: self.id,
            entries: vec![entry].into(),
            ..Message::default()
        })
    }

    pub(crate) fn campaign(&mut self) {
        self.raw.campaign().expect("a voter may campaign");
    }

    pub(crate) fn send_heartbeats(&mut self) {
        self.raw.ping();
    }

    pub(crate) fn read_index(&mut self, context: Vec<u8>) {
        self.raw.read_index(context);
    }

    pub(crate) fn transfer_leader(&mut self, successor: ReplicaId) {
        self.raw.transfer_leader(successor);
    }

    pub(crate) fn report_unreachable(&mut self, member: ReplicaId) {
        self.raw.report_unreachable(member);
    }

    pub(crate) fn report_snapshot_sent(&mut self, member: ReplicaId) {
        self.raw.report_snapshot(member, SnapshotStatus::Finish);
    }

    pub(crate) fn change_member(&mut self, change_type: ConfChangeType, node_id: ReplicaId) {
        let change = ConfChange { change_type, node_id, ..ConfChange::default() };
        self.raw.apply_conf_change(&change).expect("voters are added before any is removed");
    }

    /// A snapshot from the leader that no `Ready` has covered yet.
    pub(crate) fn pending_snapshot(&self) -> Option<&Snapshot> {
        self.raw.snap()
    }

    pub(crate) fn has_ready(&self) -> bool {
        self.raw.has_ready()
    }

    pub(crate) fn ready(&mut self) -> Ready {
        self.raw.ready()
    }

    /// The storage has the `Ready`'s entries, though the disk may not.
    pub(crate) fn advance_append(&mut self, ready: Ready) {
        self.raw.advance_append_async(ready);
    }

    pub(crate) fn note_persisted(&mut self, ready_number: u64) {
        self.raw.on_persist_ready(ready_number);
    }

    pub(crate) fn note_applied(&mut self, index: u64) {
        self.raw.advance_apply_to(index);
    }
}

/// Reads. `RawNode::status` has most of these, but gathers all of them at each call, and several
/// are on the path of every message.
impl RaftNode {
    pub(crate) fn term(&self) -> u64 {
        self.raw.raft.term
    }

    /// Zero for none.
    pub(crate) fn voted_for(&self) -> ReplicaId {
        self.raw.raft.vote
    }

    pub(crate) fn role(&self) -> StateRole {
        self.raw.raft.state
    }

    pub(crate) fn is_leader(&self) -> bool {
        self.role() == StateRole::Leader
    }

    pub(crate) fn leader(&self) -> Option<ReplicaId> {
        Some(self.raw.raft.leader_id).filter(|&id| id != raft::INVALID_ID)
    }

    /// This counts entries that no `Ready` has handed to the storage yet.
    pub(crate) fn last_index(&self) -> u64 {
        self.raw.raft.raft_log.last_index()
    }

    pub(crate) fn committed(&self) -> u64 {
        self.raw.raft.raft_log.committed
    }

    pub(crate) fn is_voter(&self) -> bool {
        self.raw.raft.promotable()
    }

    pub(crate) fn is_changing_config(&self) -> bool {
        self.raw.raft.has_pending_conf()
    }

    /// The other voters and the learners, in no order.
    pub(crate) fn followers(&self) -> impl Iterator<Item = FollowerProgress> {
        let others = self.raw.raft.prs().iter().filter(|&(&id, _)| id != self.id);
        others.map(|(&id, progress)| FollowerProgress {
            id,
            matched: progress.matched,
            committed: progress.committed_index,
            next: progress.next_idx,
        })
    }

    pub(crate) fn follower(&self, id: ReplicaId) -> Option<FollowerProgress> {
        self.followers().find(|follower| follower.id == id)
    }
}

/// Changes that `RawNode` does not offer.
impl RaftNode {
    /// Becomes a follower of no leader, in the same term and with the same vote.
    ///
    /// Raft gives up a leader, or the lead, only by counting ticks. A group is never ticked, so
    /// that an idle one needs no timer.
    pub(crate) fn become_leaderless_follower(&mut self) {
        self.raw.raft.become_follower(self.term(), raft::INVALID_ID);
    }

    /// Steps down unless a majority has answered since the last check. Ticks would send this
    /// message, and `RawNode::step` refuses it.
    pub(crate) fn check_quorum(&mut self) {
        let check = Message { msg_type: MessageType::MsgCheckQuorum, ..Message::default() };
        self.raw.raft.step(check).expect("a leader takes this message");
    }

    /// Forgets what a follower has acknowledged, and returns whether it is a member.
    ///
    /// Raft assumes that acknowledged entries are never lost. Without fsync a power cut loses them.
    pub(crate) fn reset_progress(&mut self, follower: ReplicaId) -> bool {
        let next = self.last_index() + 1;
        let Some(progress) = self.raw.raft.mut_prs().get_mut(follower) else { return false };
        progress.matched = 0;
        progress.committed_index = 0;
        progress.become_probe();
        progress.next_idx = next;
        true
    }

    /// Sends a follower as much as the storage has in memory and its window allows.
    ///
    /// `RawNode::on_entries_fetched` does that for entries, but not for a snapshot. It also needs
    /// the opaque context of each miss, so the misses of one follower could not be merged.
    pub(crate) fn resume_replication(&mut self, follower: ReplicaId) {
        while let Some(before) = self.follower(follower).filter(|_| self.is_leader()) {
            self.raw.raft.send_append(follower);
            let is_stuck = |after: FollowerProgress| after.next == before.next;
            if self.follower(follower).is_none_or(is_stuck) {
                return;
            }
        }
    }

    /// The machine has been restored from the pending snapshot, which ends at `index`.
    ///
    /// `advance_apply_to` panics until that snapshot's `Ready` is persisted. A campaign before
    /// then would look for unapplied entries that are gone, and panic too.
    pub(crate) fn note_snapshot_applied(&mut self, index: u64) {
        self.raw.raft.raft_log.applied = index;
    }

    /// Frees the buffers of the followers' windows, so that an idle group holds none.
    pub(crate) fn free_buffers(&mut self) {
        self.raw.raft.maybe_free_inflight_buffers();
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use fairtail_log::RaftConfig;
    use fairtail_log::{Kind, Payload, Position};
    use raft::eraftpb::HardState;

    use super::*;
    use crate::entry;
    use crate::message::raft_snapshot;

    fn members() -> RaftConfig {
        RaftConfig { voters: vec![1, 2, 3], ..RaftConfig::default() }
    }

    fn replica() -> RaftNode {
        let base = Position { index: 1, term: 1, ..Position::default() };
        let mut storage = Storage::new(base, members());
        storage.initial = HardState { term: 1, commit: 1, ..HardState::default() };
        RaftNode::new(1, storage)
    }

    fn message(msg_type: MessageType, from: ReplicaId) -> Message {
        Message { msg_type, from, to: 1, term: 2, ..Message::default() }
    }

    /// Stores and persists what is ready, and returns the messages.
    fn flush(node: &mut RaftNode) -> Vec<Message> {
        let mut ready = node.ready();
        for entry in ready.entries() {
            let record = entry::to_record(entry, node.storage().end()).unwrap();
            node.storage_mut().push(record);
        }
        let messages = [ready.take_messages(), ready.take_persisted_messages()].concat();
        let number = ready.number();
        node.advance_append(ready);
        node.note_persisted(number);
        messages
    }

    fn acknowledge(node: &mut RaftNode, from: ReplicaId, index: u64) {
        node.step(Message { index, ..message(MessageType::MsgAppendResponse, from) }).unwrap();
    }

    /// A leader in term 2. Replica 2 has its first entry, at index 2, and replica 3 is silent.
    fn leader() -> RaftNode {
        let mut node = replica();
        node.campaign();
        node.step(message(MessageType::MsgRequestPreVoteResponse, 2)).unwrap();
        flush(&mut node);
        node.step(message(MessageType::MsgRequestVoteResponse, 2)).unwrap();
        flush(&mut node);
        acknowledge(&mut node, 2, 2);
        flush(&mut node);
        node
    }

    #[test]
    fn reads_follow_an_election_and_proposals() {
        let mut node = leader();
        assert_eq!((node.term(), node.voted_for(), node.leader()), (2, 1, Some(1)));
        assert!(node.is_leader() && node.is_voter() && !node.is_changing_config());
        assert_eq!(
            node.follower(2),
            Some(FollowerProgress { id: 2, matched: 2, committed: 0, next: 3 })
        );
        assert_eq!(node.followers().count(), 2);
        node.propose(entry::new(Kind::Members, 0, &[], Payload::default())).unwrap();
        assert_eq!((node.committed(), node.storage().end().index, node.last_index()), (2, 2, 3));
        assert!(node.is_changing_config());
    }

    #[test]
    fn a_follower_that_forgets_its_leader_keeps_its_vote_and_grants_pre_votes() {
        let mut node = replica();
        let vote = Message { index: 1, log_term: 1, ..message(MessageType::MsgRequestVote, 2) };
        node.step(vote.clone()).unwrap();
        node.step(message(MessageType::MsgHeartbeat, 2)).unwrap();
        flush(&mut node);
        let pre_vote =
            Message { msg_type: MessageType::MsgRequestPreVote, from: 3, term: 3, ..vote };
        node.step(pre_vote.clone()).unwrap();
        assert_eq!(flush(&mut node), []);

        node.become_leaderless_follower();
        assert_eq!((node.term(), node.voted_for(), node.leader()), (2, 2, None));
        node.step(pre_vote).unwrap();
        assert!(!flush(&mut node)[0].reject);
    }

    #[test]
    fn a_leader_steps_down_if_no_majority_answers_between_two_checks() {
        let mut node = leader();
        node.check_quorum();
        assert!(node.is_leader());
        node.check_quorum();
        assert_eq!(node.role(), StateRole::Follower);
    }

    #[test]
    fn after_a_reset_of_its_progress_a_follower_is_sent_what_it_had_acknowledged() {
        let mut node = leader();
        assert!(node.reset_progress(2) && !node.reset_progress(9));
        let rejection = Message {
            reject: true,
            index: 2,
            reject_hint: 1,
            ..message(MessageType::MsgAppendResponse, 2)
        };
        node.step(rejection).unwrap();
        assert_eq!(flush(&mut node)[0].entries[0].index, 2);
    }

    #[test]
    fn replication_resumes_once_a_missed_record_is_in_memory() {
        let mut node = leader();
        let record = node.storage_mut().pop_committed(2).unwrap();
        node.step(message(MessageType::MsgHeartbeatResponse, 3)).unwrap();
        assert_eq!(flush(&mut node), []);
        assert_eq!(node.storage_mut().catch_up.next_missed_index(), Some(2));

        node.storage_mut().catch_up.set_fetched(vec![record]);
        node.resume_replication(3);
        let sent = flush(&mut node);
        assert_eq!((sent.len(), sent[0].to, sent[0].entries[0].index), (1, 3, 2));
    }

    #[test]
    fn a_replica_can_campaign_before_its_snapshot_is_reported_as_persisted() {
        let mut node = replica();
        let end = Position { index: 9, term: 2, ..Position::default() };
        let mut sent = message(MessageType::MsgSnapshot, 2);
        sent.set_snapshot(raft_snapshot(end, &members(), Bytes::new()));
        node.step(sent).unwrap();
        node.storage_mut().reset(end, members());
        node.note_snapshot_applied(end.index);
        let ready = node.ready();
        node.advance_append(ready);
        node.campaign();
        assert_eq!(node.role(), StateRole::PreCandidate);
    }

    #[test]
    fn an_idle_leader_frees_its_windows() {
        let mut node = leader();
        node.propose(entry::new(Kind::Command, 0, &[], Payload::default())).unwrap();
        flush(&mut node);
        acknowledge(&mut node, 2, 3);
        assert!(node.raw.raft.inflight_buffers_size() > 0);
        node.free_buffers();
        assert_eq!(node.raw.raft.inflight_buffers_size(), 0);
    }
}
