//! Weighted fair queuing of worker time between tenants, and headroom: how many workers to keep
//! free of noisy tenants. There is no I/O and no clock here.

mod fleet;
mod meter;
mod scheduler;
mod sharded_map;
mod tenant;
mod units;

pub use fleet::{Fleet, Headroom};
pub use scheduler::{FairScheduler, TenantFilter, Usage};
pub use sharded_map::ShardedMap;
pub use tenant::TenantClass;
pub use units::{TenantId, Weight};
