//! Moves the world on: what the drivers put out happens, each thing after its own delay.

use std::hash::Hash;

use fairtail_log::Millis;
use fairtail_raft::{Completion, Durability, Input, Output, PeerMessage};
use fairtail_replica::DiskTask;
use fairtail_storage::journal::Entry;
use fairtail_tier::{ArchiveOutcome, ArchiveRound};
use tokio_util::task::AbortOnDropHandle;

use crate::disk::without_disk;
use crate::test_machine::collect_replies;
use crate::world::{LOG, Slow, World};

impl World {
    /// Returns how much work the drivers put out.
    pub(crate) fn run_for(&mut self, time: Millis) -> usize {
        let (until, mut outputs) = (self.now + time, 0);
        while self.now < until {
            self.now += 5;
            if self.store_faults.lock().release_until(self.now) {
                self.runtime.block_on(tokio::task::yield_now());
            }
            for n in 0..self.nodes.len() {
                if !self.nodes[n].is_paused {
                    outputs += self.turn(n);
                }
            }
        }
        outputs
    }

    fn turn(&mut self, n: usize) -> usize {
        self.notice_peers(n);
        while let Some(due) = self.nodes[n].slow.iter().position(|(at, _)| *at <= self.now) {
            let (_, slow) = self.nodes[n].slow.remove(due);
            self.happen(n, slow);
        }
        let now = self.clock(n);
        let outputs: Vec<_> = without_disk(|| self.nodes[n].driver.advance(now).collect());
        collect_replies(&mut self.nodes[n].driver, &self.outcomes);
        let is_work = |output: &&Output| !matches!(output, Output::LeaderChanged(..));
        let count = outputs.iter().filter(is_work).count();
        let mut settled = None;
        for output in outputs {
            match output {
                Output::Send(_, message) => self.post(n, message),
                Output::Run(_, job) => {
                    let task = self.nodes[n].files.as_ref().unwrap().submit(job);
                    self.delay(n, 25, Slow::Job(task));
                }
                Output::StopStatus(status) => self.nodes[n].stop_status = *status,
                Output::Drop(_) | Output::LeaderChanged(..) | Output::Removed(_) => {}
                Output::ShareTail(_) => unreachable!("each log here uploads its own"),
                Output::Archive(round) => self.delay(n, 100, Slow::Archive(round)),
                Output::MoveCompleted(_, version) => settled = Some(version),
                Output::Stopped { is_shortage, .. } => {
                    self.nodes[n].stopped = Some(is_shortage);
                }
            }
        }
        settled.into_iter().for_each(|version| self.settled(version));
        count
    }

    fn delay(&mut self, n: usize, longest: Millis, slow: Slow) {
        self.nodes[n].slow.push((self.now + self.rng.u64(..longest), slow));
    }

    fn befalls(&mut self, percent: u8) -> bool {
        percent > 0 && self.rng.u8(..100) < percent
    }

    fn post(&mut self, n: usize, message: PeerMessage) {
        if self.befalls(self.percent_repeated) {
            self.delay(n, 500, Slow::Message(message.clone()));
        }
        let longest = if self.befalls(self.percent_late) { 3000 } else { 12 };
        self.delay(n, longest, Slow::Message(message));
    }

    fn happen(&mut self, n: usize, slow: Slow) {
        (self.now, n, std::mem::discriminant(&slow)).hash(&mut self.trace);
        match slow {
            Slow::Message(message) => {
                let to = (message.node() as usize).wrapping_sub(1);
                if self.passes(n, to) && !self.befalls(self.percent_lost) {
                    let bytes = message.encode(LOG);
                    crc32fast::hash(&bytes).hash(&mut self.trace);
                    let (log, message) = PeerMessage::decode(bytes).unwrap();
                    self.give(to, Input::Peer(log, message));
                }
            }
            Slow::Assignment(assignment) => self.give(n, Input::Assign(LOG, Box::new(assignment))),
            Slow::Job(job) if self.hung == Some(n) => {
                self.nodes[n].slow.push((self.now + 100, Slow::Job(job)));
            }
            Slow::Job(job) => match job.write() {
                Some(entry) => self.delay(n, 10, Slow::Commit(job, Box::new(entry))),
                None => self.give(n, Input::Done(LOG, job.run())),
            },
            Slow::Commit(job, entry) => self.commit(n, job, *entry),
            Slow::Archive(round) => self.begin_round(n, *round),
            Slow::Round(term, round) => self.continue_round(n, term, round),
        }
    }

    fn commit(&mut self, n: usize, job: DiskTask, entry: Entry) {
        let host = self.nodes[n].host.clone();
        let journal = host.journal.files();
        match journal.commit(&mut [entry]) {
            Ok(true) => self.give(n, Input::Done(LOG, job.finish_journaled())),
            _ => self.give(n, Input::Done(LOG, job.run())),
        }
        // After a failure, the log's next job reports it.
        if self.makes_checkpoints
            && self.rng.u8(..20) == 0
            && host.checkpoint(LOG).is_ok()
            && self.rng.bool()
        {
            let _ = journal.remove_unused_files();
        }
    }

    fn begin_round(&mut self, n: usize, round: ArchiveRound) {
        let (term, host) = (round.term, self.nodes[n].host.clone());
        let percent_crashing = self.store_faults.lock().percent_crashing;
        let dies = self.befalls(percent_crashing);
        let round = AbortOnDropHandle::new(self.runtime.spawn(host.tier.clone().archive(round)));
        if !dies {
            return self.continue_round(n, term, round);
        }
        self.store_faults.lock().requests_before_death = Some(self.rng.usize(..20));
        self.runtime.block_on(round).unwrap();
        self.store_faults.lock().requests_before_death = None;
        self.crash(n, host.durability == Durability::Fsync);
    }

    /// Runs a round until it ends, or the store makes it wait.
    fn continue_round(&mut self, n: usize, term: u64, round: AbortOnDropHandle<ArchiveOutcome>) {
        self.runtime.block_on(async {
            for _ in (0..8).take_while(|_| !round.is_finished()) {
                tokio::task::yield_now().await;
            }
        });
        if round.is_finished() {
            let outcome = Box::new(self.runtime.block_on(round).unwrap());
            self.give(n, Input::Done(LOG, Ok(Completion::Archived { term, outcome })));
        } else {
            self.nodes[n].slow.push((self.now + 20, Slow::Round(term, round)));
        }
    }
}
