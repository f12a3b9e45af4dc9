//! Converts between a log's records and Raft's entries. The payload is an entry's data, shared
//! and not copied; the rest travels as its context:
//!
//! ```text
//! kind u8 | time u64 | entries u16 | messages u32 | payload checksum u32 | filter's length u8
//! | filter | command
//! ```

use bytes::{Buf, BufMut, Bytes};
use fairtail_log::{Damage, Kind, Millis, Payload, Position, Record};
use raft::eraftpb::{Entry, EntryType};

const FIXED_BYTES: usize = 20;

pub(crate) fn new(kind: Kind, time: Millis, command: &[u8], payload: Payload) -> Entry {
    let mut context = Vec::with_capacity(FIXED_BYTES + payload.filter.len() + command.len());
    context.put_u8(kind as u8);
    context.put_u64(time);
    context.put_u16(payload.entries);
    context.put_u32(payload.messages);
    context.put_u32(payload.checksum);
    context.put_u8(payload.filter.len() as u8);
    context.put_slice(&payload.filter);
    context.put_slice(command);
    Entry {
        entry_type: type_of(kind),
        data: payload.data,
        context: context.into(),
        ..Entry::default()
    }
}

/// Raft lets one change of members be pending at a time, and holds elections back for it.
fn type_of(kind: Kind) -> EntryType {
    if kind == Kind::Members { EntryType::EntryConfChange } else { EntryType::EntryNormal }
}

/// Checks and builds an entry that another replica sent.
pub(crate) fn from_parts(
    index: u64,
    term: u64,
    context: Bytes,
    data: Bytes,
) -> Result<Entry, Damage> {
    let entry = Entry { index, term, context, data, ..Entry::default() };
    let kind = to_record(&entry, Position::default())?.kind;
    Ok(Entry { entry_type: type_of(kind), ..entry })
}

pub(crate) fn from_record(record: Record) -> Entry {
    let entry = new(record.kind, record.time, &record.command, record.payload);
    Entry { index: record.index, term: record.term, ..entry }
}

/// The record for the entry that follows `before`. Offsets are assigned here, by position, so
/// every replica arrives at the same ones.
pub(crate) fn to_record(entry: &Entry, before: Position) -> Result<Record, Damage> {
    let mut record = Record {
        index: entry.index,
        term: entry.term,
        kind: Kind::Empty,
        time: before.time,
        first_offset: before.next_offset,
        payload: Payload::default(),
        command: Bytes::new(),
    };
    if !entry.context.is_empty() {
        let mut fixed = entry.context.get(..FIXED_BYTES).ok_or(Damage::Truncated)?;
        record.kind = fixed.get_u8().try_into()?;
        record.time = fixed.get_u64().max(before.time);
        let command_at = FIXED_BYTES + usize::from(entry.context[FIXED_BYTES - 1]);
        let filter = entry.context.get(FIXED_BYTES..command_at).ok_or(Damage::Truncated)?;
        record.payload = Payload {
            filter: entry.context.slice_ref(filter),
            data: entry.data.clone(),
            entries: fixed.get_u16(),
            messages: fixed.get_u32(),
            checksum: fixed.get_u32(),
        };
        record.command = entry.context.slice(command_at..);
    }
    Ok(record)
}
