//! Declares, finds and deletes queues and streams.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use fairtail_machine::Error;
use fairtail_node::exchanges::{Endpoint, Target};
use fairtail_node::transient::{self, TransientEntry};
use fairtail_node::{Session, random_bytes, random_u64};
use fairtail_queue::{Attribute, Declaration, QueueType, SHED_TO, Settings, SettingsChange};
use fairtail_routing::{Destination, QualifiedName};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::arguments::{self, DEAD_LETTER_EXCHANGE, QUEUE_TYPE, Wanted};
use super::{Client, Handle, Refused};
use crate::audit::Subject;
use crate::users::Verb;

/// The queue from which a caller takes its replies. Its own name for it is longer.
pub const REPLY_TO: &str = "amq.rabbitmq.reply-to";
const GENERATED_PREFIX: &str = "amq.gen-";
/// The note that holds a digest of the `fairtail:` arguments that a queue was last declared with.
const DECLARED_TAGS: &str = "amqp-declared-tags";
/// Another client may create or delete the queue between a look and a change.
const MAX_ATTEMPTS: u64 = 8;
const MAX_BACKOFF_MS: u64 = 2000;

#[derive(Default)]
pub struct QueueRequest {
    /// Empty for one that the server makes up.
    pub name: String,
    pub is_durable: bool,
    pub is_exclusive: bool,
    pub is_auto_delete: bool,
    /// Sorted by name.
    pub arguments: Vec<Attribute>,
}

/// Nobody can guess such a name, so knowing it is permission enough.
fn is_generated(name: &str) -> bool {
    name.starts_with(GENERATED_PREFIX) || name.starts_with(REPLY_TO)
}

fn is_transient(declaration: &Declaration) -> bool {
    declaration.is_exclusive || declaration.is_auto_delete && !declaration.is_durable
}

fn random_token() -> String {
    URL_SAFE_NO_PAD.encode(random_bytes::<16>())
}

impl Client {
    /// Returns the queue, and whether this call made it. Declaring what exists needs no more
    /// permission than using it, since frameworks declare at every start.
    pub async fn declare_queue(&self, request: &QueueRequest) -> Result<(Handle, bool), Refused> {
        let is_named = !request.name.is_empty();
        let name = if is_named {
            request.name.clone()
        } else {
            format!("{GENERATED_PREFIX}{}", random_token())
        };
        let invalid = |cause| {
            Refused::Precondition(format!("{cause}, for {}", self.describe("queue", &name)))
        };
        let wanted = arguments::parse(request).map_err(invalid)?;
        self.check_queue(Verb::Look, &name)?;
        let mut is_new = false;
        for attempt in 0..=MAX_ATTEMPTS {
            if let Some(endpoint) = self.lookup(&name, matches!(wanted, Wanted::Stream(_))) {
                self.check_equivalent(&name, &endpoint, &wanted).await?;
                let Some(handle) = self.handle(endpoint.destination()) else { continue };
                if let (Wanted::Queue(_, tags), false) = (&wanted, is_new) {
                    self.redeclare_tags(&name, &handle, tags).await?;
                }
                return Ok((handle, is_new));
            }
            // The last turn only looks, so that no queue is created and then reported as an error.
            if attempt == MAX_ATTEMPTS {
                break;
            }
            if is_named {
                self.check_new_name("queue", &name)?;
            }
            // Messages that another queue moves in pass no limit, so only a manager may set that up.
            let moves_messages = [DEAD_LETTER_EXCHANGE, SHED_TO]
                .iter()
                .any(|name| Attribute::find(&request.arguments, name).is_some());
            if is_named || !request.is_exclusive || moves_messages {
                self.check(Verb::Manage, "queue", &name)?;
            }
            let began = tokio::time::Instant::now();
            is_new = self.create(&name, &wanted).await?;
            if !is_new && matches!(&wanted, Wanted::Queue(queue, _) if is_transient(queue)) {
                // Two nodes that declared one transient name have both withdrawn, and must not meet
                // again. So the backoff grows with the time that an attempt takes.
                let took = began.elapsed().as_millis() as u64;
                let window = (took.max(2) << (attempt + 1)).min(MAX_BACKOFF_MS);
                tokio::time::sleep(Duration::from_millis(random_u64() % window)).await;
            }
        }
        Err(Refused::Unavailable(format!(
            "{} keeps being created and deleted",
            self.describe("queue", &name)
        )))
    }

    async fn create(&self, name: &str, wanted: &Wanted) -> Result<bool, Refused> {
        let key = self.key(name);
        let (declaration, tags) = match wanted {
            Wanted::Stream(settings) => {
                let audited = self
                    .audit("stream.create", Some(Subject::Stream(key.clone())), Value::Null)
                    .await;
                return Ok(audited.end(self.broker.streams.create(&key, *settings).await).await?
                    == crate::stream::Created::New);
            }
            Wanted::Queue(declaration, tags) => (Declaration::clone(declaration), tags),
        };
        if let Some(exchange) = &declaration.dead_letter_exchange {
            // Otherwise a queue would let its owner publish anywhere.
            match (exchange.as_str(), &declaration.dead_letter_key) {
                ("", Some(queue)) => self.check_queue(Verb::Send, queue)?,
                (exchange, _) => self.check_forwarding_to(exchange)?,
            }
        }
        let settings = self.first_settings(name, &declaration, tags)?;
        self.check_shed_target(tags)?;
        if is_transient(&declaration) {
            let session = self.session().await?;
            let connection = if declaration.is_exclusive { self.connection } else { 0 };
            let entry = TransientEntry { id: session.new_id(), name: key, declaration, connection };
            return Ok(transient::create(self.router(), &session, entry, settings).await?);
        }
        let audited =
            self.audit("queue.create", Some(Subject::Queue(key.clone())), Value::Null).await;
        Ok(audited.end(self.broker.queues.create_with(&key, settings).await).await?.1)
    }

    /// Refuses what a new queue cannot have.
    pub(super) fn first_settings(
        &self,
        name: &str,
        declaration: &Declaration,
        tags: &BTreeMap<String, String>,
    ) -> Result<Settings, Refused> {
        if name.ends_with(".fifo") && !is_transient(declaration) {
            return Err(Refused::Precondition(
                "a name that ends in .fifo is for a FIFO queue, which is created over SQS".into(),
            ));
        }
        let now = self.router().now();
        let mut settings = Settings::of_declared(declaration.clone(), now);
        let change = self.tag_change(tags);
        change.check().and_then(|()| settings.change(&change, now)).map_err(Error::from)?;
        Ok(settings)
    }

    fn tag_change(&self, tags: &BTreeMap<String, String>) -> SettingsChange {
        let digest = || URL_SAFE_NO_PAD.encode(Sha256::digest(format!("{tags:?}")));
        let notes = (!tags.is_empty()).then(|| (DECLARED_TAGS.into(), digest()));
        let mut tags = tags.clone();
        if let Some(target) = tags.get_mut(SHED_TO) {
            *target = self.key(target.trim());
        }
        SettingsChange { tags, notes: notes.into_iter().collect(), ..SettingsChange::default() }
    }

    fn check_shed_target(&self, tags: &BTreeMap<String, String>) -> Result<(), Refused> {
        tags.get(SHED_TO).map_or(Ok(()), |name| self.check(Verb::Send, "queue", name.trim()))
    }

    /// Arguments that have changed since the last declaration are applied. Otherwise the queue keeps
    /// what an operator has set since.
    async fn redeclare_tags(
        &self,
        name: &str,
        handle: &Handle,
        tags: &BTreeMap<String, String>,
    ) -> Result<(), Refused> {
        let change = self.tag_change(tags);
        if tags.is_empty()
            || handle.describe().await?.settings.note(DECLARED_TAGS) == change.notes[DECLARED_TAGS]
        {
            return Ok(());
        }
        self.check(Verb::Manage, "queue", name)?;
        self.check_shed_target(tags)?;
        let subject = handle.log().map(|_| Subject::Queue(self.key(name)));
        let audited = self.audit("queue.set-policy", subject, Value::Null).await;
        Ok(audited.end(handle.configure(change).await).await?)
    }

    pub(super) async fn check_equivalent(
        &self,
        name: &str,
        endpoint: &Endpoint,
        wanted: &Wanted,
    ) -> Result<(), Refused> {
        self.check_owner(name, endpoint)?;
        let other_type = |received, current| {
            Err(self.inequivalent("queue", name, QUEUE_TYPE, received, current))
        };
        match wanted {
            Wanted::Stream(_) if !endpoint.is_stream() => other_type("'stream'", "a queue"),
            Wanted::Queue(..) if endpoint.is_stream() => other_type("a queue", "'stream'"),
            Wanted::Stream(settings) => {
                match self.broker.streams.get(endpoint.key()).await?.has_had(settings).await? {
                    true => Ok(()),
                    false => Err(Refused::Inequivalent(format!(
                        "inequivalent args for {}",
                        self.describe("stream", name)
                    ))),
                }
            }
            Wanted::Queue(wanted, _) => {
                // A queue that was made over SQS is durable, has no arguments, and is of either type.
                let plain = Declaration {
                    queue_type: wanted.queue_type,
                    is_durable: true,
                    ..Declaration::default()
                };
                let current = endpoint.declaration().unwrap_or(&plain);
                if wanted.is_exclusive != current.is_exclusive {
                    return Err(self.locked(name));
                }
                match arguments::difference(wanted, current) {
                    Some((what, received, current)) => {
                        Err(self.inequivalent("queue", name, &what, &received, &current))
                    }
                    None => Ok(()),
                }
            }
        }
    }

    fn locked(&self, name: &str) -> Refused {
        let queue = self.describe("queue", name);
        Refused::Locked(format!(
            "cannot obtain exclusive access to locked {queue}: it is another connection's, or was declared otherwise"
        ))
    }

    /// A caller with no connection is an operator's tool, and may use any exclusive queue.
    fn check_owner(&self, name: &str, endpoint: &Endpoint) -> Result<(), Refused> {
        match endpoint {
            Endpoint::Transient(entry)
                if ![0, self.connection].contains(&entry.connection) && self.connection != 0 =>
            {
                Err(self.locked(name))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_queue(&self, verb: Verb, name: &str) -> Result<(), Refused> {
        // A monitor can list generated names, so it proves nothing by knowing one.
        let is_secret = || !self.access.is_monitor() || verb == Verb::Look || self.owns(name);
        match self.check(verb, "queue", name) {
            Err(_) if is_generated(name) && is_secret() => Ok(()),
            checked => checked,
        }
    }

    fn owns(&self, name: &str) -> bool {
        let is_own = |endpoint| match endpoint {
            Endpoint::Transient(entry) => entry.connection == self.connection,
            _ => false,
        };
        self.connection != 0 && (name == REPLY_TO || self.lookup(name, false).is_some_and(is_own))
    }

    /// A queue comes before a stream of the same name, unless the caller has asked for a stream.
    pub(super) fn lookup(&self, name: &str, prefers_stream: bool) -> Option<Endpoint> {
        let (key, view) = (self.key(name), self.router().routing());
        prefers_stream.then(|| view.find_stream(&key)).flatten().or_else(|| view.find(&key))
    }

    /// Finds a queue or a stream that the client may use in this way.
    pub async fn queue(
        &self,
        verb: Verb,
        name: &str,
        prefers_stream: bool,
    ) -> Result<Handle, Refused> {
        self.check_queue(verb, name)?;
        if let Some(reply_queue) = self.reply_queue(name) {
            return if verb == Verb::Look { Ok(reply_queue) } else { Err(self.locked(name)) };
        }
        if self.lookup(name, prefers_stream).is_none() {
            self.router().sync_catalogue().await?;
        }
        let endpoint =
            self.lookup(name, prefers_stream).ok_or_else(|| self.missing("queue", name))?;
        self.check_owner(name, &endpoint)?;
        if endpoint.is_stream() && !self.access.allows_stream(verb, &self.virtual_host, name) {
            return Err(self.denied(verb, "stream", name));
        }
        self.handle(endpoint.destination()).ok_or_else(|| self.missing("queue", name))
    }

    /// For a destination that a message has been routed to. None if it has been deleted.
    pub fn handle(&self, destination: Destination) -> Option<Handle> {
        let endpoint = self.router().routing().endpoint(destination)?;
        Some(Handle::new(self, Target::of(self.router(), destination)?, endpoint))
    }

    /// The virtual host's queues and streams that the client may see, by name.
    pub fn queues(&self) -> Vec<Endpoint> {
        let mut all: Vec<_> = self.router().routing().endpoints().collect();
        all.retain(|one| {
            let name = QualifiedName::from_key(one.key());
            name.virtual_host == &*self.virtual_host
                && (self.access.is_monitor() || self.access.allows_named(Verb::Look, name))
        });
        all.sort_by(|a, b| {
            QualifiedName::from_key(a.key()).name.cmp(QualifiedName::from_key(b.key()).name)
        });
        all
    }

    /// Returns how many messages were waiting in it. A missing queue had none.
    pub async fn delete_queue(
        &self,
        name: &str,
        if_unused: bool,
        if_empty: bool,
    ) -> Result<u64, Refused> {
        let delete = async {
            let queue = self.queue(Verb::Manage, name, false).await?;
            let depth = match queue.depth(false).await {
                // A queue that has lost its replicas can still be deleted.
                Err(Error::Unavailable(_)) if !if_unused && !if_empty => Default::default(),
                depth => depth?,
            };
            if if_unused && depth.subscribers > 0 {
                return Err(Refused::Precondition(format!(
                    "{} in use",
                    self.describe("queue", name)
                )));
            }
            if if_empty && depth.visible + depth.delayed > 0 {
                return Err(Refused::Precondition(format!(
                    "{} not empty",
                    self.describe("queue", name)
                )));
            }
            let (action, subject) = match queue.endpoint.is_stream() {
                true => ("stream.delete", Subject::StreamAndMessages(self.key(name))),
                false => ("queue.delete", Subject::QueueAndMessages(self.key(name))),
            };
            let audited = self.audit(action, queue.log().map(|_| subject), Value::Null).await;
            audited.end(queue.delete().await).await?;
            Ok(depth.visible)
        };
        match delete.await {
            Err(Refused::NotFound(_)) => Ok(0),
            deleted => deleted,
        }
    }

    /// For a queue that the client may manage. Returns how many messages it dropped.
    pub async fn purge(&self, queue: &Handle) -> Result<u64, Error> {
        let subject = queue.log().map(|_| Subject::QueueAndMessages(queue.endpoint.key().into()));
        self.audit("queue.purge", subject, Value::Null).await.end(queue.purge().await).await
    }

    /// A queue for one channel's replies. No other node is told of it: its name says where it is.
    pub fn create_reply_queue(&self, session: &Session) -> Result<Handle, Error> {
        let id = session.new_id();
        let entry = self.reply_entry(id, &format!("{REPLY_TO}.{id:x}.{}", random_token()));
        let settings = Settings::of_declared(entry.declaration.clone(), self.router().now());
        transient::create_unlisted(self.router(), session, entry.clone(), settings)?;
        Ok(self.unlisted(entry))
    }

    /// None unless the name has the form of a reply queue's. The queue itself may be gone.
    pub fn reply_queue(&self, name: &str) -> Option<Handle> {
        let (id, _) = name.strip_prefix(REPLY_TO)?.strip_prefix('.')?.split_once('.')?;
        Some(self.unlisted(self.reply_entry(u64::from_str_radix(id, 16).ok()?, name)))
    }

    fn reply_entry(&self, id: u64, name: &str) -> TransientEntry {
        let declaration = Declaration {
            queue_type: QueueType::Classic.into(),
            is_auto_delete: true,
            ..Declaration::default()
        };
        TransientEntry { id, name: self.key(name), declaration, connection: 0 }
    }

    fn unlisted(&self, entry: TransientEntry) -> Handle {
        Handle::new(
            self,
            Target::Transient(entry.id, Some(entry.name.clone())),
            Endpoint::Transient(Arc::new(entry)),
        )
    }
}
