//! The containers that a queue's state is made of.

mod chunked_deque;
mod message_set;
mod offset_set;
mod packed_set;
mod tenant_map;
mod timers;

pub(crate) use chunked_deque::ChunkedDeque;
pub(crate) use message_set::MessageSet;
pub(crate) use offset_set::OffsetSet;
pub(crate) use packed_set::PackedSet;
pub(crate) use tenant_map::TenantMap;
pub(crate) use timers::Timers;
