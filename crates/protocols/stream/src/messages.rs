//! Reads and writes single messages, for a caller that does not speak the protocol.

use std::time::Duration;

use fairtail_broker::Error;
use fairtail_broker::stream::{Batch, Payload, PayloadBuilder, ReadError, Record, Start, Stream};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use crate::amqp;

/// A body is cut to this, and a page ends once its bodies come to as much.
const MAX_BYTES: usize = 1 << 20;
/// For messages that are known to be there, and may be in the store.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const SUB_BATCH_HEAD: usize = 11;

#[derive(Clone, Copy)]
pub enum Place {
    /// The nearest one that the stream has.
    Offset(u64),
    /// So many messages before the end.
    Back(u64),
}

pub struct Page {
    pub messages: Vec<Message>,
    /// Where the next page starts.
    pub next_offset: u64,
    /// Where the stream ended when this was read.
    pub end_offset: u64,
}

pub struct Message {
    pub offset: u64,
    /// When its chunk was written, in milliseconds.
    pub time: u64,
    pub form: Form,
    pub body: Vec<u8>,
    /// Before it was cut, if it was.
    pub body_bytes: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// The body is that of an AMQP message.
    Amqp,
    /// The body is the whole message.
    Raw,
    /// A sub-batch that is compressed, or else malformed. It has no body.
    Batch { messages: u32, compression: Option<&'static str> },
}

/// Up to `most` messages. At the stream's end, it waits so long for the next.
pub async fn read(
    stream: &Stream,
    from: Place,
    most: usize,
    wait: Duration,
) -> Result<Page, Error> {
    let held = stream.offsets().await?;
    let start = match from {
        Place::Offset(offset) => offset,
        Place::Back(messages) => held.end.saturating_sub(messages),
    };
    let start = start.min(held.end).max(held.start);
    let mut page = Page { messages: Vec::new(), next_offset: start, end_offset: held.end };
    let is_at_end = start == held.end;
    if is_at_end && wait.is_zero() {
        return Ok(page);
    }
    let deadline = Instant::now() + if is_at_end { wait } else { READ_TIMEOUT };
    let (mut reader, mut bytes) = (stream.subscribe(Start::Offset(start), None).await?, 0);
    loop {
        match timeout_at(deadline, reader.fill(most)).await {
            Ok(Ok(_)) => {}
            Ok(Err(ReadError::Deleted)) => return Err(Error::NotFound),
            // The next page meets the failure again.
            _ if !page.messages.is_empty() => return Ok(page),
            Err(_) if is_at_end => return Ok(page),
            Err(_) => return Err(unavailable("the object store or another node does not answer")),
            Ok(Err(error)) => return Err(unavailable(error)),
        }
        let records = reader.take(most);
        let end = records.last().map_or(0, Record::next_offset);
        page.end_offset = page.end_offset.max(end);
        for (offset, time, entry) in records.iter().flat_map(entries) {
            if offset + entry.messages() > start {
                let message = entry.into_message(offset, time);
                (page.next_offset, bytes) = (offset + entry.messages(), bytes + message.body.len());
                page.messages.push(message);
                if page.messages.len() >= most || bytes >= MAX_BYTES {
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
    Closed { messages: u32, compression: Option<&'static str> },
}

impl Entry<'_> {
    fn messages(self) -> u64 {
        match self {
            Self::Single(_) => 1,
            Self::Closed { messages, .. } => messages.into(),
        }
    }

    fn into_message(self, offset: u64, time: u64) -> Message {
        let (form, mut body) = match self {
            Self::Single(bytes) => amqp::unwrap(bytes)
                .map_or_else(|| (Form::Raw, bytes.into()), |body| (Form::Amqp, body)),
            Self::Closed { messages, compression } => {
                (Form::Batch { messages, compression }, Vec::new())
            }
        };
        let body_bytes = body.len();
        if body_bytes > MAX_BYTES {
            // Text stays text.
            let text = str::from_utf8(&body);
            body.truncate(text.map_or(MAX_BYTES, |text| text.floor_char_boundary(MAX_BYTES)));
        }
        Message { offset, time, form, body, body_bytes }
    }
}

/// Each with its offset and its time.
fn entries(record: &Record) -> impl Iterator<Item = (u64, u64, Entry<'_>)> {
    let opened = record.payload.iter().flat_map(|(bytes, messages)| open(bytes, messages));
    opened.scan(record.first_offset, |next, entry| {
        let offset = std::mem::replace(next, *next + entry.messages());
        Some((offset, record.time, entry))
    })
}

/// `bytes` is one whole entry of a chunk. Nothing has checked what a sub-batch holds.
fn open(bytes: &[u8], messages: u32) -> Vec<Entry<'_>> {
    let compression = match bytes[0] >> 4 {
        0..0x8 => return vec![Entry::Single(&bytes[4..])],
        _ if messages == 0 => return Vec::new(),
        0x8 => match split(&bytes[SUB_BATCH_HEAD..], messages) {
            Some(singles) => return singles,
            None => None,
        },
        0x9 => Some("gzip"),
        0xA => Some("snappy"),
        0xB => Some("lz4"),
        0xC => Some("zstd"),
        _ => Some("unknown"),
    };
    vec![Entry::Closed { messages, compression }]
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
pub async fn publish(stream: &Stream, bodies: &[Vec<u8>], are_raw: bool) -> Result<(), Error> {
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
        let batch = |data: &[u8]| [&[0x80; SUB_BATCH_HEAD][..], data].concat();
        let two = batch(b"\0\0\0\x01a\0\0\0\x02bc");
        assert_eq!(open(&two, 2), [Entry::Single(b"a"), Entry::Single(b"bc")]);
        assert_eq!(open(&two, 0), []);
        for malformed in [two, batch(b""), batch(b"\0\0\0\x09a"), batch(&[0x80; 40])] {
            assert_eq!(open(&malformed, 3), [Entry::Closed { messages: 3, compression: None }]);
        }
    }
}
