//! Whatever the policy does, each visible message is in one lane, and no limit is passed.

use std::collections::{BTreeMap, BTreeSet};

use fairtail_queue::{
    Command, Lane, Lease, Queue, ReceiveOptions, ReceiveScope, Settings, SettingsChange, ShedTo,
    Throttled, cell_of, shards_of,
};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const TENANTS: [&str; 4] = ["", "a", "b", "vip"];
const MAX_AGE: u64 = 9000;
const TAGS: [(&str, &str); 20] = [
    ("isolation", "fair"),
    ("isolation", "shared"),
    ("isolation", "per-tenant"),
    ("isolation", "cells"),
    ("isolation", "shuffle"),
    ("isolation", "overflow"),
    ("cells", "2"),
    ("cells", "4"),
    ("shards-per-tenant", "1"),
    ("shards-per-tenant", "3"),
    ("dedicated", "vip b"),
    ("dedicated", ""),
    ("max-in-flight:a", "2"),
    ("max-in-flight:a", "off"),
    ("receive-rate:b", "3"),
    ("receive-rate:b", "off"),
    ("max-age", "9s"),
    ("max-age", "off"),
    ("headroom", "2"),
    ("weight:a", "3"),
];

fn lanes() -> Vec<Lane> {
    let numbered = (0..4).flat_map(|n| [Lane::Cell(n), Lane::Shard(n)]);
    let own = TENANTS.map(|name| Lane::Tenant(name.into()));
    [Lane::Main, Lane::Overflow].into_iter().chain(numbered).chain(own).collect()
}

fn of(lane: Lane) -> ReceiveScope {
    ReceiveScope::new(Some(lane), None)
}

#[derive(Debug, Clone)]
enum Step {
    Send(&'static str, u32),
    Receive(ReceiveScope, usize),
    Delete(Index),
    Release(Index),
    Wait(u64),
    Tag((&'static str, &'static str)),
    Purge,
    Failover,
}

fn step() -> impl Strategy<Value = Step> {
    let tenant = || select(&TENANTS[..]);
    let source = (prop::option::of(select(lanes())), prop::option::weighted(0.2, tenant()))
        .prop_map(|(lane, tenant)| ReceiveScope::new(lane, tenant.map(Into::into)));
    prop_oneof![
        10 => (tenant(), prop_oneof![9 => 1..5u32, 1 => 50..90u32]).prop_map(|(t, n)| Step::Send(t, n)),
        14 => (source, 1..11usize).prop_map(|(source, max_messages)| Step::Receive(source, max_messages)),
        8 => any::<Index>().prop_map(Step::Delete),
        2 => any::<Index>().prop_map(Step::Release),
        5 => (1..4u64).prop_map(|seconds| Step::Wait(1000 * seconds)),
        6 => select(&TAGS[..]).prop_map(Step::Tag),
        1 => prop_oneof![Just(Step::Purge), Just(Step::Failover)],
    ]
}

struct Run {
    queue: Queue,
    now: u64,
    /// Each message's tenant, and when it was sent.
    model: BTreeMap<u64, (&'static str, u64)>,
    held: Vec<Lease>,
    shed: u64,
}

impl Run {
    fn new(is_fifo: bool, tags: &[(&str, &str)]) -> Self {
        let queue = Queue::new(Settings { is_fifo, ..Settings::new(0) });
        let mut run = Self { queue, now: 1000, model: BTreeMap::new(), held: Vec::new(), shed: 0 };
        run.queue.lead(0, run.now);
        tags.iter().for_each(|&tag| run.tag(tag));
        run
    }

    fn commit(&mut self, command: Command) {
        self.queue.apply(&command, self.now, self.now).unwrap();
    }

    fn tag(&mut self, (key, value): (&str, &str)) {
        let tags = [(format!("fairtail:{key}"), value.into())].into();
        let change = SettingsChange { tags, ..SettingsChange::default() };
        change.check().unwrap();
        self.commit(Command { change: Some(change.into()), ..Command::default() });
    }

    fn has(&self, key: &str, value: &str) -> bool {
        self.queue.settings().tags.get(&format!("fairtail:{key}")).is_some_and(|v| v == value)
    }

    fn send(&mut self, tenant: &'static str, count: u32) {
        let mut command = Command::default();
        for offset in (self.queue.next_offset()..).take(count as usize) {
            command.push_send(tenant, 0);
            self.model.insert(offset, (tenant, self.now));
        }
        self.commit(command);
    }

    fn tenant(&self, lease: &Lease) -> &'static str {
        self.model[&lease.message.offset].0
    }

    /// Returns the tenant of each message.
    fn receive(&mut self, source: &ReceiveScope, max_messages: usize) -> Vec<&'static str> {
        let options =
            ReceiveOptions { max_messages, visibility_timeout: 5000, ..ReceiveOptions::default() };
        let visible = self.queue.counts(source, self.now).visible;
        let leases = self.queue.receive(options, source, self.now, |_| true);
        assert!(leases.len() as u64 <= visible || self.has("isolation", "overflow"));
        for lease in &leases {
            let (offset, tenant) = (lease.message.offset, self.tenant(lease));
            assert!(source.tenant().is_none_or(|own| own == tenant));
            assert!(!self.has("max-age", "9s") || self.now <= self.model[&offset].1 + MAX_AGE);
            let held: BTreeSet<_> = self.held.iter().map(|held| held.message.offset).collect();
            let mut own = self.model.iter().filter(|(at, m)| m.0 == tenant && !held.contains(at));
            assert_eq!(own.next().map(|(&at, _)| at), Some(offset), "not its tenant's oldest");
            self.held.push(*lease);
            if tenant == "a" && self.has("max-in-flight:a", "2") {
                assert!(self.held.iter().filter(|held| self.tenant(held) == "a").count() <= 2);
            }
        }
        let tenants = leases.iter().map(|lease| self.tenant(lease)).collect();
        self.commit(Command { leases, ..Command::default() });
        tenants
    }

    fn delete(&mut self, n: usize) {
        let key = self.held.swap_remove(n).message;
        self.model.remove(&key.offset);
        self.commit(Command { deletes: vec![key], ..Command::default() });
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Send(tenant, count) => self.send(tenant, count),
            Step::Receive(source, max_messages) => drop(self.receive(&source, max_messages)),
            Step::Delete(_) | Step::Release(_) if self.held.is_empty() => {}
            Step::Delete(n) => self.delete(n.index(self.held.len())),
            Step::Release(n) => {
                let receipt = self.held.swap_remove(n.index(self.held.len())).receipt();
                let lease = self.queue.change_visibility(receipt, 0, None, self.now).unwrap();
                self.commit(Command { leases: vec![lease], ..Command::default() });
            }
            Step::Wait(time) => self.now += time,
            Step::Tag(tag) => self.tag(tag),
            Step::Purge => {
                self.model = BTreeMap::new();
                self.held = Vec::new();
                self.commit(Command { drop_below: self.queue.next_offset(), ..Command::default() });
            }
            Step::Failover => {
                self.queue = Queue::restore(&self.queue.capture().encode()).unwrap();
                self.queue.lead(0, self.now);
            }
        }
        self.held.retain(|lease| lease.hidden_until > self.now);
        let mut command = Command::default();
        self.queue.shed(ShedTo::Nowhere, &mut command, self.now);
        for key in &command.shed {
            assert!(self.model.remove(&key.offset).unwrap().1 + MAX_AGE < self.now);
            self.shed += 1;
        }
        self.commit(command);
    }

    fn check(&mut self) {
        let all = self.queue.counts(&ReceiveScope::default(), self.now);
        let (held, messages) = (self.held.len() as u64, self.model.len() as u64);
        assert_eq!((all.visible, all.in_flight), (messages - held, held));
        let mut visible = |source| self.queue.counts(&source, self.now).visible;
        assert_eq!(lanes().into_iter().map(of).map(&mut visible).sum::<u64>(), all.visible);
        let tenants = TENANTS.map(|name| ReceiveScope::new(None, Some(name.into())));
        assert_eq!(tenants.map(visible).iter().sum::<u64>(), all.visible);
        assert_eq!(self.queue.shed_messages(), self.shed);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 150,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_change_of_policy_strands_a_message(
        steps in prop::collection::vec(step(), 1..100),
        is_fifo: bool,
        drains_by_lane: bool,
    ) {
        let mut run = Run::new(is_fifo, &[("shards", "4")]);
        for step in steps {
            run.take(step);
            run.check();
        }
        let sources = if drains_by_lane { lanes().into_iter().map(of).collect() } else { vec![ReceiveScope::default()] };
        while !run.model.is_empty() {
            let before = run.model.len();
            run.take(Step::Wait(6000));
            for source in &sources {
                run.receive(source, 10);
                (0..run.held.len()).for_each(|_| run.delete(0));
            }
            prop_assert!(run.model.len() < before, "{:?} are stranded", run.model);
            run.check();
        }
    }
}

fn turns(tags: &[(&str, &str)], sends: &[(&'static str, u32)], max_messages: usize) -> String {
    let mut run = Run::new(false, tags);
    sends.iter().for_each(|&(tenant, count)| run.send(tenant, count));
    run.receive(&ReceiveScope::default(), max_messages).concat()
}

#[test]
fn each_mode_gives_its_own_order() {
    let sends = [("a", 60), ("b", 3)];
    let order = |tags: &[_]| turns(tags, &sends, 8);
    assert_eq!(order(&[("isolation", "shared")]), "aaaaaaaa");
    assert_eq!(order(&[("isolation", "shared"), ("dedicated", "b")]), "abababaa");
    assert_eq!(order(&[("isolation", "per-tenant")]), "abababaa");
    assert_eq!(order(&[("isolation", "per-tenant"), ("weight:a", "3")]), "aaabaaab");
    assert_eq!(order(&[("isolation", "cells"), ("cells", "1")]), "aaaaaaaa");
    assert_eq!(order(&[("isolation", "cells"), ("cells", "1000")]), "abababaa");
    assert_eq!(order(&[("isolation", "shuffle"), ("shards", "1000")]), "aaaaabbb");
    assert_eq!(order(&[("isolation", "overflow")]), "bbbaaaaa");
}

#[test]
fn tenants_fall_into_the_same_cells_and_shards_in_every_release() {
    assert_eq!(["acme", "globex", ""].map(|name| cell_of(name, 4)), [0, 1, 0]);
    assert_eq!(shards_of("acme", 100, 5), [56, 97, 15, 64, 74]);
    assert_eq!(shards_of("acme", 3, 5).len(), 3);
}

#[test]
fn a_tenant_of_slow_jobs_overflows_until_its_backlog_is_gone() {
    let mut run = Run::new(false, &[("isolation", "overflow")]);
    let overflowed = |run: &mut Run| run.queue.counts(&of(Lane::Overflow), run.now).visible;
    run.send("a", 6);
    run.receive(&of(Lane::Main), 2);
    assert_eq!(overflowed(&mut run), 0);
    run.now += 2000;
    run.send("b", 1);
    run.delete(0);
    assert_eq!(overflowed(&mut run), 4);
    assert_eq!(run.receive(&ReceiveScope::default(), 10).concat(), "baaaa");
    run.send("a", 1);
    assert_eq!(run.receive(&of(Lane::Main), 10), ["a"]);
}

#[test]
fn rates_allow_one_seconds_burst_and_outlast_a_tenants_messages() {
    let mut run = Run::new(false, &[("send-rate", "4"), ("receive-rate", "2")]);
    let admitted = |run: &mut Run| (0..9).filter(|_| run.queue.admit("a", run.now).is_ok()).count();
    assert_eq!((admitted(&mut run), run.queue.admit("b", run.now)), (4, Ok(())));
    run.send("a", 2);
    assert_eq!(run.receive(&ReceiveScope::default(), 10).len(), 2);
    (0..2).for_each(|_| run.delete(0));
    run.send("a", 5);
    assert_eq!(run.receive(&ReceiveScope::default(), 10).len(), 0);
    assert_eq!(run.queue.next_deadline(), Some(run.now + 500));
    run.now += 500;
    assert_eq!((admitted(&mut run), run.receive(&ReceiveScope::default(), 10).len()), (2, 1));
}

#[test]
fn a_backlog_counts_what_is_not_yet_committed_and_not_what_is_in_flight() {
    let mut run = Run::new(false, &[("max-backlog", "2"), ("max-backlog:vip", "off")]);
    let admit = |run: &mut Run, tenant| [(); 3].map(|()| run.queue.admit(tenant, run.now));
    let full = Err(Throttled::Backlog(2));
    assert_eq!(
        (admit(&mut run, "a"), admit(&mut run, "vip")),
        ([Ok(()), Ok(()), full], [Ok(()); 3])
    );
    run.send("a", 2);
    run.receive(&ReceiveScope::default(), 1);
    assert_eq!(admit(&mut run, "a"), [Ok(()), full, full]);
}

#[test]
fn a_new_rate_applies_at_once() {
    let mut run = Run::new(false, &[("send-rate", "0.001")]);
    assert_eq!([(); 2].map(|()| run.queue.admit("a", run.now)), [Ok(()), Err(Throttled::Rate)]);
    run.tag(("send-rate", "1"));
    assert_eq!([(); 2].map(|()| run.queue.admit("a", run.now)), [Ok(()), Err(Throttled::Rate)]);
}

#[test]
fn fresh_messages_are_served_while_stale_ones_cannot_leave() {
    let mut run = Run::new(false, &[("max-age", "9s")]);
    run.send("a", 5000);
    run.now += 10_000;
    run.send("a", 1);
    let mut departures = Command::default();
    run.queue.shed(ShedTo::Queue(7), &mut departures, run.now);
    assert!((1..5000).contains(&departures.leases.len()));
    let options =
        ReceiveOptions { max_messages: 10, visibility_timeout: 1000, ..ReceiveOptions::default() };
    let served = run.queue.receive(options, &ReceiveScope::default(), run.now, |_| true);
    assert_eq!(served.iter().map(|lease| lease.message.offset).collect::<Vec<_>>(), [5000]);
}

#[test]
fn tenants_that_are_alike_stay_in_main_after_a_failover() {
    let mut run = Run::new(false, &[("isolation", "overflow")]);
    (0..60).for_each(|_| TENANTS.into_iter().for_each(|tenant| run.send(tenant, 1)));
    run.take(Step::Failover);
    assert_eq!(run.queue.counts(&of(Lane::Main), run.now).visible, 240);
}

#[test]
fn a_poll_waits_for_the_store_only_for_its_own_lane() {
    let mut run = Run::new(false, &[("isolation", "shared"), ("dedicated", "vip")]);
    run.send("vip", 1);
    run.send("a", 1);
    let (options, all) = (
        ReceiveOptions { max_messages: 10, visibility_timeout: 1000, ..ReceiveOptions::default() },
        ReceiveScope::default(),
    );
    assert_eq!(run.queue.receive(options, &all, run.now, |offset| offset != 0).len(), 1);
    let sources = [all, of(Lane::Tenant("vip".into())), of(Lane::Main)];
    assert_eq!(sources.map(|s| run.queue.awaits_fetch(options, &s, run.now)), [true, true, false]);
}

/// Has so many workers make a long poll each, and returns how many are held.
fn held_of(run: &mut Run, workers: u64) -> u64 {
    let all = ReceiveScope::default();
    let options = |consumer| ReceiveOptions {
        max_messages: 1,
        visibility_timeout: 600_000,
        consumer,
        is_long_poll: true,
        ..ReceiveOptions::default()
    };
    (1..=workers).for_each(|worker| run.queue.add_poll(worker, options(worker), &all, run.now));
    let is_held = |&worker: &u64| {
        let leases = run.queue.receive(options(worker), &all, run.now, |_| true);
        run.queue.remove_poll(worker);
        run.held.extend(&leases);
        leases.is_empty()
    };
    (1..=workers).filter(is_held).count() as u64
}

#[test]
fn jobs_that_workers_have_dropped_are_not_taken_for_a_fleet() {
    let mut run = Run::new(false, &[]);
    run.send("b", 40);
    (0..10).for_each(|_| assert_eq!(held_of(&mut run, 4), 0));
    run.held.clear();
    run.send("a", 1000);
    for second in 1..90 {
        run.now += 1000;
        (0..run.held.len()).for_each(|_| run.delete(0));
        // One worker is kept free for a minute after the quiet tenant's last job, and never more.
        let held = held_of(&mut run, 4);
        assert!(held <= u64::from(second <= 60), "{held} of 4 workers are held after {second} s");
    }
    assert_eq!(run.queue.workers(run.now).0, 4);
}

#[test]
fn a_dedicated_fleet_is_no_quiet_traffic_for_the_common_one() {
    let mut run = Run::new(false, &[("dedicated", "vip")]);
    run.send("a", 1000);
    for _ in 0..20 {
        run.now += 1000;
        (0..run.held.len()).for_each(|_| run.delete(0));
        run.send("vip", 10);
        run.receive(&of(Lane::Tenant("vip".into())), 10);
        assert_eq!(held_of(&mut run, 16), 0);
    }
}
