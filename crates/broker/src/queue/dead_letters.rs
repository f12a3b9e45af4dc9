//! Which queues send their dead letters to which, and the tasks that move them back.

use std::sync::Arc;

use fairtail_metadata::{Change, Link, Listing};
use futures_util::{StreamExt, TryStreamExt};
use uuid::Uuid;

use super::{Id, MoveTask, Queue, SettingsChange, TaskStatus};
use crate::{Broker, Error};

const ASKED_AT_ONCE: usize = 32;

impl Broker {
    /// The queues whose dead letters go to `target`, or may have gone there, by name. No queue is
    /// asked, so this holds while one is unavailable.
    pub fn linked_to(&self, target: &str) -> Vec<String> {
        let mut linked = self.catalogue.linked_to(target);
        linked.sort_unstable();
        linked
    }

    /// Up to `most` of the queues whose dead letters go to `target`, by name, from the first one
    /// past `after`.
    pub async fn dead_letter_sources(
        self: &Arc<Self>,
        target: &str,
        after: &str,
        most: usize,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>, Error> {
        self.refresh().await?;
        let mut linked = self.linked_to(target);
        linked.retain(|name| name.as_str() > after && is_wanted(name));
        let confirm = |name: String| async move {
            let described = async { self.queue(&name).await?.describe().await };
            match described.await {
                Err(Error::NotFound) => Ok(None),
                described => {
                    Ok((described?.settings.dead_letters.target == target).then_some(name))
                }
            }
        };
        let answers = futures_util::stream::iter(linked).map(confirm).buffered(ASKED_AT_ONCE);
        answers.try_filter_map(|name| std::future::ready(Ok(name))).take(most).try_collect().await
    }
}

impl Queue {
    /// The catalogue hears first, so that it lists every source and perhaps more.
    pub(super) async fn link_to(&self, target: &str) -> Result<(), Error> {
        let is_linked =
            |listing: Arc<Listing>| listing.links.last().is_some_and(|last| last == target);
        if !self.broker.catalogue.listing(self.log.id).is_some_and(is_linked) {
            self.broker
                .change(Change::Link(Link { log: self.log.id.0, target: target.into() }))
                .await?;
        }
        Ok(())
    }

    /// With no destination, each message goes back to the queue that it came from. That must be
    /// among the `origins`, if any are given.
    pub async fn start_move_task(
        &self,
        id: Id,
        destination: Option<String>,
        origins: Vec<String>,
        rate: Option<u32>,
    ) -> Result<(), Error> {
        self.change_task(MoveTask { id, destination, origins, rate, ..MoveTask::default() }).await
    }

    /// Starts a move task for one tenant, and returns how many messages that has here.
    pub async fn redrive_tenant(
        &self,
        tenant: &str,
        destination: Option<String>,
    ) -> Result<u64, Error> {
        let (id, tenant) = (Uuid::new_v4().into_bytes().into(), Some(tenant.into()));
        self.change_task(MoveTask { id, destination, tenant, ..MoveTask::default() }).await?;
        let tasks = self.describe().await?.settings.tasks;
        Ok(tasks.iter().find(|task| task.id == id).map_or(0, |task| task.to_move))
    }

    pub async fn cancel_move_task(&self, id: Id) -> Result<(), Error> {
        self.change_task(MoveTask {
            id,
            status: TaskStatus::Cancelling.into(),
            ..MoveTask::default()
        })
        .await
    }

    async fn change_task(&self, task: MoveTask) -> Result<(), Error> {
        self.configure(SettingsChange { task: Some(task), ..SettingsChange::default() }).await
    }
}
