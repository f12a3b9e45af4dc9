//! Chooses nodes for replicas and leaders: first in different zones, then evenly.
//!
//! Queues and streams are each spread on their own, so that a few busy streams are not lost among
//! many idle queues. Every move lessens an imbalance, so moves come to an end.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::change::Move;
use crate::roster::Roster;
use crate::{Listing, LogKind, Mark, Member, Moves, Placement};
use fairtail_raft::{NodeId, Peers, Presence};

/// Each of these copies a tail of up to two segments.
const MOVING_AT_ONCE: usize = 64;
const MOVES_A_PLAN: usize = 1024;

/// How many each node has, by kind.
#[derive(Clone, Default)]
struct Tally(BTreeMap<NodeId, [i64; 2]>);

impl Tally {
    fn add(&mut self, node: NodeId, kind: LogKind, count: i64) {
        self.0.entry(node).or_default()[kind as usize] += count;
    }

    /// Of this kind, and of both.
    fn of(&self, node: NodeId, kind: LogKind) -> (i64, i64) {
        self.0.get(&node).map_or((0, 0), |counts| (counts[kind as usize], counts.iter().sum()))
    }

    fn gains_by_moving(&self, from: NodeId, to: NodeId, kind: LogKind) -> bool {
        let (from, to) = (self.of(from, kind), self.of(to, kind));
        (from.0 - to.0, from.1 - to.1) >= (1, 2)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Loads {
    replicas: Tally,
    leaders: Tally,
}

impl Loads {
    pub(crate) fn count(&mut self, kind: LogKind, placement: &Placement, count: i64) {
        placement.staying().for_each(|replica| self.replicas.add(replica.node(), kind, count));
        self.leaders.add(placement.leader, kind, count);
    }
}

struct Chooser<'a> {
    roster: &'a Roster,
    loads: &'a Loads,
    kind: LogKind,
}

impl Chooser<'_> {
    fn next_replica(&self, among: &[NodeId], beside: &[NodeId]) -> Option<NodeId> {
        let order = |&node: &NodeId| {
            let Loads { replicas, leaders } = self.loads;
            (
                self.roster.crowding(node, beside),
                replicas.of(node, self.kind),
                leaders.of(node, self.kind),
            )
        };
        among.iter().copied().filter(|node| !beside.contains(node)).min_by_key(order)
    }

    fn leader(&self, nodes: &[NodeId], live: &[NodeId]) -> Option<NodeId> {
        let order =
            |&node: &NodeId| (!live.contains(&node), self.loads.leaders.of(node, self.kind));
        nodes.iter().copied().min_by_key(order)
    }

    fn grow(&self, nodes: &mut Vec<NodeId>, among: &[NodeId], to: usize) {
        while nodes.len() < to
            && let Some(node) = self.next_replica(among, nodes)
        {
            nodes.push(node);
        }
    }

    /// Swaps one replica for a better one, if there is any.
    fn improve(&self, nodes: &mut [NodeId], among: &[NodeId]) {
        let (roster, replicas) = (self.roster, &self.loads.replicas);
        let swaps = (0..nodes.len()).filter_map(|n| {
            let (from, rest) = (nodes[n], [&nodes[..n], &nodes[n + 1..]].concat());
            let to = self.next_replica(among, &rest).filter(|&to| to != from)?;
            let spread = roster.crowding(from, &rest) as i64 - roster.crowding(to, &rest) as i64;
            let gains =
                spread > 0 || (spread == 0 && replicas.gains_by_moving(from, to, self.kind));
            gains.then_some((spread, replicas.of(from, self.kind), n, to))
        });
        if let Some((_, _, n, to)) = swaps.max() {
            nodes[n] = to;
        }
    }
}

fn ids(roster: &Roster, is_wanted: impl Fn(&Member) -> bool) -> Vec<NodeId> {
    roster.members.iter().filter(|member| is_wanted(member)).map(|member| member.id).collect()
}

/// The placement of a new log. A node that is down gets a replica only to make up the number,
/// and only while the live ones are a majority.
pub(crate) fn found(
    listing: &Listing,
    roster: &Roster,
    loads: &Loads,
    live: &[NodeId],
    first_leader: NodeId,
) -> Placement {
    let chooser = Chooser { roster, loads, kind: listing.kind() };
    let (wanted, mut nodes) = (listing.wanted_replicas.max(1) as usize, Vec::new());
    let able = ids(roster, |m| m.is_active() && live.contains(&m.id));
    let first_leader = Some(first_leader).filter(|node| able.contains(node));
    nodes.extend(first_leader);
    chooser.grow(&mut nodes, &able, wanted);
    let most = if nodes.is_empty() { wanted } else { wanted.min(2 * nodes.len() - 1) };
    chooser.grow(&mut nodes, &ids(roster, Member::is_active), most);
    let leader = first_leader.or_else(|| chooser.leader(&nodes, live)).unwrap_or_default();
    Placement::founded_on(nodes, leader)
}

pub(crate) fn plan(
    listings: &[Arc<Listing>],
    roster: &Roster,
    mut loads: Loads,
    peers: &Peers,
) -> Moves {
    let active = ids(roster, Member::is_active);
    let present = ids(roster, |m| m.is_active() && !m.is_lost);
    let serving = ids(roster, |m| present.contains(&m.id) && peers.is(m.id, Presence::Serving));
    let listings = || listings.iter().filter(|listing| !listing.is_deleted);
    // A move that waits for a dead node does not hold up the others.
    let is_under_way = |placement: &Placement| {
        placement.is_moving && placement.staying().all(|replica| peers.is_live(replica.node()))
    };
    let mut moving = listings().filter(|listing| is_under_way(&listing.placement)).count();

    let mut moves = Vec::new();
    for listing in listings() {
        let (placement, kind) = (&listing.placement, listing.kind());
        let (chooser, before) = (Chooser { roster, loads: &loads, kind }, placement.nodes());
        let mut nodes = before.clone();
        let live =
            placement.replicas.iter().filter(|replica| peers.is_live(replica.node())).count();
        let is_stuck = 2 * live <= placement.replicas.len() && !placement.is_moving;
        let is_waiting = placement.is_moving && before.iter().all(|node| present.contains(node));
        if moving < MOVING_AT_ONCE && !is_waiting && !is_stuck {
            let wanted = (listing.wanted_replicas.max(1) as usize).min(active.len());
            let free: Vec<_> =
                serving.iter().copied().filter(|&node| placement.on(node).is_none()).collect();
            nodes.retain(|node| present.contains(node));
            chooser.grow(&mut nodes, &free, wanted);
            // With no node to take its place, a replica stays where it is.
            let lost =
                before.iter().filter(|node| active.contains(node) && !present.contains(node));
            let draining =
                before.iter().filter(|node| !active.contains(node) && peers.is_live(**node));
            nodes.extend(lost.chain(draining).take(wanted.saturating_sub(nodes.len())));
            if nodes == before && before.iter().all(|node| serving.contains(node)) {
                chooser.improve(&mut nodes, &free);
            }
        }
        let able: Vec<_> = nodes.iter().copied().filter(|node| present.contains(node)).collect();
        let Some(best) = chooser.leader(if able.is_empty() { &nodes } else { &able }, &serving)
        else {
            continue;
        };
        let stays = able.contains(&placement.leader)
            && !(serving.contains(&best)
                && loads.leaders.gains_by_moving(placement.leader, best, kind));
        let leader = if stays { placement.leader } else { best };

        let mut next = placement.clone();
        if next.move_to(&nodes, leader) && next != *placement {
            moving += usize::from(next.version != placement.version);
            loads.count(kind, placement, -1);
            loads.count(kind, &next, 1);
            moves.push(Move { from: Mark::new(listing.id(), placement.version), nodes, leader });
            if moves.len() == MOVES_A_PLAN {
                break;
            }
        }
    }
    Moves { moves }
}
