//! Finds a message by its id. Ids have no index, so this reads the log, a part at a time.

use fairtail_log::Record;
use fairtail_machine::Failure;
use fairtail_queue::api::{FindMessage, Message, Operation, Outcome, Peek, PeekedMessages};
use fairtail_tier::Cursor;
use prost::Message as _;

use crate::registry::LogHandle;
use crate::router::{Attempt, Router, read_failure, unexpected_outcome};

const MAX_BYTES_PER_CALL: u64 = 32 << 20;
/// Each entry starts with its length, and then with the key and the length of the id's field.
const ID_POSITION: usize = 6;

/// The outcome has the message without its body, or where to go on, or neither.
pub(super) async fn message(
    router: &Router,
    log: &LogHandle,
    wanted: FindMessage,
) -> Attempt<Outcome> {
    let ask = |operation| router.local.queues.ask(log.id, 0, operation);
    let Outcome::Count(oldest) = ask(Operation::GetOldestOffset(())).await? else {
        return Err(unexpected_outcome().into());
    };
    let view = log.replica().ok_or(Failure::NOT_LEADER)?.view;
    let (mut next, end) = (wanted.from.max(oldest), view.offsets().end);
    let mut cursor = Cursor::new(router.tier().clone(), view.clone(), next);
    let mut bytes = 0;
    // A cursor at the end of the log would wait for more.
    while next.max(view.offsets().start) < end && bytes < MAX_BYTES_PER_CALL {
        bytes += cursor.fill(usize::MAX).await.map_err(read_failure)?;
        for record in cursor.take(usize::MAX) {
            next = record.next_offset();
            let Some((offset, tenant)) = find_in(&record, &wanted.id) else { continue };
            let peek = Peek { tenant, max_messages: 1, from: offset };
            if let Outcome::Peeked(found) = ask(Operation::Peek(peek)).await?
                && found.messages.first().is_some_and(|message| message.key.offset == offset)
            {
                return Ok(Outcome::Peeked(PeekedMessages { next: None, ..found }));
            }
        }
    }
    let next = Some(next.max(view.offsets().start)).filter(|&next| next < end);
    Ok(Outcome::Peeked(PeekedMessages { messages: Vec::new(), next }))
}

/// The offset and the tenant of the record's message with this id.
fn find_in(record: &Record, id: &[u8]) -> Option<(u64, String)> {
    let has_id = |(entry, _): (&[u8], u32)| {
        entry.get(ID_POSITION..).is_some_and(|rest| rest.starts_with(id))
    };
    let position = record.payload.iter().position(has_id)?;
    let message = Message::decode(record.payload.body(position)?).ok()?;
    Some((record.first_offset + position as u64, message.tenant_name().into()))
}
