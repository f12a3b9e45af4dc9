//! The lanes that deliver in arrival order. Stride scheduling shares deliveries out between them.

use std::collections::BTreeSet;

use fairtail_fair::{ShardedMap, Weight};

use crate::ids::{Offset, TenantId};
use crate::lane::Lane;
use crate::proto::MessageKey;

/// The stride of a lane whose weight is a thousandth.
const STRIDE: u64 = 1 << 40;

/// A [`Lane`] that names a tenant by its id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum LaneId {
    Main,
    Overflow,
    Cell(u32),
    Shard(u32),
    Own(TenantId),
}

impl LaneId {
    /// None for a tenant's own lane.
    pub(crate) fn of(lane: &Lane) -> Option<Self> {
        match *lane {
            Lane::Main => Some(Self::Main),
            Lane::Overflow => Some(Self::Overflow),
            Lane::Cell(n) => Some(Self::Cell(n)),
            Lane::Shard(n) => Some(Self::Shard(n)),
            Lane::Tenant(_) => None,
        }
    }

    /// None for a tenant's own lane.
    pub(crate) fn named(self) -> Option<Lane> {
        match self {
            Self::Main => Some(Lane::Main),
            Self::Overflow => Some(Lane::Overflow),
            Self::Cell(n) => Some(Lane::Cell(n)),
            Self::Shard(n) => Some(Lane::Shard(n)),
            Self::Own(_) => None,
        }
    }

    /// The number that a lease stores.
    pub(crate) fn number(self) -> u32 {
        match self {
            Self::Main => 0,
            Self::Overflow => 1,
            Self::Own(_) => 2,
            Self::Cell(n) => 3 + 2 * n,
            Self::Shard(n) => 4 + 2 * n,
        }
    }
}

/// Decides when a lane is served next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket {
    pass: u128,
    arrival: u64,
    stride: u64,
}

#[derive(Default)]
pub(super) struct LaneScheduler {
    /// The next message of each runnable tenant, in each lane that has some of its messages.
    heads: BTreeSet<(LaneId, Offset, TenantId)>,
    /// Both hold the lanes that have heads.
    by_ticket: BTreeSet<(Ticket, LaneId)>,
    tickets: ShardedMap<LaneId, Ticket>,
    /// The pass of the lane that was last served.
    pass: u128,
    arrivals: u64,
}

impl LaneScheduler {
    pub(super) fn first(&self, lane: LaneId) -> Option<MessageKey> {
        let &(found, offset, tenant) = self.heads.range((lane, 0, 0)..).next()?;
        (found == lane).then_some(MessageKey { offset, tenant })
    }

    /// The lanes that have heads, the next to be served first.
    pub(super) fn in_order(&self) -> impl Iterator<Item = LaneId> {
        self.by_ticket.iter().map(|&(_, lane)| lane)
    }

    pub(super) fn insert(&mut self, lane: LaneId, head: MessageKey, weight: Weight) {
        self.heads.insert((lane, head.offset, head.tenant));
        if self.tickets.get(&lane).is_none() {
            self.schedule(lane, STRIDE / weight.thousandths());
        }
    }

    /// A lane keeps its ticket if its next head was inserted before this call.
    pub(super) fn remove(&mut self, lane: LaneId, head: MessageKey) {
        self.heads.remove(&(lane, head.offset, head.tenant));
        if self.first(lane).is_none()
            && let Some(ticket) = self.tickets.remove(&lane)
        {
            self.by_ticket.remove(&(ticket, lane));
        }
    }

    pub(super) fn served(&mut self, lane: LaneId) {
        let Some(&ticket) = self.tickets.get(&lane) else { return };
        self.by_ticket.remove(&(ticket, lane));
        self.pass = self.pass.max(ticket.pass);
        self.schedule(lane, ticket.stride);
    }

    /// The lane has the same fraction of its stride left to wait as before.
    pub(super) fn set_weight(&mut self, lane: LaneId, weight: Weight) {
        let Some(ticket) = self.tickets.get_mut(&lane) else { return };
        self.by_ticket.remove(&(*ticket, lane));
        let stride = STRIDE / weight.thousandths();
        let wait = ticket.pass.saturating_sub(self.pass);
        ticket.pass = ticket.pass - wait + wait * u128::from(stride) / u128::from(ticket.stride);
        ticket.stride = stride;
        self.by_ticket.insert((*ticket, lane));
    }

    fn schedule(&mut self, lane: LaneId, stride: u64) {
        self.arrivals += 1;
        let ticket =
            Ticket { pass: self.pass + u128::from(stride), arrival: self.arrivals, stride };
        self.tickets.insert(lane, ticket);
        self.by_ticket.insert((ticket, lane));
    }
}
