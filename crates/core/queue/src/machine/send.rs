//! Checks the messages of a send against the queue's limits, and adds them to the next record.

use fairtail_machine::{Leader, RequestId};
use sha2::{Digest, Sha256};

use super::state::{OnCommit, QueueMachine, millis};
use crate::api::{MessageHeader, Outcome, Reason, Refusal, SendBatch, Sent, Stored};
use crate::{Fingerprint, Id, Millis, Sends};

/// Fair order is not log order, and reading one message reads and checks its whole chunk.
const CHUNK_BYTES: usize = 64 * 1024;
/// Each entry of a chunk starts with its length.
const ENTRY_HEADER_BYTES: usize = 4;
/// About 80 bytes each. Five minutes of 15,000 sends a second fit.
const MAX_DEDUPLICATION_IDS: usize = 5_000_000;

impl QueueMachine {
    pub(super) fn send(&mut self, id: RequestId, batch: &SendBatch, leader: &mut dyn Leader) {
        let now = leader.now();
        let mut refusals = self.refuse_missing_ids(batch);
        let mut keys = Vec::new();
        if refusals.is_empty() {
            let mut bytes_left = batch.encoded.len() + ENTRY_HEADER_BYTES * batch.headers.len();
            for (position, (header, encoded)) in batch.iter().enumerate() {
                match self.check_limits(header, now).and_then(|()| self.throttle(header, now)) {
                    Ok(()) => {
                        self.draft_body(encoded, bytes_left, leader);
                        keys.extend(self.draft_header(header, batch.is_bound, now));
                    }
                    Err((reason, cause)) => refusals.push(Refusal::new(position, reason, cause)),
                }
                bytes_left -= encoded.len();
            }
        }
        if refusals.len() == batch.headers.len() {
            // There is nothing to commit, so a tenant that is throttled causes no fsync.
            self.reply_sent(id, refusals, &[]);
        } else {
            self.draft.on_commit.push(OnCommit::ReplySent { id, refusals, keys });
        }
    }

    /// Refuses the whole send if any of its messages lacks a deduplication id that it must have.
    fn refuse_missing_ids(&self, batch: &SendBatch) -> Vec<Refusal> {
        let lacks_id = |header: &MessageHeader| {
            header.deduplication.as_ref().is_some_and(|deduplication| deduplication.is_of_content)
        };
        if self.queue.settings().deduplicates_by_content || !batch.headers.iter().any(lacks_id) {
            return Vec::new();
        }
        let cause = "every message needs a deduplication id";
        let refuse = |position| Refusal::new(position, Reason::NoDeduplicationId, cause);
        (0..batch.headers.len()).map(refuse).collect()
    }

    fn check_limits(&self, header: &MessageHeader, now: Millis) -> Result<(), (Reason, String)> {
        // A message that another queue moves here has been acknowledged already.
        if header.moved_from.is_some() {
            return Ok(());
        }
        let (queue, settings) = (&self.queue, self.queue.settings());
        let max_bytes = settings.max_message_bytes;
        if header.size > max_bytes {
            let cause = format!("a message of this queue has at most {max_bytes} bytes");
            return Err((Reason::TooLarge, cause));
        }
        let max_delay = queue.max_delay_seconds();
        if let Some(delay) = header.delay_seconds.filter(|&delay| delay > max_delay) {
            return Err((
                Reason::DelayedTooLong,
                format!("{delay} is not between 0 and {max_delay}"),
            ));
        }
        let delay = millis(header.delay_seconds.unwrap_or(settings.delay_seconds));
        if let Some(max_age) = queue.max_age(&header.tenant).filter(|&max_age| delay >= max_age) {
            let cause = format!("the message would be shed first, at its max-age of {max_age} ms");
            return Err((Reason::DelayedTooLong, cause));
        }
        let max_tenants = self.config.max_tenants;
        if queue.tenants() as u64 >= max_tenants && !queue.has_tenant(&header.tenant) {
            let cause = format!("{max_tenants} tenants already have messages in this queue");
            return Err((Reason::TooManyTenants, cause));
        }
        if header.deduplication.is_some() && queue.deduplication_ids(now) >= MAX_DEDUPLICATION_IDS {
            let cause =
                format!("this queue has taken {MAX_DEDUPLICATION_IDS} messages in five minutes");
            return Err((Reason::Throttled, cause));
        }
        Ok(())
    }

    fn throttle(&mut self, header: &MessageHeader, now: Millis) -> Result<(), (Reason, String)> {
        if header.moved_from.is_some() {
            return Ok(());
        }
        self.queue.admit(&header.tenant, now).map_err(|cause| {
            self.throttled += 1;
            (Reason::Throttled, cause.to_string())
        })
    }

    fn draft_body(&mut self, encoded: &[u8], bytes_left: usize, leader: &mut dyn Leader) {
        let is_full =
            !self.draft.payload.has_room(1, ENTRY_HEADER_BYTES + encoded.len(), CHUNK_BYTES);
        if is_full {
            self.propose(leader);
        }
        if self.draft.payload.is_empty() {
            // Traffic that has filled one chunk is likely to fill the next.
            self.draft.payload.reserve(if is_full {
                CHUNK_BYTES
            } else {
                bytes_left.min(CHUNK_BYTES)
            });
        }
        self.draft.payload.push_body(encoded);
    }

    /// Adds the message to the command. Returns its deduplication key, if it has one.
    fn draft_header(&mut self, header: &MessageHeader, is_bound: bool, now: Millis) -> Option<Id> {
        let MessageHeader { tenant, moved_from, first_sent, deduplication, .. } = header;
        let settings = self.queue.settings();
        let delay = header.delay_seconds.unwrap_or(settings.delay_seconds);
        let due = if delay == 0 { 0 } else { now + millis(delay) };
        if moved_from.is_none() && deduplication.is_none() {
            self.draft.command.push_send(tenant, due);
            return None;
        }
        let fingerprint = deduplication.as_ref().map(|deduplication| {
            let is_per_group = settings.deduplicates_by_group || is_bound;
            // Neither a group nor an id has a space in it.
            let hash = Sha256::new()
                .chain_update(if is_per_group { tenant.as_str() } else { "" })
                .chain_update(" ")
                .chain_update(&deduplication.id);
            let key: [u8; 16] = *hash.finalize().first_chunk().expect("the hash is longer");
            Box::new(Fingerprint { key: key.into(), message: deduplication.message })
        });
        let key = fingerprint.as_ref().map(|fingerprint| fingerprint.key);
        self.draft.command.sends.push(Sends {
            tenant: tenant.clone(),
            count: 1,
            due,
            fingerprint,
            moved_from: *moved_from,
            first_sent: *first_sent,
        });
        key
    }

    /// A duplicate gets the id and the offset of its original.
    pub(super) fn reply_sent(&mut self, id: RequestId, refusals: Vec<Refusal>, keys: &[Id]) {
        let stored = |&key| match self.queue.original(key) {
            Some(first) => Stored { id: Some(first.fingerprint.message), offset: first.offset },
            // The same record has purged the queue.
            None => Stored { id: None, offset: self.queue.next_offset().saturating_sub(1) },
        };
        let sent = Sent { refusals, stored: keys.iter().map(stored).collect() };
        self.effects.reply(id, Outcome::Sent(sent));
    }
}
