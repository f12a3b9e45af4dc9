//! The streams that a connection has used, and their deletions.

use std::collections::HashMap;

use fairtail_broker::stream::{Stream, Writer};
use tokio::task::JoinSet;

#[derive(Default)]
pub(crate) struct UsedStreams {
    /// By the stream's id.
    used: HashMap<u64, UsedStream>,
    deletions: JoinSet<u64>,
}

pub(crate) struct UsedStream {
    pub stream: Stream,
    pub name: String,
    pub has_stored_offset: bool,
    writer: Option<Writer>,
}

impl UsedStream {
    pub(crate) fn writer(&mut self) -> &Writer {
        self.writer.get_or_insert_with(|| self.stream.writer())
    }
}

impl UsedStreams {
    pub(crate) fn add(&mut self, stream: &Stream, name: &str) -> &mut UsedStream {
        self.used.entry(stream.id()).or_insert_with(|| {
            let watched = stream.clone();
            self.deletions.spawn(async move {
                watched.deleted().await;
                watched.id()
            });
            UsedStream {
                stream: stream.clone(),
                name: name.into(),
                has_stored_offset: false,
                writer: None,
            }
        })
    }

    pub(crate) fn get(&self, stream: u64) -> Option<&UsedStream> {
        self.used.get(&stream)
    }

    pub(crate) fn remove(&mut self, stream: u64) {
        self.used.remove(&stream);
    }

    /// The id of an older stream of this name. It has been deleted, though this node may not know
    /// yet.
    pub(crate) fn predecessor(&self, stream: &Stream, name: &str) -> Option<u64> {
        if self.used.contains_key(&stream.id()) {
            return None;
        }
        let is_earlier = |id: u64, used: &UsedStream| used.name == name && id < stream.id();
        self.used.iter().find(|&(&id, used)| is_earlier(id, used)).map(|(&id, _)| id)
    }

    pub(crate) fn deleted(&self) -> Vec<u64> {
        self.used
            .values()
            .filter(|used| used.stream.is_deleted())
            .map(|used| used.stream.id())
            .collect()
    }

    /// Waits for what this connection has written to the stream, so that a query sees it.
    pub(crate) async fn await_writes(&self, stream: u64) {
        if let Some(writer) = self.used.get(&stream).and_then(|used| used.writer.as_ref()) {
            writer.settled().await;
        }
    }

    /// Returns the id of the next stream to be deleted, or None at once if none is in use. Cancel
    /// safe.
    pub(crate) async fn next_deletion(&mut self) -> Option<u64> {
        self.deletions.join_next().await?.ok()
    }
}
