//! Takes queue operations to their leaders, and does the I/O that a queue's machine cannot.

mod call;
mod find;
mod mover;
mod read;
mod receive;
mod tasks;

pub use call::execute;
pub(crate) use receive::serve_receive;
pub use receive::{Granted, Received, receive};
pub(crate) use tasks::start_task;
