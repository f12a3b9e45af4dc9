//! Creates, finds and deletes logs, so that every node sees the change once it is answered.

use std::sync::Arc;
use std::time::Duration;

use fairtail_log::LogId;
use fairtail_metadata::{self, Change, Command, Creation, Listing, LogKind, Outcome, Verdict};
use fairtail_raft::NodeId;
use futures_util::future::join_all;
use prost::Message;
use tokio::time::timeout;

use crate::call::{Attempt, Call};
use crate::registry::Log;
use crate::{Broker, Error, random};

const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(3);

fn changes_logs(change: &Change) -> bool {
    use Change::{Create, CreateSuper, Delete, DeleteSuper};
    matches!(change, Create(_) | Delete(_) | CreateSuper(_) | DeleteSuper(_))
}

impl Call for Command {
    const NUMBER: u8 = 1;
    type Output = Outcome;

    /// A file's users still apply, so that an admin can get in to read what is left.
    fn is_fenced_off(&self) -> bool {
        use Change::{AddUser, EditUser, RemoveUser};
        let is_refused =
            |c| changes_logs(c) || matches!(c, AddUser(_) | EditUser(_) | RemoveUser(_));
        self.change.as_ref().is_some_and(is_refused)
    }

    async fn run(self, broker: &Arc<Broker>, _: &Arc<Log>) -> Attempt<Outcome> {
        Ok(broker
            .catalogue_log
            .ask(fairtail_metadata::LOG, self.encoded_len(), |reply| (self, reply))
            .await?)
    }
}

/// Has a node apply the catalogue up to an index, and act on what that says of a log.
#[derive(Clone, Copy, Message)]
pub(crate) struct CatchUp {
    #[prost(uint64, tag = "1")]
    pub index: u64,
    #[prost(uint64, tag = "2")]
    pub log: u64,
}

impl Call for CatchUp {
    const NUMBER: u8 = 2;
    /// Whether the node is still removing the log, and so may still be uploading for it.
    type Output = bool;

    async fn run(self, broker: &Arc<Broker>, _: &Arc<Log>) -> Attempt<bool> {
        broker.reach(self.index).await?;
        broker.reconcile(LogId(self.log)).await?;
        Ok(broker.replica_manager.is_removing(LogId(self.log)))
    }
}

impl Broker {
    async fn reach(&self, index: u64) -> Result<(), Error> {
        let mut applied = self.catalogue.watch();
        let reached =
            timeout(CATCH_UP_TIMEOUT, applied.wait_for(|&applied| applied >= index)).await;
        reached.map(drop).map_err(|_| Error::Unavailable("this node's catalogue is behind".into()))
    }

    async fn command(self: &Arc<Self>, change: Option<Change>) -> Result<Outcome, Error> {
        // Made twice, these would report that they had nothing to do.
        let needs_token = change.as_ref().is_some_and(|c| c.is_of_users() || changes_logs(c));
        let token = if needs_token { u64::from_le_bytes(random()) } else { 0 };
        let outcome = self.call(&self.registry.catalogue, Command { change, token }).await?;
        self.reach(outcome.index).await.map(|()| outcome)
    }

    /// This node's catalogue has the change when this returns.
    pub(crate) async fn change(self: &Arc<Self>, change: Change) -> Result<Outcome, Error> {
        self.command(Some(change)).await
    }

    /// Brings this node's catalogue up to date.
    pub(crate) async fn refresh(self: &Arc<Self>) -> Result<(), Error> {
        if self.is_only_replica(&self.registry.catalogue) {
            return Ok(());
        }
        self.command(None).await.map(drop)
    }

    /// Returns whether the node is still removing the log. None if it has not caught up in time.
    pub(crate) async fn ask_to_catch_up(
        self: &Arc<Self>,
        node: NodeId,
        catch_up: CatchUp,
        time_limit: Duration,
    ) -> Option<bool> {
        let asked = self.attempt(node, &self.registry.catalogue, catch_up);
        timeout(time_limit, asked).await.ok()?.ok()
    }

    /// Has every live node catch up. Returns whether all have, and are done with the log.
    pub(crate) async fn spread(self: &Arc<Self>, catch_up: CatchUp) -> Result<bool, Error> {
        let peers = self.network.peers();
        let others = peers.0.keys().filter(|&&node| node != self.host.node);
        let asked = others.map(|&node| self.ask_to_catch_up(node, catch_up, CATCH_UP_TIMEOUT));
        let log = LogId(catch_up.log);
        let (here, others) = tokio::join!(self.reconcile(log), join_all(asked));
        here?;
        Ok(!self.replica_manager.is_removing(log)
            && others.iter().all(|&answer| answer == Some(false)))
    }

    pub(crate) async fn find(
        self: &Arc<Self>,
        kind: LogKind,
        name: &str,
    ) -> Result<Arc<Log>, Error> {
        let find = || self.log(self.catalogue.find(kind, name)?);
        if let Some(log) = find() {
            return Ok(log);
        }
        self.refresh().await?;
        find().ok_or(Error::NotFound)
    }

    /// Asks for a log on the nodes that are serving now. `leader` is zero for any of them.
    pub(crate) fn creation(&self, listing: Listing, leader: NodeId) -> Creation {
        let live = self.network.peers().serving().collect();
        Creation { listing, limit: self.limits.logs, live, leader }
    }

    /// Returns the log with this name, and whether this call made it. `leader` is zero for any node.
    pub(crate) async fn create(
        self: &Arc<Self>,
        listing: Listing,
        leader: NodeId,
    ) -> Result<(Arc<Log>, bool), Error> {
        let (kind, name, limit) = (listing.kind(), listing.name.clone(), self.limits.logs);
        if let Some(log) = self.catalogue.find(kind, &name).and_then(|id| self.log(id)) {
            return Ok((log, false));
        }
        self.space.admit(listing.first_state.len(), self.clock.now()).await?;
        let outcome = self.change(Change::Create(Box::new(self.creation(listing, leader)))).await?;
        let (log, verdict) = (LogId(outcome.id), outcome.verdict());
        if verdict == Verdict::Refused {
            return Err(Error::OverLimit(format!("there are already {limit} queues and streams")));
        }
        if verdict == Verdict::Changed {
            tracing::info!(?kind, ?name, %log, "created");
        }
        self.spread(CatchUp { index: outcome.index, log: log.0 }).await?;
        Ok((self.log(log).ok_or(Error::NotFound)?, verdict == Verdict::Changed))
    }

    pub(crate) async fn delete(self: &Arc<Self>, kind: LogKind, name: &str) -> Result<(), Error> {
        let log = self.find(kind, name).await?.id;
        let outcome = self.change(Change::Delete(log.0)).await?;
        self.spread(CatchUp { index: outcome.index, log: log.0 }).await?;
        if outcome.verdict() != Verdict::Changed {
            return Err(Error::NotFound);
        }
        tracing::info!(?kind, ?name, %log, "deleted");
        Ok(())
    }
}
