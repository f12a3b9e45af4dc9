//! Shares what a node has among its users, logs and tenants, so that each waits only for itself.

mod cpu;
mod fair_queue;
mod memory;
mod quotas;

pub use cpu::{CpuScheduler, Flow};
pub(crate) use memory::{FairBudget, MemoryPermit};
pub use quotas::{ConnectionSlot, Meter, Usage, UserUsage};
pub(crate) use quotas::{GetUsage, exchange_usage};
