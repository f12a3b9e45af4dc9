//! What the replicas of a log say to each other, and its bytes. Raft's own encoding is not used:
//! its parser is unsafe on input from a network. What would make Raft panic is refused here.

use bytes::Bytes;
use fairtail_log::{Damage, LogId, Position, RaftConfig, envelope};
use fairtail_tier::Snapshot;
use prost::Message as _;
use raft::eraftpb::{self, ConfState, Message, MessageType};

use crate::entry;
use crate::peers::{ReplicaId, node_of};
pub use crate::proto::Wire;
use crate::proto::WireEntry;
use fairtail_machine::NodeId;

/// Far above any index or term, and far from overflow.
const MAX_NUMBER: u64 = 1 << 62;

/// In the order of their numbers on the wire, which start at 1.
const RAFT_KINDS: [MessageType; 10] = [
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgSnapshot,
    MessageType::MsgTimeoutNow,
];
const QUIESCE: u32 = 16;
const FIND_LEADER: u32 = 17;
const PROGRESS_RESET: u32 = 18;
const NOT_LEADER: u32 = 19;
const ABSENT: u32 = 20;
const UPLOAD: u32 = 21;
const STORED: u32 = 22;

#[derive(Clone)]
pub struct PeerMessage {
    pub from: ReplicaId,
    pub(crate) to: ReplicaId,
    pub(crate) body: Body,
}

#[derive(Clone)]
pub(crate) enum Body {
    Raft(Box<Message>),
    /// The last heartbeat before the group quiesces.
    Quiesce(Box<Message>),
    /// Asks the leader for a heartbeat. A recovering replica also asks it to forget what that
    /// replica has acknowledged.
    FindLeader {
        resets_progress: bool,
    },
    /// The leader has reset the receiver's progress. Its log ended at `index` then.
    ProgressReset {
        term: u64,
        index: u64,
    },
    /// The sender does not lead, or has just resigned.
    NotLeader,
    /// The replica is not running on its node. It will look for the leader when it starts.
    Absent,
    /// A replica that is stopping wants the records up to here in the store.
    Upload {
        index: u64,
    },
    /// The sender is leaving, and knows that the store has the records up to here. A replica that
    /// lags may be left with no leader to tell it.
    Stored {
        index: u64,
    },
}

impl PeerMessage {
    pub fn node(&self) -> NodeId {
        node_of(self.to)
    }

    /// An append or a snapshot. Each log's keep their order, and the network may drop them.
    pub fn is_bulk(&self) -> bool {
        use MessageType::{MsgAppend, MsgSnapshot};
        matches!(&self.body, Body::Raft(raft) if matches!(raft.msg_type, MsgAppend | MsgSnapshot))
    }

    /// What to tell the sender if there is no such replica here.
    pub(crate) fn absent_reply(&self) -> Option<Self> {
        let expects_answer =
            !matches!(self.body, Body::Absent | Body::NotLeader | Body::Stored { .. });
        expects_answer.then_some(Self { from: self.to, to: self.from, body: Body::Absent })
    }

    pub fn encode(self, log: LogId) -> Bytes {
        self.into_wire(log).encode_to_vec().into()
    }

    pub fn into_wire(self, log: LogId) -> Wire {
        let wire = Wire { log: log.0, from: self.from, to: self.to, ..Wire::default() };
        match self.body {
            Body::Raft(raft) => wire.with(*raft),
            Body::Quiesce(raft) => Wire { kind: QUIESCE, ..wire.with(*raft) },
            Body::FindLeader { resets_progress } => {
                Wire { kind: FIND_LEADER, flag: resets_progress, ..wire }
            }
            Body::ProgressReset { term, index } => {
                Wire { kind: PROGRESS_RESET, term, index, ..wire }
            }
            Body::NotLeader => Wire { kind: NOT_LEADER, ..wire },
            Body::Absent => Wire { kind: ABSENT, ..wire },
            Body::Upload { index } => Wire { kind: UPLOAD, index, ..wire },
            Body::Stored { index } => Wire { kind: STORED, index, ..wire },
        }
    }

    pub fn decode(bytes: Bytes) -> Result<(LogId, Self), Damage> {
        Self::from_wire(Wire::decode(bytes)?)
    }

    pub fn from_wire(wire: Wire) -> Result<(LogId, Self), Damage> {
        let Wire { log, from, to, term, index, .. } = wire;
        let body = match wire.kind {
            QUIESCE => Body::Quiesce(wire.into_raft(MessageType::MsgHeartbeat)?),
            FIND_LEADER => Body::FindLeader { resets_progress: wire.flag },
            PROGRESS_RESET => Body::ProgressReset { term, index },
            NOT_LEADER => Body::NotLeader,
            ABSENT => Body::Absent,
            UPLOAD => Body::Upload { index },
            STORED => Body::Stored { index },
            kind => {
                let known = RAFT_KINDS.get((kind as usize).wrapping_sub(1));
                let unknown = Damage::Invalid("a message is of an unknown kind");
                Body::Raft(wire.into_raft(*known.ok_or(unknown)?)?)
            }
        };
        Ok((LogId(log), Self { from, to, body }))
    }
}

impl Wire {
    fn with(self, mut raft: Message) -> Self {
        let kind = RAFT_KINDS.iter().position(|&kind| kind == raft.msg_type);
        let entries = raft.take_entries().into_iter();
        let entries = entries.map(|e| WireEntry { term: e.term, context: e.context, data: e.data });
        Self {
            kind: kind.map_or(0, |n| n as u32 + 1),
            term: raft.term,
            index: raft.index,
            log_term: raft.log_term,
            commit: raft.commit,
            commit_term: raft.commit_term,
            flag: raft.reject,
            reject_hint: raft.reject_hint,
            entries: entries.collect(),
            snapshot: raft.take_snapshot().data,
            context: raft.context,
            ..self
        }
    }

    fn into_raft(self, msg_type: MessageType) -> Result<Box<Message>, Damage> {
        let Self { from, to, term, index, log_term, commit, commit_term, reject_hint, .. } = self;
        let terms = [log_term.max(1)].into_iter().chain(self.entries.iter().map(|e| e.term));
        let is_consistent = from != 0
            && from != to
            && term != 0
            && term.max(index).max(commit).max(reject_hint) < MAX_NUMBER
            && terms.chain([term]).is_sorted();
        if !is_consistent {
            return Err(Damage::Invalid("a message's numbers contradict each other"));
        }
        let entries = (index + 1..).zip(self.entries);
        let entries = entries.map(|(at, e)| entry::from_parts(at, e.term, e.context, e.data));
        let mut raft = Box::new(Message {
            msg_type,
            from,
            to,
            term,
            index,
            log_term,
            commit,
            commit_term,
            reject: self.flag,
            reject_hint,
            context: self.context,
            entries: entries.collect::<Result<_, _>>()?,
            ..Message::default()
        });
        if msg_type == MessageType::MsgSnapshot {
            let snapshot: Snapshot = envelope::open(self.snapshot.clone())?;
            check_members(&snapshot.members)?;
            let end = snapshot.checkpoint.end;
            if !(1..MAX_NUMBER).contains(&end.index) || !(1..=term).contains(&end.term) {
                return Err(Damage::Invalid("a snapshot is from no possible moment"));
            }
            raft.set_snapshot(raft_snapshot(end, &snapshot.members, self.snapshot));
        }
        Ok(raft)
    }
}

pub(crate) fn check_members(members: &RaftConfig) -> Result<(), Damage> {
    let mut all = [&members.voters[..], &members.learners, &[0]].concat();
    all.sort_unstable();
    if members.voters.is_empty() || !all.is_sorted_by(|a, b| a < b) {
        return Err(Damage::Invalid("a log's members have no voter, or repeat"));
    }
    Ok(())
}

pub(crate) fn raft_members(members: &RaftConfig) -> ConfState {
    let RaftConfig { voters, learners, .. } = members.clone();
    ConfState { voters, learners, ..ConfState::default() }
}

/// `data` is the snapshot in its envelope.
pub(crate) fn raft_snapshot(end: Position, members: &RaftConfig, data: Bytes) -> eraftpb::Snapshot {
    let mut message = eraftpb::Snapshot { data, ..eraftpb::Snapshot::default() };
    let metadata = message.mut_metadata();
    (metadata.index, metadata.term) = (end.index, end.term);
    metadata.set_conf_state(raft_members(members));
    message
}
