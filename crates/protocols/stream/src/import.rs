//! Copies a stream from one server to another, entry by entry and in order.
//!
//! It publishes under a name, with a [`Checkpoint`] as each entry's publishing id. So the target
//! itself knows how far a copy got and from which source, and drops what comes twice.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes};
use fairtail_broker::stream::{ANY_FILTER_VALUE, Payload};

use crate::client::{Client, Login, OK, Start};
use crate::code::{Code, key};
use crate::fields::{Fields, List};
use crate::response::Frame;
use crate::{DEFAULT_MAX_PUBLISH_FRAME, DEFAULT_OFFERED_FRAME, arguments};

const CREDIT: u16 = 10;
/// Less than a server takes unconfirmed, so that neither side waits to write.
const UNCONFIRMED_BYTES: usize = 2 << 20;
/// A stream that holds only RabbitMQ's own records delivers nothing.
const WAIT_FOR_CHUNK: Duration = Duration::from_secs(5);
/// What a Publish adds to each entry: an id and a filter value.
const ENTRY_BYTES: usize = 10 + ANY_FILTER_VALUE.len();

pub struct Import {
    pub source: Login,
    pub stream: String,
    pub target: Login,
    pub target_stream: String,
    /// The target stream is created with these. If it exists and there are any, it must have them.
    pub arguments: Vec<(String, String)>,
    /// Continue a copy although it cannot be shown to be of this source.
    pub force: bool,
}

/// Offsets are the source's.
#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    pub first: u64,
    pub next: u64,
    pub end: u64,
    pub messages: u64,
    /// Offsets that were due next and that the source no longer has.
    pub missed: u64,
    /// An earlier copy was continued, with no way to check that it is of this source.
    pub is_unverified: bool,
}

/// An entry's place at the source. As a publishing id it is a set top bit, 43 bits of offset and
/// 20 of fingerprint, so ids rise with offsets. An id without that bit is only an offset.
#[derive(Clone, Copy, PartialEq)]
struct Checkpoint {
    /// Of the entry's last message.
    offset: u64,
    /// Of its bytes and the time of its chunk. The protocol gives a stream no other identity.
    fingerprint: Option<u64>,
}

impl Checkpoint {
    const MARK: u64 = 1 << 63;
    const FINGERPRINT_BITS: u32 = 20;
    const MAX_OFFSET: u64 = (Self::MARK >> Self::FINGERPRINT_BITS) - 1;

    fn new(offset: u64, time: u64, entry: &[u8]) -> Self {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&time.to_be_bytes());
        hasher.update(entry);
        let fingerprint = u64::from(hasher.finalize()) % (1 << Self::FINGERPRINT_BITS);
        Self { offset, fingerprint: Some(fingerprint) }
    }

    /// Zero is what a target with no copy says.
    fn from_id(id: u64) -> Option<Self> {
        if id < Self::MARK {
            return (id > 0).then_some(Self { offset: id, fingerprint: None });
        }
        let fingerprint = Some(id % (1 << Self::FINGERPRINT_BITS));
        Some(Self { offset: (id - Self::MARK) >> Self::FINGERPRINT_BITS, fingerprint })
    }

    fn id(self) -> Option<u64> {
        let fingerprint = self.fingerprint.filter(|_| self.offset <= Self::MAX_OFFSET)?;
        Some(Self::MARK | (self.offset << Self::FINGERPRINT_BITS) | fingerprint)
    }
}

struct Chunk {
    first_offset: u64,
    next_offset: u64,
    time: u64,
    payload: Payload,
}

impl Chunk {
    /// Each entry that has messages, with how many.
    fn entries(&self) -> impl Iterator<Item = (Checkpoint, &[u8], u32)> {
        let mut next = self.first_offset;
        self.payload.iter().filter(|&(_, messages)| messages > 0).map(move |(entry, messages)| {
            next += u64::from(messages);
            (Checkpoint::new(next - 1, self.time, entry), entry, messages)
        })
    }
}

struct Target {
    client: Client,
    /// The id and the size of each entry that is not confirmed yet.
    unconfirmed: VecDeque<(u64, usize)>,
    unconfirmed_bytes: usize,
}

impl Import {
    /// Says what is wrong with the copy's name or arguments. The server ignores an unknown one.
    pub fn check_arguments(&self) -> Result<(), String> {
        arguments::strict_settings(&self.target_stream, &self.borrowed_arguments()).map(drop)
    }

    fn borrowed_arguments(&self) -> Vec<(&str, &str)> {
        self.arguments.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect()
    }

    /// Copies up to where the source ends once `cut_over` has returned. An error of the kind
    /// `InvalidInput` means that running it again will not help.
    pub async fn run(
        &self,
        cut_over: impl Future<Output = ()>,
        mut report: impl FnMut(Progress),
    ) -> io::Result<Progress> {
        let mut asked = Client::connect(&self.source).await?;
        let (first, end) = self.offsets(&mut asked).await?;
        let (mut target, copied) = self.open_target().await?;
        let resume = copied.map(|copied| copied.offset + 1);
        let missed = resume.map_or(0, |resume| first.saturating_sub(resume));
        let next = resume.unwrap_or(first).max(first);
        let mut progress = Progress { first, next, end, missed, ..Progress::default() };
        // It comes before the check, so that it ends if the source is replaced after that.
        let mut source = self.subscribe(resume.map_or(Start::First, Start::Offset)).await?;
        if let Some(copied) = copied {
            progress.is_unverified = !self.verify_source(copied, end, &mut asked).await?;
        }
        if progress.is_unverified && !self.force {
            let cause = format!(
                "cannot check that {:?} is a copy of this source, which may have dropped or never had the message that was copied last; add --force to continue it all the same, or import it under another name with --as",
                self.target_stream
            );
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        let (mut cut_over, mut is_following) = (std::pin::pin!(cut_over), true);
        while is_following || progress.next < progress.end {
            report(progress);
            tokio::select! {
                biased;
                () = &mut cut_over, if is_following => (is_following, progress.end) = (false, self.offsets(&mut asked).await?.1),
                confirmed = target.take_confirms() => confirmed?,
                chunk = next_chunk(&mut source) => {
                    let chunk = chunk?;
                    // RabbitMQ's own records leave gaps too.
                    if chunk.first_offset > progress.next {
                        let kept_from = self.first_offset(&mut asked).await?.unwrap_or(0);
                        progress.missed += kept_from.min(chunk.first_offset).saturating_sub(progress.next);
                    }
                    progress.messages += target.publish(&chunk, progress.next).await?;
                    (progress.next, progress.end) = (chunk.next_offset, progress.end.max(chunk.next_offset));
                    source.send(Frame::new(key::CREDIT).u8(0).u16(1)).await?;
                }
            }
        }
        while !target.unconfirmed.is_empty() {
            target.take_confirms().await?;
        }
        Ok(progress)
    }

    /// Fails unless the source has the entry that was copied last. Returns false if that cannot
    /// be told, as when retention has dropped the entry.
    async fn verify_source(
        &self,
        copied: Checkpoint,
        end: u64,
        source: &mut Client,
    ) -> io::Result<bool> {
        if copied.offset < end {
            let chunk = self.chunk_at(Start::Offset(copied.offset)).await?;
            let chunk = chunk.ok_or_else(|| source.failure("it does not deliver the stream"))?;
            if chunk.entries().any(|(checkpoint, ..)| checkpoint == copied) {
                return Ok(true);
            }
            if copied.fingerprint.is_none()
                || self.first_offset(source).await? > Some(copied.offset)
            {
                return Ok(false);
            }
        }
        let cause = format!(
            "{:?} is a copy of a different source: this one lacks the message that was copied last, from offset {}; import it under another name with --as, or delete the copy",
            self.target_stream, copied.offset
        );
        Err(io::Error::new(io::ErrorKind::InvalidInput, cause))
    }

    /// RabbitMQ serves a stream only on the nodes that have it.
    async fn subscribe(&self, start: Start) -> io::Result<Client> {
        let mut client = Client::connect(&self.source).await?;
        let mut code = client.subscribe(&self.stream, start, CREDIT).await?;
        if code == Code::StreamUnavailable as u16
            && let Some(address) = client.leader(&self.stream).await?
        {
            client = Client::connect(&Login { address, ..self.source.clone() }).await?;
            code = client.subscribe(&self.stream, start, CREDIT).await?;
        }
        if code == OK { Ok(client) } else { Err(client.refusal(&self.stream, code)) }
    }

    /// None while the source is empty.
    async fn first_offset(&self, source: &mut Client) -> io::Result<Option<u64>> {
        source.statistic(&self.stream, "first_chunk_id").await
    }

    /// None if nothing even starts to arrive.
    async fn chunk_at(&self, start: Start) -> io::Result<Option<Chunk>> {
        let mut source = self.subscribe(start).await?;
        loop {
            match tokio::time::timeout(WAIT_FOR_CHUNK, next_chunk(&mut source)).await {
                Ok(chunk) => return chunk.map(Some),
                Err(_) if source.is_receiving() => {}
                Err(_) => return Ok(None),
            }
        }
    }

    /// The source's first offset, and the one after its last message.
    async fn offsets(&self, source: &mut Client) -> io::Result<(u64, u64)> {
        let Some(first) = self.first_offset(source).await? else { return Ok((0, 0)) };
        match self.chunk_at(Start::Last).await? {
            Some(last) => Ok((first, last.next_offset)),
            None if self.chunk_at(Start::First).await?.is_none() => Ok((first, first)),
            None => Err(source.failure("it does not deliver the stream's last chunk")),
        }
    }

    /// Returns also how far an earlier copy got.
    async fn open_target(&self) -> io::Result<(Target, Option<Checkpoint>)> {
        let (mut client, stream) = (Client::connect(&self.target).await?, &self.target_stream);
        let name = format!(
            "fairtail-import-{:08x}",
            crc32fast::hash(format!("{}\0{}", self.source.virtual_host, self.stream).as_bytes())
        );
        let declare = |frame: Frame| frame.u8(0).string(&name).string(stream);
        let mut code = client.call(key::DECLARE_PUBLISHER, declare).await?.0;
        if code == Code::NoSuchStream as u16 {
            code = self.create_target(&mut client).await?;
            if code == OK || code == Code::StreamExists as u16 {
                code = client.call(key::DECLARE_PUBLISHER, declare).await?.0;
            }
        } else if code == OK && !self.arguments.is_empty() {
            self.compare_arguments(&mut client).await?;
        }
        let mut copied = Bytes::new();
        if code == OK {
            (code, copied) = client
                .call(key::QUERY_SEQUENCE, |frame| frame.string(&name).string(stream))
                .await?;
        }
        let id = copied.try_get_u64().ok().filter(|_| code == OK);
        let copied = Checkpoint::from_id(id.ok_or_else(|| client.refusal(stream, code))?);
        Ok((Target { client, unconfirmed: VecDeque::new(), unconfirmed_bytes: 0 }, copied))
    }

    /// Returns the response's code.
    async fn create_target(&self, client: &mut Client) -> io::Result<u16> {
        let (stream, arguments) = (&self.target_stream, self.borrowed_arguments());
        Ok(client.call(key::CREATE, |frame| frame.string(stream).properties(&arguments)).await?.0)
    }

    /// The protocol's only way to do so is to create the stream again.
    async fn compare_arguments(&self, client: &mut Client) -> io::Result<()> {
        let stream = &self.target_stream;
        let problem = match self.create_target(client).await? {
            code if code == Code::StreamExists as u16 => return Ok(()),
            code if code == Code::PreconditionFailed as u16 => "exists with other arguments",
            code if code == Code::AccessRefused as u16 => {
                "exists, and this user may not compare its arguments"
            }
            code => return Err(client.refusal(stream, code)),
        };
        let cause = format!(
            "the stream {stream:?} {problem}; leave --argument out, and use `fairtail streams retention` to change its limits"
        );
        Err(io::Error::new(io::ErrorKind::InvalidInput, cause))
    }
}

/// It can be cancelled.
async fn next_chunk(source: &mut Client) -> io::Result<Chunk> {
    loop {
        match source.next().await? {
            (key::DELIVER, content) => {
                return parse_chunk(&content).ok_or_else(|| source.failure("a chunk is damaged"));
            }
            (key::METADATA_UPDATE | key::CLOSE, _) => {
                return Err(source.failure("the stream has moved or gone"));
            }
            _ => {}
        }
    }
}

fn parse_chunk(deliver: &Bytes) -> Option<Chunk> {
    let (header, entries) = (deliver.get(1..49)?, deliver.slice(49..));
    let (messages, first_offset, checksum) =
        ((&header[4..]).get_u32(), (&header[24..]).get_u64(), (&header[32..]).get_u32());
    let time = (&header[8..]).get_u64();
    let next_offset = first_offset.checked_add(messages.into())?;
    let payload = Payload { data: entries, ..Payload::default() };
    let is_whole =
        payload.iter().map(|(_, messages)| u64::from(messages)).sum::<u64>() == u64::from(messages);
    (is_whole && crc32fast::hash(&payload.data) == checksum).then_some(Chunk {
        first_offset,
        next_offset,
        time,
        payload,
    })
}

impl Target {
    /// Publishes the entries from the offset `from` on, and returns how many messages they hold.
    async fn publish(&mut self, chunk: &Chunk, from: u64) -> io::Result<u64> {
        let (mut batch, mut bytes, mut published) = (Vec::new(), 0, 0);
        let offered = self.client.max_frame;
        // A node with the default offer takes a larger Publish, which one large entry needs.
        let limit =
            if offered == DEFAULT_OFFERED_FRAME { DEFAULT_MAX_PUBLISH_FRAME } else { offered };
        let [batch_bytes, entry_bytes] = [offered, limit].map(|n| (n as usize).saturating_sub(9));
        for (checkpoint, entry, messages) in chunk.entries().filter(|(at, ..)| at.offset >= from) {
            let offset = checkpoint.offset;
            let Some(id) = checkpoint.id() else {
                return Err(self
                    .client
                    .failure(format!("the offset {offset} is too high to copy")));
            };
            if entry.len() + ENTRY_BYTES > entry_bytes {
                let cause = format!(
                    "the message at offset {offset} has {} bytes; raise --max-stream-frame",
                    entry.len()
                );
                return Err(self.client.failure(cause));
            }
            if bytes + entry.len() + ENTRY_BYTES > batch_bytes.min(UNCONFIRMED_BYTES) {
                self.send(&std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
            bytes += entry.len() + ENTRY_BYTES;
            batch.push((id, entry));
            published += u64::from(messages);
        }
        self.send(&batch).await?;
        Ok(published)
    }

    async fn send(&mut self, entries: &[(u64, &[u8])]) -> io::Result<()> {
        while self.unconfirmed_bytes > UNCONFIRMED_BYTES {
            self.take_confirms().await?;
        }
        for &(id, entry) in entries {
            self.unconfirmed.push_back((id, entry.len() + 64));
            self.unconfirmed_bytes += entry.len() + 64;
        }
        self.client
            .send(Frame::new(key::PUBLISH).version(2).u8(0).list(entries, |frame, (id, entry)| {
                frame.u64(*id).string(ANY_FILTER_VALUE).bytes(entry)
            }))
            .await
    }

    /// Takes one frame. It can be cancelled.
    async fn take_confirms(&mut self) -> io::Result<()> {
        match self.client.next().await? {
            (key::PUBLISH_CONFIRM, content) => {
                let ids = Fields(&content)
                    .read::<(u8, List<u64>)>()
                    .ok()
                    .and_then(|(_, ids)| ids.iter().max());
                while let Some((_, bytes)) =
                    self.unconfirmed.pop_front_if(|(id, _)| Some(*id) <= ids)
                {
                    self.unconfirmed_bytes -= bytes;
                }
                Ok(())
            }
            (key::PUBLISH_ERROR, _) => Err(self.client.failure("it refused a message")),
            (key::CLOSE, content) => {
                let close = Fields(&content).read::<(u32, (u16, &str))>();
                let reason = close.map_or("", |(_, (_, reason))| reason);
                Err(self.client.failure(format!("it closed the connection: {reason:?}")))
            }
            _ => Ok(()),
        }
    }
}
