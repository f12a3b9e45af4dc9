//! What the catalogue logs, and what comes of it.

use fairtail_log::LogId;
use prost::Message;

use crate::{
    ClockStep, Declaration, Listing, Member, Reencryption, Role, SuperCreation, User, UserEdit,
};
use fairtail_raft::NodeId;

/// With no change it only asks for the index of the last one.
#[derive(Clone, PartialEq, Message)]
pub struct Command {
    #[prost(
        oneof = "Change",
        tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21"
    )]
    pub change: Option<Change>,
    /// A command that repeats a recent one's token gets that one's outcome. Zero is none.
    #[prost(fixed64, tag = "100")]
    pub token: u64,
}

/// Each may be repeated.
#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Change {
    #[prost(message, boxed, tag = "1")]
    Create(Box<Creation>),
    /// This replica's files exist.
    #[prost(message, tag = "2")]
    Made(Mark),
    #[prost(uint64, tag = "3")]
    Delete(u64),
    /// The objects of a deleted log are gone.
    #[prost(uint64, tag = "4")]
    Forget(u64),
    /// This replica's files cannot be used, so another is to take its place.
    #[prost(message, tag = "5")]
    Broken(Mark),
    /// The cluster has been restored, on one node. Its ids go on from this generation's start.
    #[prost(uint32, tag = "6")]
    Restored(u32),
    #[prost(message, tag = "7")]
    Move(Moves),
    /// The log's members are those of this version of its placement.
    #[prost(message, tag = "8")]
    Settled(Mark),
    /// A new member. One that had its address has lost its disk, and leaves.
    #[prost(message, tag = "9")]
    Join(Member),
    /// A member's addresses and zone.
    #[prost(message, tag = "10")]
    Announce(Member),
    #[prost(message, tag = "11")]
    Assign(Assignment),
    /// Removes a member that is leaving and holds nothing.
    #[prost(uint64, tag = "12")]
    Expel(NodeId),
    #[prost(message, tag = "13")]
    Link(Link),
    #[prost(message, tag = "14")]
    CreateSuper(SuperCreation),
    /// With its partitions.
    #[prost(string, tag = "15")]
    DeleteSuper(String),
    #[prost(message, boxed, tag = "16")]
    AddUser(Box<User>),
    #[prost(message, boxed, tag = "17")]
    EditUser(Box<UserEdit>),
    #[prost(string, tag = "18")]
    RemoveUser(String),
    #[prost(message, tag = "19")]
    DeclareUsers(Declaration),
    #[prost(message, tag = "20")]
    ClockStep(ClockStep),
    #[prost(message, boxed, tag = "21")]
    Reencrypt(Box<Reencryption>),
}

impl Change {
    pub fn is_of_users(&self) -> bool {
        matches!(
            self,
            Self::AddUser(_)
                | Self::EditUser(_)
                | Self::RemoveUser(_)
                | Self::DeclareUsers(_)
                | Self::Reencrypt(_)
        )
    }
}

/// A queue may send its dead letters to this one.
#[derive(Clone, PartialEq, Message)]
pub struct Link {
    #[prost(uint64, tag = "1")]
    pub log: u64,
    #[prost(string, tag = "2")]
    pub target: String,
}

/// Takes the name unless it is taken, or there are `limit` logs.
#[derive(Clone, PartialEq, Message)]
pub struct Creation {
    #[prost(message, required, tag = "1")]
    pub listing: Listing,
    #[prost(uint64, tag = "2")]
    pub limit: u64,
    /// The nodes that are serving.
    #[prost(uint64, repeated, tag = "3")]
    pub live: Vec<NodeId>,
    /// The node that is to lead it at first; zero for any.
    #[prost(uint64, tag = "4")]
    pub leader: NodeId,
}

/// A replica of a log, or a version of its placement.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Mark {
    #[prost(uint64, tag = "1")]
    pub log: u64,
    #[prost(uint64, tag = "2")]
    pub number: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Moves {
    #[prost(message, repeated, tag = "1")]
    pub(crate) moves: Vec<Move>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Move {
    /// With the version that it was planned from.
    #[prost(message, required, tag = "1")]
    pub from: Mark,
    #[prost(uint64, repeated, tag = "2")]
    pub nodes: Vec<NodeId>,
    #[prost(uint64, tag = "3")]
    pub leader: NodeId,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Assignment {
    #[prost(uint64, tag = "1")]
    pub node: NodeId,
    #[prost(enumeration = "Role", optional, tag = "2")]
    pub role: Option<i32>,
    #[prost(bool, optional, tag = "3")]
    pub is_lost: Option<bool>,
    /// It is refused unless so many other members are active.
    #[prost(uint32, tag = "4")]
    pub min_other_active: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub enum Verdict {
    /// The name was taken, or the log or node is unknown or past that step.
    Unchanged = 0,
    Changed = 1,
    /// There are too many logs, or no active node or no admin would be left.
    Refused = 2,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Outcome {
    /// A node whose catalogue has reached this index has seen the change.
    #[prost(uint64, tag = "1")]
    pub index: u64,
    /// The log or the node.
    #[prost(uint64, tag = "2")]
    pub id: u64,
    #[prost(enumeration = "Verdict", tag = "3")]
    pub(crate) verdict: i32,
}

impl Mark {
    pub fn new(log: LogId, number: u64) -> Self {
        Self { log: log.0, number }
    }
}

impl Moves {
    pub fn is_empty(&self) -> bool {
        self.moves.is_empty()
    }
}
