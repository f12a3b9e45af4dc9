//! Copies a stream from one server to another, entry by entry and in order.
//!
//! It publishes under a name, with each entry's offset at the source as its publishing id. So the
//! target itself knows how far a copy got, and drops what comes twice.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes};
use fairtail_broker::stream::{ANY_FILTER_VALUE, Payload};

use crate::client::{Client, Login, OK, Start};
use crate::code::{Code, key};
use crate::fields::{Fields, List};
use crate::response::Frame;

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
    /// For the target stream, if it does not exist yet.
    pub arguments: Vec<(String, String)>,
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
}

struct Chunk {
    first_offset: u64,
    next_offset: u64,
    entries: Bytes,
}

struct Target {
    client: Client,
    /// The id and the size of each entry that is not confirmed yet.
    unconfirmed: VecDeque<(u64, usize)>,
    unconfirmed_bytes: usize,
}

impl Import {
    /// Copies up to where the source ends once `cut_over` has returned.
    pub async fn run(
        &self,
        cut_over: impl Future<Output = ()>,
        mut report: impl FnMut(Progress),
    ) -> io::Result<Progress> {
        let mut asked = Client::connect(&self.source).await?;
        let (first, end) = self.offsets(&mut asked).await?;
        let (mut target, copied) = self.open_target().await?;
        // An id of zero is also what a target with no copy says.
        let resume = Some(copied + 1).filter(|_| copied > 0);
        let missed = resume.map_or(0, |resume| first.saturating_sub(resume));
        let mut progress =
            Progress { first, next: resume.unwrap_or(first).max(first), end, messages: 0, missed };
        if progress.next > end && resume.is_some() {
            return Err(target.client.failure(
                "it has more of this stream than the source has: is the source the same?",
            ));
        }
        let mut source = self.subscribe(resume.map_or(Start::First, Start::Offset)).await?;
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

    /// Returns also the highest offset that has been copied.
    async fn open_target(&self) -> io::Result<(Target, u64)> {
        let (mut client, stream) = (Client::connect(&self.target).await?, &self.target_stream);
        let name = format!(
            "fairtail-import-{:08x}",
            crc32fast::hash(format!("{}\0{}", self.source.virtual_host, self.stream).as_bytes())
        );
        let declare = |frame: Frame| frame.u8(0).string(&name).string(stream);
        let mut code = client.call(key::DECLARE_PUBLISHER, declare).await?.0;
        if code == Code::NoSuchStream as u16 {
            let arguments: Vec<_> =
                self.arguments.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
            code = client
                .call(key::CREATE, |frame| frame.string(stream).properties(&arguments))
                .await?
                .0;
            if code == OK {
                code = client.call(key::DECLARE_PUBLISHER, declare).await?.0;
            }
        }
        let mut copied = Bytes::new();
        if code == OK {
            (code, copied) = client
                .call(key::QUERY_SEQUENCE, |frame| frame.string(&name).string(stream))
                .await?;
        }
        let copied = copied
            .try_get_u64()
            .ok()
            .filter(|&id| code == OK && id < u64::MAX)
            .ok_or_else(|| client.refusal(stream, code))?;
        Ok((Target { client, unconfirmed: VecDeque::new(), unconfirmed_bytes: 0 }, copied))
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
    let next_offset = first_offset.checked_add(messages.into())?;
    let payload = Payload { data: entries, ..Payload::default() };
    let is_whole =
        payload.iter().map(|(_, messages)| u64::from(messages)).sum::<u64>() == u64::from(messages);
    (is_whole && crc32fast::hash(&payload.data) == checksum).then_some(Chunk {
        first_offset,
        next_offset,
        entries: payload.data,
    })
}

impl Target {
    /// Publishes the entries from the offset `from` on, and returns how many messages they hold.
    async fn publish(&mut self, chunk: &Chunk, from: u64) -> io::Result<u64> {
        let payload = Payload { data: chunk.entries.clone(), ..Payload::default() };
        let (mut batch, mut bytes, mut next) = (Vec::new(), 0, chunk.first_offset);
        let most = (self.client.max_frame as usize).saturating_sub(9);
        for (entry, messages) in payload.iter().filter(|&(_, messages)| messages > 0) {
            next += u64::from(messages);
            if next <= from {
                continue;
            }
            if entry.len() + ENTRY_BYTES > most {
                let cause = format!(
                    "the message at offset {} has {} bytes; raise --max-stream-frame",
                    next - 1,
                    entry.len()
                );
                return Err(self.client.failure(cause));
            }
            if bytes + entry.len() + ENTRY_BYTES > most.min(UNCONFIRMED_BYTES) {
                self.send(&std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
            bytes += entry.len() + ENTRY_BYTES;
            batch.push((next - 1, entry));
        }
        self.send(&batch).await?;
        Ok(next.saturating_sub(from.max(chunk.first_offset)))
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
            (key::PUBLISH_ERROR | key::CLOSE, _) => {
                Err(self.client.failure("it refused a message"))
            }
            _ => Ok(()),
        }
    }
}
