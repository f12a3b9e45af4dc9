//! Reads a stream in order: from this node's replica, or through another node while it has none.

use std::collections::VecDeque;

use fairtail_log::Record;
use fairtail_tier::{Cursor, Error as TierError};

use super::Stream;
use super::calls::{Fetch, Fetched};
use crate::Error;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the stream has been deleted")]
    Deleted,
    /// The store or the other nodes are out of reach. Reading can go on when they are back.
    #[error("{0}")]
    Passing(String),
    #[error("{0}")]
    Unreadable(String),
}

/// Yields the records that hold messages, with no gap and no repeat.
pub struct Reader {
    stream: Stream,
    /// The offset after what has been taken.
    next_offset: u64,
    local: Option<Cursor>,
    fetched: VecDeque<Record>,
}

impl Reader {
    pub(super) fn new(stream: Stream, next_offset: u64) -> Self {
        Self { stream, next_offset, local: None, fetched: VecDeque::new() }
    }

    /// Waits until there are records to take, and returns the size of those that
    /// [`Self::take`] would give.
    pub async fn fill(&mut self, most: usize) -> Result<u64, ReadError> {
        let Stream { broker, log } = &self.stream;
        while self.fetched.is_empty() {
            if log.deleted.is_cancelled() {
                return Err(ReadError::Deleted);
            }
            if self.local.is_none() {
                let view =
                    log.replica().map(|replica| replica.view).filter(|view| !view.is_closed());
                self.local =
                    view.map(|view| Cursor::new(broker.host.tier.clone(), view, self.next_offset));
            }
            let Some(cursor) = &mut self.local else {
                match broker.call(log, Fetch { offset: self.next_offset }).await {
                    Ok(Fetched { damage: Some(cause), .. }) => {
                        return Err(ReadError::Unreadable(cause));
                    }
                    Ok(Fetched { records, .. }) => {
                        self.fetched.extend(records.into_iter().map(Record::from))
                    }
                    Err(Error::NotFound) => return Err(ReadError::Deleted),
                    Err(error) => return Err(ReadError::Passing(error.to_string())),
                }
                continue;
            };
            match cursor.fill(most).await {
                Ok(bytes) => return Ok(bytes),
                Err(TierError::Closed) => self.local = None,
                Err(error) if error.is_passing() => {
                    return Err(ReadError::Passing(error.to_string()));
                }
                Err(error) => return Err(ReadError::Unreadable(error.to_string())),
            }
        }
        Ok(self.fetched.iter().take(most).map(Record::size).sum())
    }

    /// Up to `most` records, of those that [`Self::fill`] has made ready.
    pub fn take(&mut self, most: usize) -> Vec<Record> {
        let records = match &mut self.local {
            Some(cursor) => cursor.take(most),
            None => self.fetched.drain(..most.min(self.fetched.len())).collect(),
        };
        self.next_offset = records.last().map_or(self.next_offset, Record::next_offset);
        records
    }

    /// Gives back all the memory that it holds, because its consumer has stalled.
    pub fn rest(&mut self) {
        (self.local, self.fetched) = Default::default();
    }
}
