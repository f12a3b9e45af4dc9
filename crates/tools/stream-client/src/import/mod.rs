//! Copies a stream from one server to another, entry by entry and in order.
//!
//! It publishes under a name, with a [`Checkpoint`] as each entry's publishing id. So the target
//! itself knows how far a copy got and from which source, and drops what comes twice. Each chunk goes
//! with its timestamp and its offset, which the copy keeps.

mod checkpoint;
mod names;
mod source;
mod super_stream;
mod target;

use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes};
use fairtail_stream_codec::{Code, Frame, OffsetSpec, key};
use names::Names;

use crate::client::{Login, OK, StreamClient};
use checkpoint::Checkpoint;
use source::{SourceChunk, next_chunk};
use target::Target;

const CREDIT: u16 = 10;
/// A stream that holds only RabbitMQ's own records delivers nothing.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Import {
    pub source: Login,
    pub stream: String,
    pub target: Login,
    pub target_stream: String,
    pub options: ImportOptions,
}

#[derive(Clone, Default)]
pub struct ImportOptions {
    /// The arguments to create the target stream with. If it exists and any are given, it must have
    /// them.
    pub arguments: Vec<(String, String)>,
    /// Continue a copy although it cannot be shown to be of this source.
    pub force: bool,
    /// Whose stored offsets, and whose sequences, to carry over at the end.
    pub consumers: Vec<String>,
    pub publishers: Vec<String>,
    /// The property that holds each message's filter value.
    pub filter_property: Option<String>,
}

/// How far an import has got, in the source's offsets.
#[derive(Debug, Clone, Copy, Default)]
pub struct ImportProgress {
    pub first: u64,
    pub next: u64,
    pub end: u64,
    pub messages: u64,
    /// Offsets that were due next and that the source no longer has.
    pub missed: u64,
    /// An earlier copy was continued, with no way to check that it is of this source.
    pub is_unverified: bool,
}

pub struct Imported {
    pub progress: ImportProgress,
    /// Each name that was asked for, with its value at the source, if it has one.
    pub offsets: Vec<(String, Option<u64>)>,
    pub sequences: Vec<(String, Option<u64>)>,
}

impl ImportOptions {
    pub fn argument_pairs(&self) -> Vec<(&str, &str)> {
        self.arguments.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect()
    }
}

impl Import {
    /// Copies up to where the source ends once `cut_over` has returned. An error of the kind
    /// `InvalidInput` means that running it again will not help.
    pub async fn run(
        &self,
        cut_over: impl Future<Output = ()>,
        mut report: impl FnMut(ImportProgress),
    ) -> io::Result<Imported> {
        let mut control = StreamClient::connect(&self.source).await?;
        let (first, end) = self.offsets(&mut control).await?;
        let (mut target, copied) = self.open_target().await?;
        let resume = copied.map(|copied| copied.offset + 1);
        let missed = resume.map_or(0, |resume| first.saturating_sub(resume));
        let next = resume.unwrap_or(first).max(first);
        let mut progress = ImportProgress { first, next, end, missed, ..ImportProgress::default() };
        // Subscribe before verifying, so that the subscription ends if the source is replaced after
        // the check.
        let mut source =
            self.subscribe(resume.map_or(OffsetSpec::First, OffsetSpec::Offset)).await?;
        if let Some(copied) = copied {
            progress.is_unverified = !self.verify_source(copied, end, &mut control).await?;
        }
        if progress.is_unverified && !self.options.force {
            let cause = format!(
                "cannot check that {:?} is a copy of this source, which may have dropped or never had the message that was copied last; add --force to continue it all the same, or import it under another name with --as",
                self.target_stream
            );
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        let mut cut_over = std::pin::pin!(cut_over);
        let mut is_following = true;
        let mut names = Names::default();
        while is_following || progress.next < progress.end {
            report(progress);
            tokio::select! {
                biased;
                () = &mut cut_over, if is_following => {
                    is_following = false;
                    // Before the end is fixed, so that no offset or sequence is ahead of the copy.
                    names = self.read_names(&mut control).await?;
                    progress.end = self.offsets(&mut control).await?.1;
                }
                confirmed = target.take_confirms() => confirmed?,
                chunk = next_chunk(&mut source) => {
                    let chunk = chunk?;
                    // RabbitMQ's tracking records also leave gaps, so only offsets that retention
                    // dropped count as missed.
                    if chunk.first_offset > progress.next {
                        let kept_from = self.first_offset(&mut control).await?.unwrap_or(0);
                        progress.missed += kept_from.min(chunk.first_offset).saturating_sub(progress.next);
                    }
                    progress.messages += target.publish(&chunk, progress.next).await?;
                    progress.next = chunk.next_offset;
                    progress.end = progress.end.max(chunk.next_offset);
                    source.send(Frame::new(key::CREDIT).u8(0).u16(1)).await?;
                }
            }
        }
        while target.has_unconfirmed() {
            target.take_confirms().await?;
        }
        self.write_names(&names, progress.next, &mut target.client).await?;
        Ok(Imported { progress, offsets: names.offsets, sequences: names.sequences })
    }

    /// Fails unless the source has the entry that was copied last. Returns false if that cannot
    /// be told, as when retention has dropped the entry.
    async fn verify_source(
        &self,
        copied: Checkpoint,
        end: u64,
        source: &mut StreamClient,
    ) -> io::Result<bool> {
        if copied.offset < end {
            let chunk = self.chunk_at(OffsetSpec::Offset(copied.offset)).await?;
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
    async fn subscribe(&self, start: OffsetSpec) -> io::Result<StreamClient> {
        let mut client = StreamClient::connect(&self.source).await?;
        let mut code = client.subscribe(&self.stream, start, CREDIT).await?;
        if code == Code::StreamUnavailable as u16
            && let Some(address) = client.leader(&self.stream).await?
        {
            client = StreamClient::connect(&Login { address, ..self.source.clone() }).await?;
            code = client.subscribe(&self.stream, start, CREDIT).await?;
        }
        if code == OK { Ok(client) } else { Err(client.stream_error(&self.stream, code)) }
    }

    /// None while the source is empty.
    async fn first_offset(&self, source: &mut StreamClient) -> io::Result<Option<u64>> {
        source.statistic(&self.stream, "first_chunk_id").await
    }

    /// The first chunk from `start` on, or None if nothing arrives in time.
    async fn chunk_at(&self, start: OffsetSpec) -> io::Result<Option<SourceChunk>> {
        let mut source = self.subscribe(start).await?;
        loop {
            match tokio::time::timeout(CHUNK_TIMEOUT, next_chunk(&mut source)).await {
                Ok(chunk) => return chunk.map(Some),
                Err(_) if source.is_receiving() => {}
                Err(_) => return Ok(None),
            }
        }
    }

    /// The source's first offset, and the one after its last message.
    async fn offsets(&self, source: &mut StreamClient) -> io::Result<(u64, u64)> {
        let Some(first) = self.first_offset(source).await? else { return Ok((0, 0)) };
        match self.chunk_at(OffsetSpec::Last).await? {
            Some(last) => Ok((first, last.next_offset)),
            None if self.chunk_at(OffsetSpec::First).await?.is_none() => Ok((first, first)),
            None => Err(source.failure("it does not deliver the stream's last chunk")),
        }
    }

    /// Opens the target, and returns how far an earlier copy got.
    async fn open_target(&self) -> io::Result<(Target, Option<Checkpoint>)> {
        let mut client = StreamClient::connect(&self.target).await?;
        let stream = &self.target_stream;
        let name = self.publisher_name();
        let declare = |frame: Frame| frame.u8(0).string(&name).string(stream);
        let mut code = client.call(key::DECLARE_PUBLISHER, declare).await?.0;
        if code == Code::NoSuchStream as u16 {
            code = self.create_target(&mut client).await?;
            if code == OK || code == Code::StreamExists as u16 {
                code = client.call(key::DECLARE_PUBLISHER, declare).await?.0;
            }
        } else if code == OK && !self.options.arguments.is_empty() {
            self.compare_arguments(&mut client).await?;
        }
        let mut copied = Bytes::new();
        if code == OK {
            (code, copied) = client
                .call(key::QUERY_SEQUENCE, |frame| frame.string(&name).string(stream))
                .await?;
        }
        let id = copied.try_get_u64().ok().filter(|_| code == OK);
        let copied = Checkpoint::from_id(id.ok_or_else(|| client.stream_error(stream, code))?);
        Ok((Target::new(client, self.options.filter_property.clone()), copied))
    }

    fn publisher_name(&self) -> String {
        format!(
            "fairtail-import-{:08x}",
            crc32fast::hash(format!("{}\0{}", self.source.virtual_host, self.stream).as_bytes())
        )
    }

    /// Returns the response's code.
    async fn create_target(&self, client: &mut StreamClient) -> io::Result<u16> {
        let stream = &self.target_stream;
        let arguments = self.options.argument_pairs();
        Ok(client.call(key::CREATE, |frame| frame.string(stream).properties(&arguments)).await?.0)
    }

    /// The protocol's only way to compare a stream's arguments is to create it again.
    async fn compare_arguments(&self, client: &mut StreamClient) -> io::Result<()> {
        let stream = &self.target_stream;
        let problem = match self.create_target(client).await? {
            code if code == Code::StreamExists as u16 => return Ok(()),
            code if code == Code::PreconditionFailed as u16 => "exists with other arguments",
            code if code == Code::AccessRefused as u16 => {
                "exists, and this user may not compare its arguments"
            }
            code => return Err(client.stream_error(stream, code)),
        };
        let cause = format!(
            "the stream {stream:?} {problem}; leave --argument out, and use `fairtail streams retention` to change its limits"
        );
        Err(io::Error::new(io::ErrorKind::InvalidInput, cause))
    }
}
