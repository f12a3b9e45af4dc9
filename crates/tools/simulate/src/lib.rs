//! Runs the real queue on virtual time, to compare its isolation modes.
//!
//! A [`scenario`] or a [`trace`] gives a [`Workload`]. [`run`] plays it in one [`Mode`], and a
//! [`Report`] holds the figures of several, as a table or a [`chart`]. There is no I/O and no
//! clock here, so the same input always gives the same figures.

mod chart;
mod consumers;
mod engine;
mod fields;
mod noise;
mod outcome;
mod policy;
mod report;
pub mod scenario;
mod text;
pub mod trace;
pub mod values;
mod workload;

pub use chart::chart;
pub use consumers::{Consumer, Consumers};
pub use engine::run;
pub use outcome::{Outcome, TenantOutcome};
pub use policy::{Mode, Tags};
pub use report::{Report, table};
pub use text::{nearest, printable};
pub use workload::{Options, Workload};
