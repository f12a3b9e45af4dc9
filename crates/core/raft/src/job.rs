//! Disk work that may block, which a driver hands to another thread.

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use fairtail_log::{Damage, Position};
use fairtail_storage::{Error, Flush, LogDir};
use fairtail_tier::{
    Archived, Checkpoint, LocalMetadata, LogView, Manifest, Members, Saved, Snapshot, Tier,
};

use crate::vote::Vote;
use crate::{Capture, EncodedState};

/// A machine's state, with its type erased so that jobs are alike for all machines.
pub(crate) type AnyState = Box<dyn Any + Send>;

pub struct Job {
    pub(crate) dir: LogDir,
    pub(crate) work: Work,
}

pub(crate) enum Work {
    /// Makes records and the vote durable. Clients wait for this one.
    Sync {
        flush: Option<Flush>,
        vote: Option<Vote>,
    },
    /// Writes a snapshot, once all that it rests on is durable. With no new capture, it gives
    /// the last one a newer manifest.
    Save {
        flush: Option<Flush>,
        checkpoint: Option<(Position, Capture)>,
        manifest: Arc<Manifest>,
        members: Members,
        local_metadata: LocalMetadata,
    },
    /// Makes records durable that no client waits for.
    Flush(Option<Flush>),
    /// Replaces the log by a snapshot from the leader.
    Install {
        vote: Vote,
        snapshot: Box<Snapshot>,
        decode: fn(Bytes) -> Result<AnyState, Damage>,
        tier: Arc<Tier>,
        view: Arc<LogView>,
    },
    Tidy {
        tier: Arc<Tier>,
        view: Arc<LogView>,
        saved: Saved,
    },
    /// Drops a value that may take long to free.
    Discard(Box<dyn Send>),
}

/// The outcome of a [`Job`], or of a round of archiving.
pub struct Done(pub(crate) Box<Result<Finished, Error>>);

pub(crate) enum Finished {
    Synced(Option<Flush>),
    /// The end of any maintenance job.
    Saved {
        flush: Option<Flush>,
        saved: Option<(Saved, u64)>,
    },
    Installed {
        state: AnyState,
        state_bytes: u64,
        saved: Saved,
        members: Members,
    },
    Discarded,
    Archived {
        term: u64,
        outcome: Archived,
    },
}

impl Done {
    pub fn archived(term: u64, outcome: Archived) -> Self {
        Self(Box::new(Ok(Finished::Archived { term, outcome })))
    }
}

impl Job {
    pub fn is_urgent(&self) -> bool {
        matches!(self.work, Work::Sync { .. })
    }

    pub fn run(self) -> Done {
        Done(Box::new(self.work.run(&self.dir)))
    }
}

impl Work {
    fn run(self, dir: &LogDir) -> Result<Finished, Error> {
        match self {
            Self::Sync { flush, vote } => {
                flush.as_ref().map_or(Ok(()), Flush::run)?;
                vote.map_or(Ok(()), |vote| vote.save(dir))?;
                Ok(Finished::Synced(flush))
            }
            Self::Save { flush, checkpoint, manifest, members, local_metadata } => {
                flush.as_ref().map_or(Ok(()), Flush::run)?;
                let checkpoint = match checkpoint {
                    Some((end, capture)) => {
                        let EncodedState { bytes, needed } = capture.encode();
                        Checkpoint::new(end, bytes, needed)
                    }
                    None => Snapshot::load(dir)?.checkpoint,
                };
                let state_bytes = checkpoint.state.len() as u64;
                let snapshot = Snapshot {
                    checkpoint,
                    manifest: Manifest::clone(&manifest),
                    members,
                    local_metadata,
                };
                snapshot.save(dir)?;
                Ok(Finished::Saved { flush, saved: Some((snapshot.summary(dir)?, state_bytes)) })
            }
            Self::Flush(flush) => {
                flush.as_ref().map_or(Ok(()), Flush::run)?;
                Ok(Finished::Saved { flush, saved: None })
            }
            Self::Install { vote, snapshot, decode, tier, view } => {
                let state_bytes = snapshot.checkpoint.state.len() as u64;
                let state = decode(snapshot.checkpoint.state.clone())
                    .map_err(|damage| Error::damaged(dir.path(), 0, damage))?;
                vote.save(dir)?;
                snapshot.save(dir)?;
                tier.forget(&view);
                view.reset(snapshot.checkpoint.end, snapshot.manifest.clone());
                snapshot.remove_stale_segments(dir)?;
                let saved = snapshot.summary(dir)?;
                Ok(Finished::Installed { state, state_bytes, saved, members: snapshot.members })
            }
            Self::Discard(value) => {
                drop(value);
                Ok(Finished::Discarded)
            }
            Self::Tidy { tier, view, saved } => {
                tier.tidy(&view, &saved);
                Ok(Finished::Saved { flush: None, saved: None })
            }
        }
    }
}
