//! The object store that all the servers share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fairtail_tier::{Fault, FaultyStore, Operation, Store};
use object_store::memory::InMemory;
use object_store::path::Path;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::coverage::{Mark, mark, mark_if};
use crate::time::{Millis, now, sleep};

#[derive(Default)]
pub(crate) struct SimStore {
    objects: Arc<InMemory>,
    down_until: AtomicU64,
    flaky_until: AtomicU64,
}

impl SimStore {
    pub(crate) fn go_down_until(&self, end: Millis) {
        self.down_until.store(end, Relaxed);
    }

    /// About half of the requests fail or stall, each in one of several ways.
    pub(crate) fn be_flaky_until(&self, end: Millis) {
        self.flaky_until.store(end, Relaxed);
    }

    /// A client for one process, until that ends.
    pub(crate) fn connect(self: &Arc<Self>, process: CancellationToken) -> Store {
        let store = self.clone();
        let inject = move |operation, key: &Path| match process.is_cancelled() {
            true => Some(Fault::Refuse),
            false => store.fault(operation, key),
        };
        Store::new(Arc::new(FaultyStore::new(self.objects.clone(), inject)))
    }

    fn fault(&self, operation: Operation, key: &Path) -> Option<Fault> {
        let is_of_log = key.as_ref().starts_with("logs/");
        mark_if(operation == Operation::Get && is_of_log, Mark::FragmentRead);
        if now() < self.down_until.load(Relaxed) {
            return Some(Fault::Refuse);
        }
        if now() < self.flaky_until.load(Relaxed) && fastrand::bool() {
            mark(Mark::StoreFault);
            return Some(match fastrand::u8(..4) {
                0 => Fault::Refuse,
                1 => Fault::LoseReply,
                2 => Fault::Stall(after(fastrand::u64(..2000))),
                _ => Fault::Late(after(fastrand::u64(..2000))),
            });
        }
        // Any fault fails a listing, so a listing takes no time.
        (is_of_log && operation != Operation::List)
            .then(|| Fault::Stall(after(fastrand::u64(1..30))))
    }
}

fn after(delay: Millis) -> oneshot::Receiver<()> {
    let (sender, receiver) = oneshot::channel();
    tokio::spawn(async move {
        sleep(delay).await;
        drop(sender);
    });
    receiver
}
