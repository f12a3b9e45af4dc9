//! Converts between a stream's chunks and single messages.

use std::time::Duration;

use fairtail_broker::Error;
use fairtail_broker::stream::{Batch, Payload, PayloadBuilder, ReadError, Record, Start, Stream};
use fairtail_stream_codec::amqp;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

/// A longer body is truncated, and a page ends once its bodies add up to this.
const MAX_BODY_BYTES: usize = 1 << 20;
/// For reading messages that exist, but may have to come from the object store.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const SUB_BATCH_HEADER_BYTES: usize = 11;

#[derive(Clone, Copy)]
pub(super) enum ReadFrom {
    /// This offset, or the nearest that the stream has.
    Offset(u64),
    /// This many messages before the end.
    BeforeEnd(u64),
}

pub(super) struct MessagePage {
    pub messages: Vec<DecodedMessage>,
    /// Where the next page starts.
    pub next_offset: u64,
    /// Where the stream ended when this was read.
    pub end_offset: u64,
}

pub(super) struct DecodedMessage {
    pub offset: u64,
    /// When its chunk was written, in milliseconds.
    pub time: u64,
    pub form: MessageFormat,
    pub body: Vec<u8>,
    /// The size before any truncation.
    pub body_bytes: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum MessageFormat {
    /// The body is that of an AMQP message.
    Amqp,
    /// The body is the whole message.
    Raw,
    /// A sub-batch that is compressed, or else malformed. It has no body.
    Batch { messages: u32, compression: Option<&'static str> },
}

/// Reads up to `limit` messages. At the stream's end, it waits up to `wait` for the next.
pub(super) async fn read(
    stream: &Stream,
    from: ReadFrom,
    limit: usize,
    wait: Duration,
) -> Result<MessagePage, Error> {
    let retained = stream.offsets().await?;
    let start = match from {
        ReadFrom::Offset(offset) => offset,
        ReadFrom::BeforeEnd(messages) => retained.end.saturating_sub(messages),
    };
    let start = start.min(retained.end).max(retained.start);
    let mut page =
        MessagePage { messages: Vec::new(), next_offset: start, end_offset: retained.end };
    let is_at_end = start == retained.end;
    if is_at_end && wait.is_zero() {
        return Ok(page);
    }
    let deadline = Instant::now() + if is_at_end { wait } else { READ_TIMEOUT };
    let mut reader = stream.subscribe(Start::Offset(start), None).await?;
    let mut bytes = 0;
    loop {
        match timeout_at(deadline, reader.fill(limit)).await {
            Ok(Ok(_)) => {}
            Ok(Err(ReadError::Deleted)) => return Err(Error::NotFound),
            // Return what was read. The request for the next page will report the failure.
            _ if !page.messages.is_empty() => return Ok(page),
            Err(_) if is_at_end => return Ok(page),
            Err(_) => return Err(unavailable("the object store or another node does not answer")),
            Ok(Err(error)) => return Err(unavailable(error)),
        }
        let records = reader.take(limit);
        let end = records.last().map_or(0, Record::next_offset);
        page.end_offset = page.end_offset.max(end);
        for (offset, time, entry) in records.iter().flat_map(entries) {
            if offset + entry.messages() > start {
                let message = entry.into_message(offset, time);
                page.next_offset = offset + entry.messages();
                bytes += message.body.len();
                page.messages.push(message);
                if page.messages.len() >= limit || bytes >= MAX_BODY_BYTES {
                    return Ok(page);
                }
            }
        }
        if end == page.end_offset {
            return Ok(page);
        }
    }
}

fn unavailable(cause: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("cannot read the stream: {cause}"))
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Entry<'a> {
    Single(&'a [u8]),
    OpaqueBatch { messages: u32, compression: Option<&'static str> },
}

impl Entry<'_> {
    fn messages(self) -> u64 {
        match self {
            Self::Single(_) => 1,
            Self::OpaqueBatch { messages, .. } => messages.into(),
        }
    }

    fn into_message(self, offset: u64, time: u64) -> DecodedMessage {
        let (form, mut body) = match self {
            Self::Single(bytes) => amqp::unwrap(bytes).map_or_else(
                || (MessageFormat::Raw, bytes.into()),
                |body| (MessageFormat::Amqp, body),
            ),
            Self::OpaqueBatch { messages, compression } => {
                (MessageFormat::Batch { messages, compression }, Vec::new())
            }
        };
        let body_bytes = body.len();
        if body_bytes > MAX_BODY_BYTES {
            // Truncate text at a character boundary, so that it stays valid UTF-8.
            let text = str::from_utf8(&body);
            body.truncate(
                text.map_or(MAX_BODY_BYTES, |text| text.floor_char_boundary(MAX_BODY_BYTES)),
            );
        }
        DecodedMessage { offset, time, form, body, body_bytes }
    }
}

/// A record's entries, each after its offset and its timestamp.
fn entries(record: &Record) -> impl Iterator<Item = (u64, u64, Entry<'_>)> {
    let unpacked = record.payload.iter().flat_map(|(bytes, messages)| unpack(bytes, messages));
    unpacked.scan(record.first_offset, |next, entry| {
        let offset = std::mem::replace(next, *next + entry.messages());
        Some((offset, record.time, entry))
    })
}

/// Splits one entry of a chunk into messages. A sub-batch's content was not validated on
/// publishing.
fn unpack(bytes: &[u8], messages: u32) -> Vec<Entry<'_>> {
    let compression = match bytes[0] >> 4 {
        0..0x8 => return vec![Entry::Single(&bytes[4..])],
        _ if messages == 0 => return Vec::new(),
        0x8 => match split(&bytes[SUB_BATCH_HEADER_BYTES..], messages) {
            Some(singles) => return singles,
            None => None,
        },
        0x9 => Some("gzip"),
        0xA => Some("snappy"),
        0xB => Some("lz4"),
        0xC => Some("zstd"),
        _ => Some("unknown"),
    };
    vec![Entry::OpaqueBatch { messages, compression }]
}

fn split(mut rest: &[u8], messages: u32) -> Option<Vec<Entry<'_>>> {
    let mut take = || {
        let (size, _) = Payload::measure_entry(rest).filter(|_| rest[0] < 0x80)?;
        Some(Entry::Single(&rest.split_off(..size)?[4..]))
    };
    (0..messages).map(|_| take()).collect()
}

/// Stores all the bodies or none, in one chunk, and returns once they are committed. Unless they
/// are raw, each becomes the data section of an AMQP message.
pub(super) async fn publish(
    stream: &Stream,
    bodies: &[Vec<u8>],
    are_raw: bool,
) -> Result<(), Error> {
    if bodies.len() > u16::MAX.into() {
        return Err(Error::OverLimit(format!("a chunk has at most {} messages", u16::MAX)));
    }
    let mut payload = PayloadBuilder::default();
    for body in bodies {
        if are_raw { payload.push_body(body) } else { payload.push_body(&amqp::wrap(body)) }
    }
    let (on_done, done) = oneshot::channel();
    let batch = Batch::new(payload.finish(), "", &[]);
    stream.writer().publish(batch, |outcome| _ = on_done.send(outcome)).await;
    done.await.unwrap_or_else(|_| Err(Error::Unavailable("the node is stopping".into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sub_batch_keeps_its_offsets_whatever_it_holds() {
        let batch = |data: &[u8]| [&[0x80; SUB_BATCH_HEADER_BYTES][..], data].concat();
        let two = batch(b"\0\0\0\x01a\0\0\0\x02bc");
        assert_eq!(unpack(&two, 2), [Entry::Single(b"a"), Entry::Single(b"bc")]);
        assert_eq!(unpack(&two, 0), []);
        for malformed in [two, batch(b""), batch(b"\0\0\0\x09a"), batch(&[0x80; 40])] {
            assert_eq!(
                unpack(&malformed, 3),
                [Entry::OpaqueBatch { messages: 3, compression: None }]
            );
        }
    }
}
