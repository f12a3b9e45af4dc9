//! Which lanes a tenant's visible messages are in.
//!
//! A tenant in several shards has a count in each, and each gives out its oldest message. So a
//! lane costs no memory for each message, and a tenant's order holds across lanes.

use foldhash::HashMap;

use super::lanes::LaneId;
use crate::ids::TenantId;
use crate::lane::{cell_of, shards_of};
use crate::ledger::Ledger;
use crate::policy::Isolation;

#[derive(Clone, PartialEq)]
pub(super) enum TenantLanes {
    Whole(LaneId),
    /// Each of the tenant's shards, with how many of its messages are there.
    Spread(Box<[(u32, u64)]>),
}

impl TenantLanes {
    pub(super) const MAIN: Self = Self::Whole(LaneId::Main);
    pub(super) const OVERFLOW: Self = Self::Whole(LaneId::Overflow);

    /// Where the policy puts a tenant that has no visible messages yet.
    pub(super) fn of(ledger: &Ledger, tenant: TenantId) -> Self {
        let (policy, name) = (&ledger.policy, || ledger.name(tenant));
        if !policy.dedicated.is_empty() && policy.dedicated.contains(name()) {
            return Self::Whole(LaneId::Own(tenant));
        }
        match policy.isolation {
            Isolation::Fair | Isolation::Shared | Isolation::Overflow => Self::Whole(LaneId::Main),
            Isolation::PerTenant => Self::Whole(LaneId::Own(tenant)),
            Isolation::Cells => Self::Whole(LaneId::Cell(cell_of(name(), policy.cells))),
            Isolation::Shuffle => {
                let shards = shards_of(name(), policy.shards, policy.shards_per_tenant);
                Self::Spread(shards.into_iter().map(|shard| (shard, 0)).collect())
            }
        }
    }

    /// Whether both are the same lanes, whatever their counts.
    pub(super) fn are_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Spread(these), Self::Spread(those)) => {
                these.iter().map(|(shard, _)| shard).eq(those.iter().map(|(shard, _)| shard))
            }
            _ => self == other,
        }
    }

    /// The lanes that have some of the tenant's `count` messages, and how many each has.
    pub(super) fn shares(&self, count: u64) -> impl Iterator<Item = (LaneId, u64)> {
        let (whole, shards) = match self {
            Self::Whole(lane) => (Some((*lane, count)), &[][..]),
            Self::Spread(shards) => (None, &shards[..]),
        };
        let shards = shards.iter().map(|&(shard, count)| (LaneId::Shard(shard), count));
        whole.into_iter().chain(shards).filter(|&(_, count)| count > 0)
    }
}

/// How many visible messages each lane has, except for the tenants' own lanes.
#[derive(Default)]
pub(super) struct Depths(HashMap<LaneId, u64>);

impl Depths {
    pub(super) fn get(&self, lane: LaneId) -> u64 {
        self.0.get(&lane).copied().unwrap_or(0)
    }

    /// Moves all of a tenant's `count` messages to other lanes.
    pub(super) fn relocate(&mut self, lanes: &mut TenantLanes, count: u64, to: TenantLanes) {
        lanes.shares(count).for_each(|(lane, share)| self.change(lane, -(share as i64)));
        *lanes = to;
        self.resize(lanes, count as i64, None);
    }

    fn change(&mut self, lane: LaneId, growth: i64) {
        if growth != 0 && !matches!(lane, LaneId::Own(_)) {
            let depth = self.0.entry(lane).or_default();
            *depth = depth.strict_add_signed(growth);
        }
    }

    /// Messages join the shallowest shard. They leave `from`, or else the tenant's fullest.
    pub(super) fn resize(
        &mut self,
        tenant_lanes: &mut TenantLanes,
        mut growth: i64,
        from: Option<LaneId>,
    ) {
        let shards = match tenant_lanes {
            TenantLanes::Whole(lane) => return self.change(*lane, growth),
            TenantLanes::Spread(shards) => shards,
        };
        while growth != 0 {
            // A large change goes in steps that shrink, so its time does not follow its size.
            let step = (growth.unsigned_abs() / (2 * shards.len() as u64)).max(1);
            let lane = LaneId::Shard;
            let chosen = if growth > 0 {
                shards.iter_mut().min_by_key(|share| self.get(lane(share.0)))
            } else {
                shards.iter_mut().max_by_key(|share| (Some(lane(share.0)) == from, share.1))
            };
            let (shard, count) = chosen.expect("a tenant has shards");
            let step = step as i64 * growth.signum();
            *count = count.strict_add_signed(step);
            self.change(lane(*shard), step);
            growth -= step;
        }
    }
}
