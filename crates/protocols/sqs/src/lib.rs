//! The Amazon SQS API, in its JSON and Query protocols. The broker does the work.

mod actions;
mod batch;
mod body;
mod browser;
mod caller;
mod content;
mod error;
mod fields;
mod guard;
mod json;
mod lane_url;
mod leases;
mod move_tasks;
mod permissions;
mod protocol;
mod query;
mod queue_attributes;
mod queues;
mod receive;
mod send;
mod server;
mod service;
mod signature;
mod xml;

pub use server::SqsServer;
pub use service::SqsService;
