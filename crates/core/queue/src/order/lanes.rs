//! The lanes that serve their messages in arrival order, and take turns a message at a time.

use std::collections::BTreeSet;

use fairtail_fair::{Weight, trim};
use foldhash::HashMap;

use crate::{Lane, MessageKey, Offset, TenantId};

/// A turn's length at a weight of a thousandth.
const STRIDE: u64 = 1 << 40;

/// A lane, with a tenant's own by the tenant's id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum LaneId {
    Main,
    Overflow,
    Cell(u32),
    Shard(u32),
    Own(TenantId),
}

impl LaneId {
    /// None for a tenant's own.
    pub(crate) fn of(lane: &Lane) -> Option<Self> {
        match *lane {
            Lane::Main => Some(Self::Main),
            Lane::Overflow => Some(Self::Overflow),
            Lane::Cell(n) => Some(Self::Cell(n)),
            Lane::Shard(n) => Some(Self::Shard(n)),
            Lane::Tenant(_) => None,
        }
    }

    /// None for a tenant's own.
    pub(crate) fn named(self) -> Option<Lane> {
        match self {
            Self::Main => Some(Lane::Main),
            Self::Overflow => Some(Lane::Overflow),
            Self::Cell(n) => Some(Lane::Cell(n)),
            Self::Shard(n) => Some(Lane::Shard(n)),
            Self::Own(_) => None,
        }
    }

    /// As a lease records it.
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

/// When a lane's next turn is due, and its arrival.
type Place = (u128, u64);

#[derive(Default)]
pub(super) struct Lanes {
    /// The next message of each tenant that may be served, in each lane that has some of its.
    heads: BTreeSet<(LaneId, Offset, TenantId)>,
    /// Both have the lanes that have heads, with each one's stride.
    rotation: BTreeSet<(Place, LaneId)>,
    places: HashMap<LaneId, (Place, u64)>,
    clock: u128,
    arrivals: u64,
}

impl Lanes {
    pub(super) fn first(&self, lane: LaneId) -> Option<MessageKey> {
        let &(found, offset, tenant) = self.heads.range((lane, 0, 0)..).next()?;
        (found == lane).then_some(MessageKey { offset, tenant })
    }

    /// In the order of their turns.
    pub(super) fn in_turn(&self) -> impl Iterator<Item = LaneId> {
        self.rotation.iter().map(|&(_, lane)| lane)
    }

    pub(super) fn enter(&mut self, lane: LaneId, head: MessageKey, weight: Weight) {
        self.heads.insert((lane, head.offset, head.tenant));
        if !self.places.contains_key(&lane) {
            self.line_up(lane, STRIDE / weight.thousandths());
        }
    }

    /// A lane keeps its turn if it has been entered with the next head first.
    pub(super) fn leave(&mut self, lane: LaneId, head: MessageKey) {
        self.heads.remove(&(lane, head.offset, head.tenant));
        if self.first(lane).is_none()
            && let Some((place, _)) = self.places.remove(&lane)
        {
            self.rotation.remove(&(place, lane));
            trim(&mut self.places);
        }
    }

    pub(super) fn end_turn(&mut self, lane: LaneId) {
        let Some(&(place, stride)) = self.places.get(&lane) else { return };
        self.rotation.remove(&(place, lane));
        self.clock = self.clock.max(place.0);
        self.line_up(lane, stride);
    }

    fn line_up(&mut self, lane: LaneId, stride: u64) {
        self.arrivals += 1;
        let place = (self.clock + u128::from(stride), self.arrivals);
        self.places.insert(lane, (place, stride));
        self.rotation.insert((place, lane));
    }
}
