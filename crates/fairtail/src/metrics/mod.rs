//! `GET /metrics`. Part of it needs no login, so what scrapes cost must not grow with their number:
//! one rendering is made at a time, all that wait share it, and a rest follows it.

mod node;
mod page;
mod queues;
mod streams;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairtail_broker::Broker;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

pub(crate) use prometheus::TEXT_FORMAT;

use node::Connections;
use page::Page;

/// A rendering that takes longer is served again, for so many times as long as it took.
const COSTLY: Duration = Duration::from_millis(100);
const KEPT_FOR_COSTS: u32 = 4;
/// Clients that do not read their answers keep renderings in memory.
const MAX_RENDERINGS: usize = 16;

/// Which series a scrape gets.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    /// Only the node's own, which name no queue, stream or tenant.
    Node,
    All,
}

pub(crate) struct Metrics {
    /// One for each scope, so that scrapes without a login cannot use up the room of the others.
    node_only: Renderer,
    all: Renderer,
    /// A permit for each connection that clients may still make.
    places: Arc<Semaphore>,
    most_connections: usize,
}

struct Renderer {
    last: Arc<Mutex<Option<Rendering>>>,
    room: Arc<Semaphore>,
}

struct Rendering {
    text: Bytes,
    began: Instant,
    ended: Instant,
}

struct Text {
    text: String,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Text {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

/// The little that a node knows while it starts or stops, so that the right alert fires.
pub(crate) fn while_not_serving(lacks_majority: bool) -> Bytes {
    let mut page = Page::default();
    node::write_readiness(&mut page, false, lacks_majority.then_some(false));
    page.finish().into()
}

impl Rendering {
    fn took(&self) -> Duration {
        self.ended - self.began
    }

    fn serves(&self, asked: Instant) -> bool {
        asked <= self.began
            || (self.took() > COSTLY && asked < self.ended + KEPT_FOR_COSTS * self.took())
    }
}

impl Metrics {
    /// No connection has taken one of the `places` yet.
    pub(crate) fn new(places: Arc<Semaphore>) -> Self {
        let (node_only, all) = (Renderer::new(), Renderer::new());
        Self { node_only, all, most_connections: places.available_permits(), places }
    }

    pub(crate) async fn scrape(
        &self,
        broker: Arc<Broker>,
        scope: Scope,
    ) -> Result<Bytes, &'static str> {
        let (places, most) = (self.places.clone(), self.most_connections);
        let renderer = if scope == Scope::All { &self.all } else { &self.node_only };
        renderer
            .share(async move {
                let metrics = broker.cluster.metrics().await;
                let connections = Connections { open: most - places.available_permits(), most };
                let render = move || {
                    let mut page = Page::default();
                    node::write(&mut page, &metrics, broker.node(), connections);
                    let degraded = broker.cluster.degraded_logs() as f64;
                    page.gauge("logs_degraded", "Queues and streams short of a replica.", degraded);
                    let help = "1 if queues and streams are left out, for lack of a login.";
                    page.gauge("metrics_redacted", help, (scope == Scope::Node).into());
                    if scope == Scope::All {
                        queues::write(&mut page, &metrics.queues);
                        streams::write(&mut page, &metrics.streams);
                    }
                    page.finish()
                };
                fairtail_tier::blocking(render).await
            })
            .await
    }
}

impl Renderer {
    fn new() -> Self {
        Self { last: Arc::default(), room: Arc::new(Semaphore::new(MAX_RENDERINGS)) }
    }

    async fn share(
        &self,
        render: impl Future<Output = String> + Send + 'static,
    ) -> Result<Bytes, &'static str> {
        let asked = Instant::now();
        let mut last = self.last.clone().lock_owned().await;
        if let Some(last) = &*last {
            if last.serves(asked) {
                return Ok(last.text.clone());
            }
            tokio::time::sleep_until(last.ended + last.took()).await;
        }
        let room = self.room.clone().try_acquire_owned();
        let _room = room.map_err(|_| "too many earlier scrapes have not been read")?;
        // It goes on if this client leaves, or leaving would be a way round the rest.
        let rendering = tokio::spawn(async move {
            let began = Instant::now();
            let text = Bytes::from_owner(Text { text: render.await, _room });
            last.insert(Rendering { text, began, ended: Instant::now() }).text.clone()
        });
        rendering.await.map_err(|_| "the metrics could not be rendered")
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use super::*;

    fn metrics() -> Arc<Renderer> {
        Arc::new(Renderer::new())
    }

    #[tokio::test]
    async fn scrapes_that_wait_together_share_a_rendering() {
        let (metrics, renderings) = (metrics(), Arc::new(AtomicU32::new(0)));
        let mut scrapes = tokio::task::JoinSet::new();
        let busy = metrics.last.lock().await;
        let (waiting, mut all_waiting) = tokio::sync::mpsc::channel::<()>(1);
        for _ in 0..50 {
            let (metrics, renderings) = (metrics.clone(), renderings.clone());
            let (render, waiting) =
                (async move { renderings.fetch_add(1, Relaxed).to_string() }, waiting.clone());
            scrapes.spawn(async move {
                drop(waiting);
                metrics.share(render).await
            });
        }
        drop(waiting);
        all_waiting.recv().await;
        drop(busy);
        assert_eq!(scrapes.join_all().await, vec![Ok("0".into()); 50]);
    }

    #[tokio::test]
    async fn renderings_that_are_not_read_are_bounded() {
        let (metrics, mut unread) = (metrics(), Vec::new());
        let scrape = async || {
            metrics.last.lock().await.take();
            metrics.share(async { "text".into() }).await
        };
        for _ in 0..MAX_RENDERINGS {
            unread.push(scrape().await.unwrap());
        }
        assert!(scrape().await.is_err());
        unread.pop();
        assert!(scrape().await.is_ok());
    }
}
