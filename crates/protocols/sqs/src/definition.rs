//! A queue as a request or the configuration file defines it: its name, attributes and tags.

use std::collections::BTreeMap;
use std::sync::Arc;

use fairtail_broker::Broker;
use fairtail_broker::queue::{Queue, SettingsChange, first_settings};

use crate::content::is_allowed_text;
use crate::error::{Error, Kind, invalid};
use crate::fields::{is_fifo, is_queue_name};
use crate::{equivalence, queue_attributes, redrive};

pub struct Definition {
    name: String,
    wanted: SettingsChange,
}

impl Definition {
    /// Checks all that needs no other queue.
    pub fn new(
        name: &str,
        attributes: &BTreeMap<String, String>,
        tags: BTreeMap<String, String>,
    ) -> Result<Self, Error> {
        let says_fifo = queue_attributes::says_fifo(attributes)?;
        if !is_queue_name(name) {
            return Err(invalid(
                "QueueName",
                "it is 1 to 80 letters, digits, hyphens or underscores, and .fifo for a FIFO queue",
            ));
        }
        if says_fifo != is_fifo(name) {
            return Err(invalid(
                "QueueName",
                "it ends in .fifo exactly when the attribute FifoQueue is true",
            ));
        }
        let wanted = SettingsChange {
            tags: checked_tags(tags)?,
            ..queue_attributes::parse(attributes, says_fifo)?
        };
        queue_attributes::check_together(&first_settings(says_fifo, &wanted, 0)?)?;
        Ok(Self { name: name.into(), wanted })
    }

    pub fn wanted(&self) -> &SettingsChange {
        &self.wanted
    }

    pub fn takes_dead_letters_of(&self, source: &str) -> bool {
        let policy = self.wanted.notes.get(redrive::ALLOW_POLICY);
        policy
            .and_then(|text| redrive::AllowPolicy::parse(text).ok())
            .is_none_or(|policy| policy.allows(source))
    }

    /// With the usual attributes. Its name says whether it is a FIFO queue.
    pub fn usual(name: &str, tags: BTreeMap<String, String>) -> Result<Self, Error> {
        let fifo = is_fifo(name).then(|| ("FifoQueue".into(), "true".into()));
        Self::new(name, &fifo.into_iter().collect(), tags)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// A queue that exists is left as it is.
    pub async fn create(&self, broker: &Arc<Broker>) -> Result<(), Error> {
        redrive::check_target(broker, &self.name, self.wanted.dead_letters.as_ref()).await?;
        redrive::check_shed_target(broker, &self.name, &self.wanted.tags).await?;
        let is_same_text =
            broker.queues.create(&self.name, is_fifo(&self.name), &self.wanted).await?;
        if !is_same_text && !equivalence::exists_alike(broker, &self.name, &self.wanted).await? {
            return Err(
                Kind::QueueNameExists.with("A queue of this name exists, with other attributes.")
            );
        }
        Ok(())
    }

    /// Creates each queue or changes it to match, and leaves alone what is not named. They may
    /// name each other as dead-letter queues, in any order. An error comes with its queue's name.
    pub async fn apply_all<'a>(
        all: &'a [Self],
        broker: &Arc<Broker>,
    ) -> Result<(), (&'a str, Error)> {
        for queue in all {
            let mut wanted = queue.wanted.clone();
            wanted.dead_letters = None;
            wanted.notes.remove(redrive::POLICY);
            let created = broker.queues.create(&queue.name, is_fifo(&queue.name), &wanted).await;
            created.map_err(|error| (queue.name(), error.into()))?;
        }
        for queue in all {
            queue.apply(broker).await.map_err(|error| (queue.name(), error))?;
        }
        Ok(())
    }

    async fn apply(&self, broker: &Arc<Broker>) -> Result<(), Error> {
        let (queue, wanted) = (broker.queues.get(&self.name).await?, &self.wanted);
        redrive::check_shed_target(broker, &self.name, &wanted.tags).await?;
        let settings = queue.describe().await?.settings;
        let has_tag = |(key, value)| settings.tags.get(key) == Some(value);
        if !equivalence::has_attributes(&settings, wanted) || !wanted.tags.iter().all(has_tag) {
            redrive::check_target(broker, &self.name, wanted.dead_letters.as_ref()).await?;
            configure(&queue, wanted.clone()).await?;
        }
        Ok(())
    }
}

/// Sets some of a queue's tags and removes others, in one change.
pub async fn retag(
    broker: &Arc<Broker>,
    name: &str,
    tags: BTreeMap<String, String>,
    removed_tags: Vec<String>,
) -> Result<(), Error> {
    let (queue, change) = tag_change(broker, name, tags, removed_tags).await?;
    configure(&queue, change).await
}

/// Checks a [`retag`] without making it, and returns how many messages it would drop.
pub async fn preview_retag(
    broker: &Arc<Broker>,
    name: &str,
    tags: BTreeMap<String, String>,
    removed_tags: Vec<String>,
) -> Result<u64, Error> {
    let (queue, change) = tag_change(broker, name, tags, removed_tags).await?;
    check_change(&queue, &change).await?;
    Ok(queue.dropped_by(change).await?)
}

async fn tag_change(
    broker: &Arc<Broker>,
    name: &str,
    tags: BTreeMap<String, String>,
    removed_tags: Vec<String>,
) -> Result<(Queue, SettingsChange), Error> {
    let (tags, queue) = (checked_tags(tags)?, broker.queues.get(name).await?);
    redrive::check_shed_target(broker, name, &tags).await?;
    Ok((queue, SettingsChange { tags, removed_tags, ..SettingsChange::default() }))
}

/// Makes a change, unless it would leave attributes that do not go together.
pub(crate) async fn configure(queue: &Queue, change: SettingsChange) -> Result<(), Error> {
    check_change(queue, &change).await?;
    Ok(queue.configure(change).await?)
}

async fn check_change(queue: &Queue, change: &SettingsChange) -> Result<(), Error> {
    change.check().map_err(fairtail_broker::Error::from)?;
    let mut settings = queue.describe().await?.settings;
    settings.change(change, 0).map_err(fairtail_broker::Error::from)?;
    queue_attributes::check_together(&settings)
}

/// They must read back over both protocols.
fn checked_tags(tags: BTreeMap<String, String>) -> Result<BTreeMap<String, String>, Error> {
    if !tags
        .iter()
        .all(|(key, value)| is_allowed_text(key.as_bytes()) && is_allowed_text(value.as_bytes()))
    {
        return Err(invalid("Tags", "a tag has a character that is not allowed"));
    }
    Ok(tags)
}
