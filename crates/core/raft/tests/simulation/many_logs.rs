//! Many logs on each driver, over a perfect network. Each node has a few disk threads, so jobs
//! queue as they do in a real node.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};

use fairtail_histogram::Histogram;
use fairtail_log::{LogId, Millis};
use fairtail_machine::RequestId;
use fairtail_raft::{
    Assignment, Driver, DriverLimits, Durability, Group, Input, Job, LogStats, Output, Peers,
    Presence, StatsVisitor,
};
use fairtail_replica::{DiskTask, Host, ReplicaFiles};
use fairtail_tier::Tier;

use crate::disk::{FrailDisk, without_disk};
use crate::test_machine::{Journal, Outcomes, Shape, TestMachine, collect_replies};

const TICK: Millis = 5;
const DISK_THREADS: usize = 4;
/// What one of the test machine's records takes.
const RECORD_BYTES: u64 = 404;

struct Member {
    driver: Driver<TestMachine>,
    files: Vec<ReplicaFiles>,
    /// How long a job with an fsync takes. Any other takes one tick.
    sync_time: Millis,
    queued: VecDeque<QueuedJob>,
    /// With the time at which each ends.
    running: Vec<(Millis, QueuedJob)>,
    /// The jobs of these logs do not end.
    hung: BTreeSet<LogId>,
    longest_queue: usize,
    fetches: usize,
}

struct QueuedJob {
    log: LogId,
    is_sync: bool,
    task: DiskTask,
}

struct Cluster {
    now: Millis,
    members: Vec<Member>,
    logs: Vec<LogId>,
    outcomes: Outcomes,
    /// Messages to this member are lost.
    deaf: Option<usize>,
}

impl Cluster {
    fn new(nodes: u64, logs: u64, durability: Durability, limits: DriverLimits) -> Self {
        let voters: Vec<u64> = (1..=nodes).collect();
        let logs: Vec<_> = (0..logs).map(LogId).collect();
        let outcomes = Outcomes::default();
        let shape = Shape { segment_bytes: 1 << 30, ..Shape::default() };
        let member = |&node: &u64| {
            let disk = Arc::new(FrailDisk::default());
            let host = Host {
                node,
                journal: disk.open_journal(node),
                disk,
                logs_dir: "/logs".into(),
                tier: Arc::new(Tier::new(None, 0)),
                durability,
                upload_interval: 60_000,
                shares_uploads: false,
                power_cuts: 0,
            };
            let mut driver = Driver::new(node, limits, Box::new(()));
            let open = |&log: &LogId| {
                host.create_replica(log, node, &voters, TestMachine::FIRST_STATE).unwrap();
                let machine = TestMachine::new(shape, Journal::default());
                let (group, files) = host.open(log, machine, 0).unwrap();
                driver.handle(Input::Add(log, Ok(Box::new(group))), 0);
                files
            };
            Member {
                files: logs.iter().map(open).collect(),
                driver,
                sync_time: TICK,
                queued: VecDeque::new(),
                running: Vec::new(),
                hung: BTreeSet::new(),
                longest_queue: 0,
                fetches: 0,
            }
        };
        let members = voters.iter().map(member).collect();
        let mut cluster = Self { now: 1000, members, logs, outcomes, deaf: None };
        (0..voters.len()).for_each(|n| cluster.tell_peers(n, &voters));
        cluster.run_for(1000);
        cluster.members.iter_mut().for_each(|member| member.longest_queue = 0);
        cluster
    }

    fn give(&mut self, n: usize, input: Input<TestMachine>) {
        without_disk(|| self.members[n].driver.handle(input, self.now));
    }

    fn tell_peers(&mut self, n: usize, live: &[u64]) {
        let peers = Peers(live.iter().map(|&node| (node, Presence::Serving)).collect());
        self.give(n, Input::Peers(Arc::new(peers)));
    }

    /// Has every log want a leader, on this node.
    fn assign_leaders(&mut self, leader: u64) {
        let voters: Vec<_> = (1..=self.members.len() as u64).collect();
        let assignment = Assignment {
            voters,
            leader: Some(leader),
            is_always_led: true,
            ..Assignment::default()
        };
        for log in self.logs.clone() {
            for n in 0..self.members.len() {
                self.give(n, Input::Assign(log, Box::new(assignment.clone())));
            }
        }
    }

    fn send(&mut self, n: usize, log: LogId) {
        self.give(n, Input::Request(log, RequestId(log.0), log.0));
    }

    fn acknowledged(&self, log: LogId) -> usize {
        let outcomes = self.outcomes.lock();
        outcomes.iter().filter(|(message, outcome)| *message == log.0 && outcome.is_ok()).count()
    }

    fn led_by(&self, n: usize) -> usize {
        let serves =
            |&&log: &&LogId| self.members[n].driver.group(log).is_some_and(Group::is_ready_leader);
        self.logs.iter().filter(serves).count()
    }

    fn led(&self) -> usize {
        (0..self.members.len()).map(|n| self.led_by(n)).sum()
    }

    fn committed(&self, n: usize, log: LogId) -> u64 {
        self.members[n].driver.group(log).unwrap().view().offsets().end
    }

    fn run_for(&mut self, time: Millis) {
        for _ in 0..time / TICK {
            self.now += TICK;
            for n in 0..self.members.len() {
                self.run_disk(n);
                self.turn(n);
            }
        }
    }

    fn run_disk(&mut self, n: usize) {
        let now = self.now;
        let Member { driver, sync_time, queued, running, hung, .. } = &mut self.members[n];
        while running.len() < DISK_THREADS
            && let Some(job) = queued.pop_front()
        {
            running.push((now + if job.is_sync { *sync_time } else { TICK }, job));
        }
        for (_, job) in running.extract_if(.., |(at, job)| *at <= now && !hung.contains(&job.log)) {
            let result = job.task.run();
            without_disk(|| driver.handle(Input::Done(job.log, result), now));
        }
    }

    /// Returns how many logs reported a change of leader.
    fn turn(&mut self, n: usize) -> usize {
        let outputs: Vec<_> = without_disk(|| self.members[n].driver.advance(self.now).collect());
        collect_replies(&mut self.members[n].driver, &self.outcomes);
        let mut leader_changes = 0;
        for output in outputs {
            match output {
                Output::Send(log, message) => {
                    let to = message.node() as usize - 1;
                    if self.deaf != Some(to) {
                        self.give(to, Input::Peer(log, message));
                    }
                }
                Output::Run(log, job) => {
                    let member = &mut self.members[n];
                    member.fetches += usize::from(matches!(job, Job::FetchRecords { .. }));
                    let is_sync = job.is_commit_sync();
                    let task = member.files[log.0 as usize].submit(job);
                    member.queued.push_back(QueuedJob { log, is_sync, task });
                    let syncs = member.queued.iter().filter(|job| job.is_sync).count();
                    member.longest_queue = member.longest_queue.max(syncs);
                }
                Output::LeaderChanged(..) => leader_changes += 1,
                Output::Stopped { log, .. } => panic!("log {log} has stopped"),
                _ => {}
            }
        }
        leader_changes
    }
}

#[test]
#[should_panic = "a driver has touched the disk"]
fn the_simulation_notices_a_use_of_the_disk_during_a_turn() {
    use fairtail_storage::Disk;
    let disk = FrailDisk::default();
    let _ = without_disk(|| disk.list("/logs".as_ref()));
}

#[test]
fn a_hung_disk_under_one_log_delays_no_other() {
    for durability in [Durability::Fsync, Durability::Os] {
        let mut cluster = Cluster::new(1, 2, durability, DriverLimits::default());
        cluster.assign_leaders(1);
        cluster.run_for(100);
        cluster.members[0].hung.insert(LogId(0));
        for sent in 1..=50 {
            cluster.send(0, LogId(0));
            cluster.send(0, LogId(1));
            cluster.run_for(3 * TICK);
            assert_eq!(cluster.acknowledged(LogId(1)), sent);
        }
        assert_eq!(cluster.acknowledged(LogId(0)), 0);
        cluster.members[0].hung.clear();
        cluster.run_for(100);
        assert_eq!(cluster.acknowledged(LogId(0)), 50);
    }
}

#[test]
fn records_that_wait_for_a_hung_disk_take_bounded_memory() {
    let per_log = DriverLimits { unwritten_bytes_per_log: 4000, ..DriverLimits::default() };
    let in_all = DriverLimits { unwritten_bytes: 8000, ..DriverLimits::default() };
    // The leader's disk hangs, or a follower's.
    for (limits, hung) in [(per_log, 0), (per_log, 1), (in_all, 0), (in_all, 1)] {
        let mut cluster = Cluster::new(3, 2, Durability::Fsync, limits);
        cluster.assign_leaders(1);
        cluster.run_for(500);
        cluster.members[hung].hung = [LogId(0), LogId(1)].into();
        for _ in 0..100 {
            cluster.send(0, LogId(0));
            cluster.send(0, LogId(1));
            cluster.run_for(TICK);
        }
        let unwritten = cluster.members[hung].driver.unwritten_bytes();
        assert!((8000..8000 + 4 * RECORD_BYTES).contains(&unwritten), "{unwritten} bytes wait");

        cluster.members[hung].hung.clear();
        cluster.run_for(3000);
        for log in [LogId(0), LogId(1)] {
            assert_eq!((cluster.acknowledged(log), cluster.committed(hung, log)), (100, 100));
        }
        assert_eq!(cluster.members[hung].driver.unwritten_bytes(), 0);
    }
}

#[test]
fn a_follower_gets_recent_records_from_memory_and_older_ones_from_a_job() {
    let limits =
        DriverLimits { cached_bytes_per_log: 20 * RECORD_BYTES, ..DriverLimits::default() };
    for (missed, reads_disk) in [(10, false), (40, true)] {
        let mut cluster = Cluster::new(3, 1, Durability::Fsync, limits);
        cluster.assign_leaders(1);
        cluster.run_for(500);
        cluster.deaf = Some(2);
        (0..missed).for_each(|_| cluster.send(0, LogId(0)));
        cluster.run_for(100);
        assert_eq!((cluster.committed(0, LogId(0)), cluster.committed(2, LogId(0))), (missed, 0));
        cluster.deaf = None;
        cluster.run_for(1000);
        assert_eq!(cluster.committed(2, LogId(0)), missed);
        assert_eq!(cluster.members[0].fetches > 0, reads_disk);
    }
}

#[test]
fn many_elections_and_transfers_at_once_keep_the_disk_queues_short() {
    let limits = DriverLimits { concurrent_elections: 8, ..DriverLimits::default() };
    let mut cluster = Cluster::new(3, 300, Durability::Fsync, limits);
    cluster.members.iter_mut().for_each(|member| member.sync_time = 40);
    cluster.assign_leaders(1);
    cluster.run_for(20_000);
    assert_eq!(cluster.led(), 300);
    cluster.assign_leaders(2);
    cluster.run_for(20_000);
    assert_eq!(cluster.led_by(1), 300);
    let longest = cluster.members.iter().map(|member| member.longest_queue).max().unwrap();
    assert!(longest <= 3 * 8 * 2, "{longest} fsyncs were queued");
}

#[test]
fn elections_end_although_votes_queue_for_longer_than_a_candidate_first_waits() {
    let limits = DriverLimits { concurrent_elections: usize::MAX, ..DriverLimits::default() };
    // In the second case the first candidate's own disk gives it no sign of the others' delay.
    for sync_times in [[200, 200, 200], [TICK, 200, 200]] {
        let mut cluster = Cluster::new(3, 40, Durability::Fsync, limits);
        for (member, time) in cluster.members.iter_mut().zip(sync_times) {
            member.sync_time = time;
        }
        cluster.assign_leaders(1);
        cluster.run_for(30_000);
        assert_eq!(cluster.led(), 40, "{sync_times:?}");
    }
}

/// Reports each log as `None`, and the end as the number of logs that are led.
struct Probe(Sender<Option<u64>>);

impl StatsVisitor<TestMachine> for Probe {
    fn visit(&mut self, _: LogStats<'_, TestMachine>) {
        self.0.send(None).unwrap();
    }

    fn finish(self: Box<Self>, led: u64, _: Histogram) {
        self.0.send(Some(led)).unwrap();
    }
}

fn idle_logs_in_turns_of_ten() -> Cluster {
    let limits = DriverLimits { logs_per_turn: 10, ..DriverLimits::default() };
    let mut cluster = Cluster::new(3, 35, Durability::Fsync, limits);
    cluster.logs.clone().into_iter().for_each(|log| cluster.send(0, log));
    cluster.run_for(8000);
    assert_eq!(cluster.led_by(0), 35);
    assert!(cluster.members.iter().all(|member| member.driver.deadline().is_none()));
    cluster
}

#[test]
fn stats_are_collected_a_few_logs_at_a_time() {
    let mut cluster = idle_logs_in_turns_of_ten();
    let (sender, seen) = channel();
    cluster.give(0, Input::Stats(Box::new(Probe(sender))));
    let mut turns = Vec::new();
    while cluster.members[0].driver.deadline().is_some() {
        cluster.turn(0);
        turns.push(seen.try_iter().collect::<Vec<_>>());
    }
    assert_eq!(turns.iter().map(Vec::len).collect::<Vec<_>>(), [10, 10, 10, 6]);
    assert_eq!(turns[3][5], Some(35));
}

#[test]
fn every_log_learns_that_a_peer_was_lost_for_a_moment_a_few_at_a_time() {
    let mut cluster = idle_logs_in_turns_of_ten();
    cluster.tell_peers(1, &[2, 3]);
    cluster.tell_peers(1, &[1, 2, 3]);
    let mut leader_changes = Vec::new();
    while cluster.members[1].driver.deadline().is_some() {
        leader_changes.push(cluster.turn(1));
    }
    assert_eq!(leader_changes, [10, 10, 10, 5]);
}
