//! Weighted fair queuing of worker time between tenants, and a model of the consumers, by which
//! noisy tenants are paced and workers are kept free. There is no I/O and no clock here.

mod fleet;
mod meter;
mod scheduler;
mod sharded_map;
mod tenant;
mod units;

pub use fleet::{
    ANONYMOUS, BackoffChange, ConsumerId, DeliveryId, Ending, Fleet, Headroom, Job, Poll,
};
pub use scheduler::{FairScheduler, TenantFilter, Usage};
pub use sharded_map::ShardedMap;
pub use tenant::TenantClass;
pub use units::{TenantId, Weight};
