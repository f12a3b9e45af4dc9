//! Read replicas. A node that has consumers of a stream, and no voting replica, copies the stream's
//! committed tail once for all of them, and reads its history from the store.
//!
//! The copy is pulled, and no Raft group knows of it. So it sees only what is committed, and no
//! commit ever waits for it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use fairtail_storage::LogDir;
use fairtail_tier::{Error, LogView, TailCopy, blocking};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use super::tail_sources::{FetchTail, TailPiece, TailSources};
use crate::{LogHandle, Router};

/// How long a copy outlives its last consumer, which may be about to subscribe again.
const LINGER: Duration = Duration::from_secs(5);
const RESTART_AFTER: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct CopyStatus {
    /// None while there is no copy.
    pub view: Option<Arc<LogView>>,
    /// It has caught up with a source, and still reaches one.
    pub is_live: bool,
}

/// Keeps this node's read replica of a stream running.
pub struct ReadReplica(watch::Receiver<CopyStatus>);

impl ReadReplica {
    pub fn open(router: &Arc<Router>, log: &Arc<LogHandle>) -> Self {
        let start = || {
            let status = watch::Sender::default();
            router.spawn(run(router.clone(), log.clone(), status.clone()));
            status
        };
        Self(log.read_replica.lock().get_or_insert_with(start).subscribe())
    }

    /// None if the reader would wait longer here than at another node.
    pub fn view_for(&self, offset: u64) -> Option<Arc<LogView>> {
        let status = self.0.borrow();
        let has_it = |view: &Arc<LogView>| status.is_live || offset < view.offsets().end;
        status.view.clone().filter(|view| !view.is_closed() && has_it(view))
    }
}

async fn run(router: Arc<Router>, log: Arc<LogHandle>, status: watch::Sender<CopyStatus>) {
    let host = &router.local.host;
    let dir = LogDir::new(host.disk.clone(), &router.local.read_replicas_dir, log.id);
    loop {
        let copy = Arc::new(Mutex::new(TailCopy::new(host.tier.clone(), dir.clone())));
        let feed = Feed { router: &router, log: &log, status: &status, copy: &copy };
        let pause = tokio::select! {
            biased;
            () = log.deleted.cancelled() => Duration::ZERO,
            () = unused(&status) => Duration::ZERO,
            () = replaced(&log) => RETRY_AFTER,
            Err(cause) = feed.run() => {
                tracing::warn!(log = %log.id, cause, "a read replica has failed, so its consumers read through the leader");
                RESTART_AFTER
            }
        };
        status.send_replace(CopyStatus::default());
        if let Err(error) = blocking(move || copy.lock().remove()).await {
            tracing::warn!(log = %log.id, %error, "a read replica's files stay on disk");
        }
        sleep(pause).await;
        // A consumer with no credit holds on, though it will go on at the voting replica.
        let mut local = log.local.subscribe();
        if log.local_view().is_some() {
            tokio::select! {
                biased;
                () = log.deleted.cancelled() => {}
                () = status.closed() => {}
                _ = local.changed() => {}
            }
        }
        // Only now, so that the next copy does not start in a directory that is being removed.
        let mut slot = log.read_replica.lock();
        if status.is_closed() || log.deleted.is_cancelled() {
            *slot = None;
            return;
        }
    }
}

async fn unused(status: &watch::Sender<CopyStatus>) {
    loop {
        status.closed().await;
        sleep(LINGER).await;
        if status.is_closed() {
            return;
        }
    }
}

/// Returns when the node has a voting replica to read from.
async fn replaced(log: &LogHandle) {
    let mut local = log.local.subscribe();
    while log.local_view().is_none() {
        let is_filling = local.borrow_and_update().is_some();
        tokio::select! {
            _ = local.changed() => {}
            () = sleep(RETRY_AFTER), if is_filling => {}
        }
    }
}

struct Feed<'a> {
    router: &'a Router,
    log: &'a LogHandle,
    status: &'a watch::Sender<CopyStatus>,
    copy: &'a Arc<Mutex<TailCopy>>,
}

impl Feed<'_> {
    async fn run(self) -> Result<Infallible, String> {
        let mut sources = TailSources::default();
        let mut last_source = None;
        loop {
            let Some(source) = sources.best(self.router, self.log) else {
                self.set_live(false);
                sleep(RETRY_AFTER).await;
                continue;
            };
            if last_source.replace(source) != Some(source) {
                self.copy.lock().discard_partial();
            }
            let (segment, position) = self.copy.lock().next_position();
            let request = FetchTail { log: self.log.id.0, segment, position };
            if let Some(piece) = sources.fetch(self.router, source, request).await {
                self.take(piece).await?;
            }
        }
    }

    async fn take(
        &self,
        TailPiece { records, is_last, manifest }: TailPiece,
    ) -> Result<(), String> {
        if let Some(manifest) = manifest {
            let view =
                self.write(|copy| copy.skip_to(manifest).map(|()| copy.view().clone())).await?;
            self.status.send_modify(|status| status.view = Some(view));
        } else if records.is_empty() {
            self.copy.lock().rest();
        } else {
            self.router.check_disk_space(records.len()).await.map_err(|full| full.to_string())?;
            self.log.raise_last_chunk(self.write(|copy| copy.append(records)).await?);
        }
        if is_last {
            self.set_live(true);
        }
        Ok(())
    }

    async fn write<T: Send + 'static>(
        &self,
        write: impl FnOnce(&mut TailCopy) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, String> {
        let copy = self.copy.clone();
        let write = move || {
            let mut copy = copy.lock();
            // The copy may have been removed while this waited for a thread.
            if copy.view().is_closed() { Err(Error::Closed) } else { write(&mut copy) }
        };
        blocking(write).await.map_err(|error| error.to_string())
    }

    fn set_live(&self, is_live: bool) {
        self.status
            .send_if_modified(|status| std::mem::replace(&mut status.is_live, is_live) != is_live);
    }
}
