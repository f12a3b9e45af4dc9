//! Which nodes can reach each other, and when their drivers come to know.

use std::sync::Arc;

use fairtail_raft::{Input, Peers};

use crate::world::World;

impl World {
    pub(crate) fn passes(&self, from: usize, to: usize) -> bool {
        to < self.nodes.len()
            && !self.cut_off.contains(&from)
            && !self.cut_off.contains(&to)
            && !self.blocked.contains(&(from, to))
    }

    fn peers_of(&self, n: usize) -> Peers {
        let answers =
            |other| self.passes(n, other) && self.passes(other, n) && !self.nodes[other].is_paused;
        let is_live = |&other: &usize| other == n || answers(other);
        let live = (0..self.nodes.len()).filter(is_live);
        Peers(live.map(|other| (other as u64 + 1, self.nodes[other].presence)).collect())
    }

    fn tell_peers(&mut self, n: usize, peers: Peers) {
        if self.nodes[n].peers != peers {
            self.give(n, Input::Peers(Arc::new(peers.clone())));
            self.nodes[n].peers = peers;
        }
    }

    /// A change takes a quarter of a second to notice, on average, and sometimes much longer.
    pub(crate) fn notice_peers(&mut self, n: usize) {
        if self.rng.u8(..50) == 0 {
            self.tell_peers(n, self.peers_of(n));
        }
    }

    pub(crate) fn connect_all(&mut self) {
        (0..self.nodes.len()).for_each(|n| self.tell_peers(n, self.peers_of(n)));
    }

    /// The others see a node's connections close, and those that it can reach see them open.
    pub(crate) fn reconnect(&mut self, n: usize) {
        for other in (0..self.nodes.len()).filter(|&other| other != n) {
            let mut peers = self.nodes[other].peers.clone();
            peers.0.remove(&(n as u64 + 1));
            self.tell_peers(other, peers);
        }
        self.connect_all();
    }
}
