//! The longest that one turn of a very large queue keeps its driver from other queues. It measures
//! the thread's CPU time, so other load on the machine hardly matters.

use std::time::Duration;

use fairtail_queue::{
    Command, Fingerprint, Queue, ReceiveOptions, ReceiveScope, Sends, Settings, SettingsChange,
    ShedTo, machine::STEPS_PER_TURN,
};
use rustix::time::{ClockId, clock_gettime};

/// As in the server. The system's allocator pauses for long after a large value has been freed.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

const TENANTS: u64 = 1_000_000;
const DEDUPLICATION_IDS: u64 = 5_000_000;
const BATCH: u64 = 1000;

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().expect("it is not negative")
}

struct Bench {
    queue: Queue,
    now: u64,
    turns: Vec<Duration>,
}

impl Bench {
    fn new(is_fifo: bool) -> Self {
        let mut queue = Queue::new(Settings { is_fifo, ..Settings::new(0) });
        queue.limit_steps_per_turn(STEPS_PER_TURN);
        queue.lead(0, 1000);
        Self { queue, now: 1000, turns: Vec::new() }
    }

    fn turn<T>(&mut self, work: impl FnOnce(&mut Queue, u64) -> T) -> T {
        let began = cpu_time();
        self.queue.begin_turn(self.now);
        let result = work(&mut self.queue, self.now);
        self.turns.push(cpu_time() - began);
        while let Some(garbage) = self.queue.take_garbage() {
            std::thread::spawn(|| drop(garbage)).join().expect("dropping does not panic");
        }
        result
    }

    /// One turn that builds a command and applies it. Returns false if the command was empty.
    fn commit(&mut self, build: impl FnOnce(&mut Queue, &mut Command, u64)) -> bool {
        self.turn(|queue, now| {
            let mut command = Command::default();
            build(queue, &mut command, now);
            queue.apply(&command, now, now).expect("the tags are valid");
            !command.is_empty()
        })
    }

    fn settle(&mut self) {
        while self.queue.next_deadline().is_some_and(|at| at <= self.now) {
            self.turn(|_, _| ());
        }
    }

    /// Finishes the work that is due, and prints the turns since the last row.
    fn row(&mut self, name: &str) {
        self.settle();
        let turns = std::mem::take(&mut self.turns);
        let longest = turns.iter().max().expect("there was a turn");
        let total: Duration = turns.iter().sum();
        println!("| {name} | {} | {longest:.1?} | {total:.1?} |", turns.len());
    }

    fn send(&mut self, count: u64, describe: impl Fn(u64) -> Sends) {
        for first in (0..count).step_by(BATCH as usize) {
            self.commit(|_, command, _| {
                command.sends.extend((first..first + BATCH).map(&describe))
            });
        }
    }

    fn send_to_all(&mut self, due: u64) {
        self.send(TENANTS, |n| Sends {
            tenant: format!("t{n}"),
            count: 1,
            due,
            ..Sends::default()
        });
    }

    fn lease_all(&mut self) {
        let options =
            ReceiveOptions { max_messages: 1000, visibility_timeout: 30_000, ..Default::default() };
        while self.commit(|queue, command, now| {
            command.leases = queue.receive(options, &ReceiveScope::default(), now, |_| true);
        }) {}
    }

    fn tag(&mut self, key: &str, value: &str) {
        let tags = [(format!("fairtail:{key}"), value.into())].into();
        let change = SettingsChange { tags, ..SettingsChange::default() };
        self.commit(|_, command, _| command.change = Some(change.into()));
    }

    fn purge(&mut self) {
        self.commit(|_, command, _| command.purge_all());
    }
}

fn many_tenants() {
    let mut bench = Bench::new(false);
    bench.send_to_all(2000);
    bench.row("a million new tenants send a delayed message");
    bench.now = 2000;
    bench.row("the delays end at once");
    bench.tag("weight:t7", "3");
    bench.row("one tenant's weight changes");
    bench.tag("weight", "2");
    bench.row("the default weight changes");
    for mode in ["shuffle", "per-tenant", "overflow", "fair"] {
        bench.tag("isolation", mode);
        bench.row(&format!("the mode changes to `{mode}`"));
    }
    bench.turn(|queue, now| queue.report(now));
    bench.row("tenant stats");
    let capture = bench.turn(|queue, _| queue.capture());
    bench.row("a snapshot is captured");
    bench.lease_all();
    bench.row("all are received, with that capture alive");
    drop(capture);
    bench.turn(|queue, now| queue.lead(0, now));
    bench.row("a new leader loads them");
    bench.now += 30_000;
    bench.row("the leases end at once");
    bench.purge();
    bench.row("a purge");

    bench.send_to_all(0);
    bench.turns.clear();
    bench.now += 10_000;
    bench.tag("max-age", "5s");
    bench.settle();
    while bench.commit(|queue, command, now| queue.shed(ShedTo::Nowhere, command, now)) {}
    bench.row("`max-age` is set, and all are shed");

    bench.tag("max-age", "off");
    bench.send_to_all(0);
    bench.turns.clear();
    bench.now += 1000 * u64::from(bench.queue.settings().retention_seconds);
    while bench.queue.next_expiry().is_some() {
        bench.commit(|queue, command, now| queue.expire(command, now));
    }
    bench.row("all pass the retention period");
}

fn one_large_tenant() {
    let mut bench = Bench::new(false);
    let thousand = |_| Sends { count: 1000, ..Sends::default() };
    bench.send(1000, thousand);
    bench.lease_all();
    bench.send(100_000, thousand);
    bench.turns.clear();
    bench.now += 10_000;
    bench.tag("max-age", "5s");
    bench.row("`max-age` is set on one tenant's 100 million messages");
    while bench.queue.tenants() > 0 {
        bench.commit(|queue, command, _| {
            command.purge = Some(queue.purge_slice("", queue.next_offset()).into());
        });
    }
    bench.row("that tenant, with a million in flight, is purged");
}

fn many_deduplication_ids() {
    let mut bench = Bench::new(true);
    let unique = |n: u64| {
        let key = u128::from(n).to_be_bytes().into();
        let fingerprint = Some(Box::new(Fingerprint { key, message: key }));
        Sends { count: 1, fingerprint, ..Sends::default() }
    };
    bench.send(DEDUPLICATION_IDS, unique);
    bench.row("a FIFO queue takes 5 million ids");
    bench.turn(|queue, _| queue.capture());
    bench.row("its snapshot is captured");
    bench.now += 1000;
    bench.send(BATCH, |n| unique(DEDUPLICATION_IDS + n));
    bench.now += 299_000;
    bench.send(BATCH, unique);
    bench.row("the ids expire at once");
}

fn main() {
    println!("| event | turns | longest turn | all turns |");
    println!("|---|---|---|---|");
    many_tenants();
    one_large_tenant();
    many_deduplication_ids();
}
