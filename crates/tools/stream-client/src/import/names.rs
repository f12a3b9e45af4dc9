//! Carries over the stored offsets and the publishers' sequences that the user names. The protocol
//! has no way to list them.

use std::io;

use bytes::Buf;
use fairtail_stream_codec::{Frame, OffsetSpec, key};

use super::Import;
use super::checkpoint::Checkpoint;
use crate::{OK, StreamClient};

#[derive(Default)]
pub(super) struct Names {
    pub offsets: Vec<(String, Option<u64>)>,
    pub sequences: Vec<(String, Option<u64>)>,
}

fn found(values: &[(String, Option<u64>)]) -> impl Iterator<Item = (&str, u64)> {
    values.iter().filter_map(|(name, value)| Some((name.as_str(), (*value)?)))
}

impl Import {
    pub(super) async fn read_names(&self, source: &mut StreamClient) -> io::Result<Names> {
        let mut names = Names::default();
        for name in &self.options.consumers {
            names
                .offsets
                .push((name.clone(), source.query(key::QUERY_OFFSET, name, &self.stream).await?));
        }
        for name in &self.options.publishers {
            let sequence = source.query(key::QUERY_SEQUENCE, name, &self.stream).await?;
            names.sequences.push((name.clone(), sequence.filter(|&sequence| sequence > 0)));
        }
        Ok(names)
    }

    /// Nothing is lowered, so another run cannot send a consumer back that has moved on in the copy.
    pub(super) async fn write_names(
        &self,
        names: &Names,
        end: u64,
        target: &mut StreamClient,
    ) -> io::Result<()> {
        let stream = &self.target_stream;
        for (name, sequence) in found(&names.sequences) {
            let raise = |frame: Frame| frame.string(name).string(stream).u64(sequence);
            match target.call(key::RAISE_SEQUENCE, raise).await?.0 {
                OK => {}
                code => return Err(target.stream_error(stream, code)),
            }
        }
        if found(&names.offsets).next().is_some() && !self.has_kept_offsets(end, target).await? {
            let cause = format!(
                "{stream:?} does not have the source's offsets, since something else wrote to it first, so no stored offset was carried over; import it under another name with --as"
            );
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        for (name, offset) in found(&names.offsets) {
            if target.query(key::QUERY_OFFSET, name, stream).await? < Some(offset) {
                target
                    .send(Frame::new(key::STORE_OFFSET).string(name).string(stream).u64(offset))
                    .await?;
            }
            // StoreOffset has no response.
            if target.query(key::QUERY_OFFSET, name, stream).await? < Some(offset) {
                return Err(target.failure(format!(
                    "it did not store the offset of {name:?}; its log says why"
                )));
            }
        }
        Ok(())
    }

    /// Whether the copy ends where the source does, or has the last copied message in its place.
    async fn has_kept_offsets(&self, end: u64, target: &mut StreamClient) -> io::Result<bool> {
        let stream = &self.target_stream;
        let resolve = |frame: Frame| frame.string(stream).offset_spec(OffsetSpec::Next).u32(0);
        let (code, mut resolved) = target.call(key::RESOLVE_OFFSET_SPEC, resolve).await?;
        let next =
            resolved.try_get_u16().and_then(|_| resolved.try_get_u64()).ok().filter(|_| code == OK);
        if next.ok_or_else(|| target.stream_error(stream, code))? == end {
            return Ok(true);
        }
        let id = target.query(key::QUERY_SEQUENCE, &self.publisher_name(), stream).await?;
        let Some(copied) = id.and_then(Checkpoint::from_id) else { return Ok(false) };
        let copy = Self { source: self.target.clone(), stream: stream.clone(), ..self.clone() };
        let chunk = copy.chunk_at(OffsetSpec::Offset(copied.offset)).await?;
        Ok(chunk.is_some_and(|chunk| chunk.entries().any(|(checkpoint, ..)| checkpoint == copied)))
    }
}
