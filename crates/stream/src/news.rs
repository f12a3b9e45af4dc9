//! The streams that a connection has used, and what it is to hear of them.

use std::collections::HashMap;

use fairtail_broker::stream::{News, Stream, Writer};
use tokio::task::JoinSet;

#[derive(Default)]
pub(crate) struct UsedStreams {
    /// By the stream's id.
    used: HashMap<u64, Used>,
    news: JoinSet<(News, Stream)>,
}

pub(crate) struct Used {
    pub stream: Stream,
    pub name: String,
    pub has_stored_offset: bool,
    writer: Option<Writer>,
}

impl Used {
    pub(crate) fn writer(&mut self) -> &Writer {
        self.writer.get_or_insert_with(|| self.stream.writer())
    }
}

impl UsedStreams {
    pub(crate) fn add(&mut self, stream: &Stream, name: &str) -> &mut Used {
        self.used.entry(stream.id()).or_insert_with(|| {
            listen(&mut self.news, stream.clone());
            Used {
                stream: stream.clone(),
                name: name.into(),
                has_stored_offset: false,
                writer: None,
            }
        })
    }

    pub(crate) fn get(&self, stream: u64) -> Option<&Used> {
        self.used.get(&stream)
    }

    pub(crate) fn remove(&mut self, stream: u64) {
        self.used.remove(&stream);
    }

    pub(crate) fn deleted(&self) -> Vec<u64> {
        self.used
            .values()
            .filter(|used| used.stream.is_deleted())
            .map(|used| used.stream.id())
            .collect()
    }

    /// Waits for what this connection has written to the stream, so that a query sees it.
    pub(crate) async fn settle(&self, stream: u64) {
        if let Some(writer) = self.used.get(&stream).and_then(|used| used.writer.as_ref()) {
            writer.settled().await;
        }
    }

    /// It can be cancelled. None at once if no stream is in use.
    pub(crate) async fn next_news(&mut self) -> Option<(News, u64)> {
        let (news, stream) = self.news.join_next().await?.ok()?;
        let id = stream.id();
        if news != News::Deleted {
            listen(&mut self.news, stream);
        }
        Some((news, id))
    }
}

fn listen(news: &mut JoinSet<(News, Stream)>, stream: Stream) {
    news.spawn(async move { (stream.news().await, stream) });
}
