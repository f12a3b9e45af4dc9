//! Cuts a stored chunk into chunks that fit a consumer's frames.

use fairtail_log::Record;

/// One message or sub-batch is never cut, whatever its size.
pub(super) fn fits(record: &Record, max_bytes: usize) -> bool {
    record.payload.data.len() <= max_bytes || record.payload.entries <= 1
}

/// The same record always gives the same pieces, so a reader that reads it again can skip some.
pub(super) fn split(record: &Record, max_bytes: usize) -> Vec<Record> {
    let mut pieces = Vec::new();
    let mut start = 0;
    let mut first_offset = record.first_offset;
    let mut unsplit = record.payload.iter().peekable();
    while unsplit.peek().is_some() {
        let mut bytes = 0;
        let mut entries = 0;
        let mut messages = 0;
        while let Some((entry, count)) =
            unsplit.next_if(|(entry, _)| entries == 0 || bytes + entry.len() <= max_bytes)
        {
            bytes += entry.len();
            entries += 1;
            messages += count;
        }
        let payload = record.payload.slice(start..start + bytes, entries, messages);
        pieces.push(Record { first_offset, payload, ..record.clone() });
        start += bytes;
        first_offset += u64::from(messages);
    }
    pieces
}
