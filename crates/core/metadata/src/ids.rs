//! The ids that are the same in every cluster.

use fairtail_log::LogId;
use fairtail_machine::NodeId;

/// The catalogue's own log.
pub const LOG: LogId = LogId(0);
/// The node that founds a cluster or restores one.
pub const FOUNDER: NodeId = 1;
