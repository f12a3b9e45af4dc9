//! Checks the messages of a send against the queue's settings, and adds them to the next record.

use fairtail_log::Millis;
use fairtail_queue::{Fingerprint, Id, Sends};
use fairtail_raft::Leader;
use sha2::{Digest, Sha256};

use super::{QueueMachine, millis};
use crate::Error;
use crate::queue::message::Encoded;
use crate::queue::{Outgoing, Reason, Refusal, Sent, Stored};

/// Fair order is not log order, and reading one message reads and checks its whole chunk.
const CHUNK_BYTES: usize = 64 * 1024;
/// About 80 bytes each. Five minutes of 15,000 sends a second fit.
const MAX_DEDUPLICATION_IDS: usize = 5_000_000;

impl QueueMachine {
    /// Returns also the deduplication key of each message taken, if they have them.
    pub(super) fn send(
        &mut self,
        outgoing: &Outgoing,
        leader: &mut Leader<'_>,
    ) -> Result<(Vec<Refusal>, Vec<Id>), Error> {
        let is_by_content =
            |message: &Encoded| message.identity.as_ref().is_some_and(|id| id.is_of_content);
        if !self.queue.settings().deduplicates_by_content
            && outgoing.messages.iter().any(is_by_content)
        {
            let cause = "A message needs a MessageDeduplicationId, unless its queue has ContentBasedDeduplication.";
            return Err(Error::Invalid(cause.into()));
        }
        let (mut refused, mut keys, mut rest) = (Vec::new(), Vec::new(), outgoing.encoded.len());
        for (n, (message, encoded)) in outgoing.iter().enumerate() {
            if let Some((reason, cause)) = self
                .objection(message, leader.now())
                .or_else(|| self.throttle(message, leader.now()))
            {
                refused.push(Refusal::new(n, reason, cause));
            } else {
                let is_full = !self.draft.payload.has_room(1, 4 + encoded.len(), CHUNK_BYTES);
                if is_full {
                    self.propose(leader);
                }
                if self.draft.payload.is_empty() {
                    // What has filled one chunk is likely to fill the next.
                    let bytes =
                        if is_full { CHUNK_BYTES } else { rest + 4 * outgoing.messages.len() };
                    self.draft.payload.reserve(bytes.min(CHUNK_BYTES));
                }
                self.draft.payload.push_body(encoded);
                keys.extend(self.describe(message, outgoing.is_bound, leader.now()));
            }
            rest -= encoded.len();
        }
        Ok((refused, keys))
    }

    fn objection(&self, message: &Encoded, now: Millis) -> Option<(Reason, String)> {
        let (queue, most_tenants) = (&self.queue, self.broker.limits.tenants);
        let (most_bytes, longest_delay) =
            (queue.settings().max_message_bytes, queue.longest_delay_seconds());
        // One that another queue moves here has been acknowledged already.
        if message.arrival.is_some() {
            None
        } else if message.size > most_bytes {
            Some((
                Reason::TooLarge,
                format!("a message of this queue has at most {most_bytes} bytes"),
            ))
        } else if let Some(delay) = message.delay_seconds.filter(|&delay| delay > longest_delay) {
            Some((Reason::DelayedTooLong, format!("{delay} is not between 0 and {longest_delay}")))
        } else if let Some(max_age) = queue.max_age(&message.tenant).filter(|&max_age| {
            millis(message.delay_seconds.unwrap_or(queue.settings().delay_seconds)) >= max_age
        }) {
            let cause = format!("the message would be shed first, at its max-age of {max_age} ms");
            Some((Reason::DelayedTooLong, cause))
        } else if queue.tenants() as u64 >= most_tenants && !queue.has_tenant(&message.tenant) {
            Some((
                Reason::TooManyTenants,
                format!("{most_tenants} tenants already have messages in this queue"),
            ))
        } else if message.identity.is_some()
            && queue.deduplication_ids(now) >= MAX_DEDUPLICATION_IDS
        {
            Some((
                Reason::Throttled,
                format!("this queue has taken {MAX_DEDUPLICATION_IDS} messages in five minutes"),
            ))
        } else {
            None
        }
    }

    fn throttle(&mut self, message: &Encoded, now: Millis) -> Option<(Reason, String)> {
        let cause =
            message.arrival.is_none().then(|| self.queue.admit(&message.tenant, now))?.err()?;
        self.throttled += 1;
        Some((Reason::Throttled, cause.to_string()))
    }

    /// Adds the message to the command. Returns its deduplication key, if it has one.
    fn describe(&mut self, message: &Encoded, is_bound: bool, now: Millis) -> Option<Id> {
        let (Encoded { tenant, arrival, first_sent, identity, .. }, settings) =
            (message, self.queue.settings());
        let delay = message.delay_seconds.unwrap_or(settings.delay_seconds);
        let due = if delay == 0 { 0 } else { now + millis(delay) };
        if arrival.is_none() && identity.is_none() {
            self.draft.command.push_send(tenant, due);
            return None;
        }
        let fingerprint = identity.as_ref().map(|identity| {
            // Neither a group nor an id has a space in it.
            let scope =
                if settings.deduplicates_by_group || is_bound { tenant.as_str() } else { "" };
            let hash = Sha256::new()
                .chain_update(scope)
                .chain_update(" ")
                .chain_update(&identity.deduplication_id);
            let key: [u8; 16] = *hash.finalize().first_chunk().expect("the hash is longer");
            Box::new(Fingerprint { key: key.into(), message: identity.message })
        });
        let key = fingerprint.as_ref().map(|fingerprint| fingerprint.key);
        let (tenant, arrival, first_sent) = (tenant.clone(), *arrival, *first_sent);
        self.draft.command.sends.push(Sends {
            tenant,
            count: 1,
            due,
            fingerprint,
            arrival,
            first_sent,
        });
        key
    }

    /// A duplicate is answered as its original was.
    pub(super) fn sent(&self, refusals: Vec<Refusal>, keys: &[Id]) -> Sent {
        let stored = |&key| match self.queue.original(key) {
            Some(first) => Stored { id: Some(first.fingerprint.message), offset: first.offset },
            // A purge has come with it.
            None => Stored { id: None, offset: self.queue.next_offset().saturating_sub(1) },
        };
        Sent { refusals, stored: keys.iter().map(stored).collect() }
    }
}
