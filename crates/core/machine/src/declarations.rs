//! The record of what each node's configuration file last declared.

use std::collections::BTreeMap;

use crate::NodeId;

/// Digests of the declared values, by node. [`LATEST_DECLARATION`] has the newest of them again.
pub type Declarations = BTreeMap<NodeId, Vec<u8>>;

/// No node has this id.
pub const LATEST_DECLARATION: NodeId = 0;
const MAX_NODES: usize = 16;

/// Node ids only grow, so the lowest are the likeliest to have left the cluster.
pub fn record_declarations(record: &mut Declarations, update: &Declarations) {
    record.extend(update.clone());
    while record.len() > MAX_NODES
        && let Some(&oldest) = record.keys().find(|node| !update.contains_key(node))
    {
        record.remove(&oldest);
    }
}
