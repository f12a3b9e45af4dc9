//! TLS for a node's ports, between nodes, and for the commands that dial a server.
//!
//! A connection takes the certificates that are current at its handshake, and keeps them.

mod acceptor;
mod certificates;
mod connector;
mod mutual;
mod pem;
mod provider;

pub use acceptor::{Accepted, Acceptor, Socket};
pub use certificates::{CertificatePaths, Certificates};
pub use connector::Connector;
