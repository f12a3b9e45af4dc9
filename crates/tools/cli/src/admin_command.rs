//! The commands that call a node's admin API.

use clap::Subcommand;

use crate::failure::Outcome;
use crate::{
    audit, backup, cluster, connections, definitions, exchanges, messages, plans, queues, streams,
    tenants, topics, trash, users,
};

#[derive(Subcommand)]
pub enum AdminCommand {
    /// See and change queues and their policies
    Queues(queues::Queues),
    /// Find a queue's noisy tenant, and limit, pause, inspect, purge, redrive or erase it
    Tenants(tenants::Tenants),
    /// See and change the plans that tenants can be assigned
    Plans(plans::Plans),
    /// Find one message of a queue by its id, and delete or redrive it
    Messages(messages::Messages),
    /// See and change topics and their subscriptions, publish, and replay an archive
    Topics(topics::Topics),
    /// See and change exchanges and their bindings
    Exchanges(exchanges::Exchanges),
    /// Import the exchanges, queues and bindings of a RabbitMQ
    Definitions(definitions::Definitions),
    /// See, change, read and write streams
    Streams(streams::Streams),
    /// See and change super streams and their partitions
    SuperStreams(streams::super_streams::SuperStreams),
    /// List clients' connections, publishers and consumers, and close a connection
    Connections(connections::Connections),
    /// See and change who may do what
    Users(users::Users),
    /// See and change a cluster, or start one to try
    Cluster(cluster::Cluster),
    /// Copy a running cluster to another object store, or restore one queue or stream from there
    Backup(backup::Backup),
    /// List the deleted queues and streams, bring one back, or delete them for good
    Trash(trash::Trash),
    /// Show who has changed, read or purged what, and the logins that have failed
    Audit(audit::Audit),
}

impl AdminCommand {
    pub async fn run(self) -> Outcome {
        match self {
            Self::Queues(flags) => queues::run(flags).await,
            Self::Tenants(flags) => tenants::run(flags).await,
            Self::Plans(flags) => plans::run(flags).await,
            Self::Messages(flags) => messages::run(flags).await,
            Self::Topics(flags) => topics::run(flags).await,
            Self::Exchanges(flags) => exchanges::run(flags).await,
            Self::Definitions(flags) => definitions::run(flags).await,
            Self::Streams(flags) => streams::run(flags).await,
            Self::SuperStreams(flags) => streams::super_streams::run(flags).await,
            Self::Connections(flags) => connections::run(flags).await,
            Self::Users(flags) => users::run(flags).await,
            Self::Cluster(flags) => cluster::run(flags).await,
            Self::Backup(flags) => backup::run(flags).await,
            Self::Trash(flags) => trash::run(flags).await,
            Self::Audit(flags) => audit::run(flags).await,
        }
    }
}
