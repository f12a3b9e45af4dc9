//! The admin port: the HTTP API, the console's files, health checks and Prometheus metrics.
//!
//! To add a route, write its handler under `api/` and list it in that module's `routes`. The
//! handler's types say how its request is parsed, and make its part of the OpenAPI document.

mod api;
mod console;
mod error;
mod guard;
mod lifecycle;
mod metrics;
mod request;
mod response;
mod routes;
mod server;

pub use lifecycle::Phase;
pub use metrics::Metrics;
pub use server::AdminServer;
