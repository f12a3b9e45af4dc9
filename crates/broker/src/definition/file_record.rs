//! Tells which values of a configuration file are new, so that a restart undoes no live change.
//!
//! A value is new if it was in neither this node's file at its last start, nor the last file that
//! any node applied. The second rule keeps the other nodes from applying it again as they restart.

use std::collections::BTreeSet;

use fairtail_machine::{Declarations, LATEST_DECLARATION, NodeId};
use sha2::{Digest, Sha256};

type ValueDigest = [u8; 8];

pub(crate) struct FileRecord<'a> {
    stored: &'a Declarations,
    node: NodeId,
    known: BTreeSet<ValueDigest>,
    declared: BTreeSet<ValueDigest>,
}

impl<'a> FileRecord<'a> {
    pub(crate) fn new(stored: &'a Declarations, node: NodeId) -> Self {
        let records = [node, LATEST_DECLARATION].into_iter().filter_map(|node| stored.get(&node));
        let known = records.flat_map(|digests| digests.as_chunks().0).copied().collect();
        Self { stored, node, known, declared: BTreeSet::new() }
    }

    /// Notes a value of the file, with what it belongs to. Returns whether it is new.
    pub(crate) fn is_new<const N: usize>(&mut self, parts: [&str; N]) -> bool {
        let add = |hash: Sha256, part: &str| {
            hash.chain_update((part.len() as u64).to_be_bytes()).chain_update(part)
        };
        let digest = parts.into_iter().fold(Sha256::new(), add).finalize().as_chunks().0[0];
        self.declared.insert(digest);
        !self.known.contains(&digest)
    }

    /// What to store with the new values. Empty if the file is as it was.
    pub(crate) fn into_update(self) -> Declarations {
        let digests = Vec::from_iter(self.declared.into_iter().flatten());
        if self.stored.get(&self.node).map_or(digests.is_empty(), |own| *own == digests) {
            return Declarations::new();
        }
        [(self.node, digests.clone()), (LATEST_DECLARATION, digests)].into()
    }
}
