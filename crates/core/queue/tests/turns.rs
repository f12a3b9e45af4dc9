//! Work that is spread over turns: each turn is small, and the outcome is the same.

use std::collections::BTreeMap;

use fairtail_queue::{
    Arrival, Command, Lane, Lease, MoveTask, Queue, ReceiveOptions, ReceiveScope, Sends, Settings,
    SettingsChange, ShedTo, cell_of,
};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const TENANTS: usize = 12;
const MAX_AGE: u64 = 4000;
/// An empty value removes the tag.
const TAGS: [(&str, &str); 22] = [
    ("isolation", ""),
    ("isolation", "shared"),
    ("isolation", "per-tenant"),
    ("isolation", "cells"),
    ("isolation", "shuffle"),
    ("isolation", "overflow"),
    ("cells", "2"),
    ("cells", ""),
    ("shards-per-tenant", "2"),
    ("dedicated", "1 11"),
    ("dedicated", ""),
    ("weight", "5"),
    ("weight", ""),
    ("weight:3", "0.1"),
    ("max-in-flight", "2"),
    ("max-in-flight", ""),
    ("receive-rate", "3"),
    ("receive-rate", ""),
    ("max-age", "4s"),
    ("max-age", ""),
    ("max-age:10", "off"),
    ("max-age:10", ""),
];

fn change((key, value): (&str, &str)) -> SettingsChange {
    let key = format!("fairtail:{key}");
    match value {
        "" => SettingsChange { removed_tags: vec![key], ..SettingsChange::default() },
        _ => SettingsChange { tags: [(key, value.into())].into(), ..SettingsChange::default() },
    }
}

fn lanes() -> Vec<ReceiveScope> {
    let numbered = (0..4).flat_map(|n| [Lane::Cell(n), Lane::Shard(n)]);
    let lanes = [Lane::Main, Lane::Overflow].into_iter().chain(numbered);
    lanes.map(|lane| ReceiveScope::new(Some(lane), None)).collect()
}

#[derive(Debug, Clone)]
enum Step {
    SendToAll { count: u32, delay: u64 },
    Flood(usize),
    Receive(ReceiveScope, usize),
    Delete(Index),
    Wait(u64),
    Tag((&'static str, &'static str)),
    Failover,
}

fn step() -> impl Strategy<Value = Step> {
    let source = prop_oneof![Just(ReceiveScope::default()), select(lanes())];
    prop_oneof![
        5 => (1..3u32, select(vec![0, 0, 2000])).prop_map(|(count, delay)| Step::SendToAll { count, delay }),
        1 => (0..TENANTS).prop_map(Step::Flood),
        14 => (source, 1..11usize).prop_map(|(source, max)| Step::Receive(source, max)),
        6 => any::<Index>().prop_map(Step::Delete),
        5 => (1..4u64).prop_map(|seconds| Step::Wait(1000 * seconds)),
        8 => select(&TAGS[..]).prop_map(Step::Tag),
        1 => Just(Step::Failover),
    ]
}

struct Run {
    queue: Queue,
    now: u64,
    /// Each message's tenant, and when it was sent.
    messages: BTreeMap<u64, (usize, u64)>,
    granted: Vec<Lease>,
}

impl Run {
    fn new(steps_per_turn: usize) -> Self {
        let tags = [("fairtail:shards".into(), "4".into())].into();
        let mut queue = Queue::new(Settings { tags, ..Settings::new(0) });
        queue.limit_steps_per_turn(steps_per_turn);
        queue.lead(0, 1000);
        Self { queue, now: 1000, messages: BTreeMap::new(), granted: Vec::new() }
    }

    fn commit(&mut self, command: Command) {
        self.queue.apply(&command, self.now, self.now).unwrap();
    }

    /// Returns how many turns it took to finish the work that is due.
    fn settle(&mut self) -> usize {
        let mut turns = 0;
        while self.queue.next_deadline().is_some_and(|at| at <= self.now) {
            self.queue.begin_turn(self.now);
            turns += 1;
        }
        turns
    }

    fn send(&mut self, tenants: impl IntoIterator<Item = usize>, count: u32, delay: u64) {
        let (mut command, mut offset) = (Command::default(), self.queue.next_offset());
        for tenant in tenants {
            for _ in 0..count {
                command
                    .push_send(&tenant.to_string(), if delay > 0 { self.now + delay } else { 0 });
                self.messages.insert(offset, (tenant, self.now));
                offset += 1;
            }
        }
        self.commit(command);
    }

    fn tag(&self, key: &str) -> Option<&str> {
        self.queue.settings().tags.get(&format!("fairtail:{key}")).map(String::as_str)
    }

    fn is_stale(&self, offset: u64) -> bool {
        let (tenant, sent) = self.messages[&offset];
        let is_exempt = tenant == 10 && self.tag("max-age:10").is_some();
        self.tag("max-age").is_some() && !is_exempt && sent + MAX_AGE < self.now
    }

    /// Checks each delivery against the latest policy, whether or not its sweep has ended.
    fn receive(&mut self, source: &ReceiveScope, max_messages: usize) -> Vec<Lease> {
        let options =
            ReceiveOptions { max_messages, visibility_timeout: 3000, ..Default::default() };
        let leases = self.queue.receive(options, source, self.now, |_| true);
        for lease in &leases {
            let name = self.messages[&lease.message.offset].0.to_string();
            assert!(!self.is_stale(lease.message.offset));
            if let Some(Lane::Cell(cell)) = source.lane() {
                let cells = self.tag("cells").map_or(4, |cells| cells.parse().unwrap());
                assert_eq!((self.tag("isolation"), cell_of(&name, cells)), (Some("cells"), *cell));
            }
            self.granted.retain(|held| held.hidden_until > self.now);
            self.granted.push(*lease);
            let own =
                self.granted.iter().filter(|held| held.message.tenant == lease.message.tenant);
            assert!(self.tag("max-in-flight").is_none() || own.count() <= 2);
        }
        self.commit(Command { leases: leases.clone(), ..Command::default() });
        leases
    }

    fn delete(&mut self, index: usize) {
        let message = self.granted.swap_remove(index).message;
        self.messages.remove(&message.offset);
        self.commit(Command { deletes: vec![message], ..Command::default() });
    }

    fn shed(&mut self) {
        let mut command = Command::default();
        self.queue.shed(ShedTo::Nowhere, &mut command, self.now);
        for message in &command.shed {
            assert!(self.is_stale(message.offset), "the policy spares {message:?}");
            self.messages.remove(&message.offset);
        }
        self.commit(command);
    }

    fn take(&mut self, step: Step) -> Vec<Lease> {
        match step {
            Step::SendToAll { count, delay } => self.send(0..TENANTS, count, delay),
            Step::Flood(tenant) => self.send([tenant], 80, 0),
            Step::Receive(source, max_messages) => return self.receive(&source, max_messages),
            Step::Delete(_) if self.granted.is_empty() => {}
            Step::Delete(index) => self.delete(index.index(self.granted.len())),
            Step::Wait(time) => self.now += time,
            Step::Tag(tag) => {
                self.commit(Command { change: Some(change(tag).into()), ..Command::default() });
            }
            Step::Failover => self.queue.lead(0, self.now),
        }
        Vec::new()
    }

    fn depths(&mut self) -> Vec<u64> {
        lanes().iter().map(|lane| self.queue.counts(lane, self.now).visible).collect()
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_size_of_a_turn_changes_no_delivery(
        steps in prop::collection::vec(step(), 1..80),
        steps_per_turn in 1..8usize,
    ) {
        let mut runs = [Run::new(usize::MAX), Run::new(steps_per_turn)];
        for step in steps {
            let [whole, sliced] = runs.each_mut().map(|run| {
                let leases = run.take(step.clone());
                run.settle();
                run.shed();
                (leases, run.depths(), run.queue.capture().encode())
            });
            prop_assert_eq!(whole, sliced);
        }
    }

    #[test]
    fn requests_in_the_middle_of_a_sweep_obey_the_new_policy_and_strand_nothing(
        steps in prop::collection::vec((step(), any::<bool>()), 1..80),
        steps_per_turn in 1..4usize,
    ) {
        let mut run = Run::new(steps_per_turn);
        for (step, sheds) in steps {
            run.queue.begin_turn(run.now);
            run.take(step);
            if sheds {
                run.shed();
            }
            let counts = run.queue.counts(&ReceiveScope::default(), run.now);
            let all = counts.visible + counts.in_flight + counts.delayed;
            prop_assert_eq!(all, run.messages.len() as u64);
        }
        while !run.messages.is_empty() {
            let before = run.messages.len();
            run.now += 3000;
            run.settle();
            run.shed();
            run.receive(&ReceiveScope::default(), 100);
            (0..run.granted.len()).for_each(|_| run.delete(0));
            prop_assert!(run.messages.len() < before, "{:?} are stranded", run.messages);
        }
        prop_assert!(run.depths().iter().all(|&depth| depth == 0));
    }
}

#[test]
fn no_change_of_policy_forgives_a_debt_or_resets_worker_time() {
    // Each of these ends in the fair order that it began with.
    let changes: [&[(&str, &str)]; 7] = [
        &[("weight:2", "9")],
        &[("weight:0", "2")],
        &[("weight", "5")],
        &[("max-in-flight", "50"), ("max-age", "1h"), ("receive-rate", "1000")],
        &[("dedicated", "0")],
        &[("isolation", "shuffle"), ("shards", "9"), ("isolation", "fair")],
        &[("isolation", "overflow"), ("isolation", "")],
    ];
    for tags in changes {
        let mut run = Run::new(1);
        run.send(0..2, 20, 0);
        assert_eq!(run.receive(&ReceiveScope::default(), 1)[0].message.tenant, 0);
        run.now += 2900;
        run.delete(0);
        let before = run.queue.tenant_report("0", run.now).worker_micros;
        for &tag in tags {
            run.take(Step::Tag(tag));
            run.settle();
        }
        assert!(before >= 2_900_000);
        assert_eq!(run.queue.tenant_report("0", run.now).worker_micros, before, "{tags:?}");
        for _ in 0..10 {
            assert_ne!(run.receive(&ReceiveScope::default(), 1)[0].message.tenant, 0, "{tags:?}");
            run.now += 100;
            run.delete(0);
        }
    }
}

const MANY: usize = 2000;
const STEPS: usize = 20;

fn crowded() -> Run {
    let mut run = Run::new(STEPS);
    run.send(0..MANY, 1, 0);
    run
}

fn assert_spread_over_turns(turns: usize) {
    assert!((MANY / STEPS - 2..=2 * MANY / STEPS + 2).contains(&turns), "{turns} turns");
}

#[test]
fn only_a_change_for_all_tenants_needs_a_sweep() {
    let mut run = crowded();
    for tag in [("weight:7", "2"), ("dedicated", "8"), ("send-rate", "5"), ("headroom", "off")] {
        run.take(Step::Tag(tag));
        assert_eq!(run.settle(), 0, "{tag:?}");
    }
    run.take(Step::Tag(("isolation", "cells")));
    assert_spread_over_turns(run.settle());
}

#[test]
fn timers_and_a_new_leader_take_many_turns() {
    let mut run = Run::new(STEPS);
    run.send(0..MANY, 1, 500);
    run.now += 500;
    assert_spread_over_turns(run.settle());
    assert_eq!(run.receive(&ReceiveScope::default(), MANY).len(), MANY);
    run.queue.lead(0, run.now);
    assert!(run.queue.is_loading() && run.queue.take_garbage().is_some());
    assert_spread_over_turns(run.settle());
    run.now += 3000;
    assert_spread_over_turns(run.settle());
    assert_eq!(run.queue.counts(&ReceiveScope::default(), run.now).visible, MANY as u64);
}

#[test]
fn a_receive_parks_only_so_many_tenants_in_a_turn() {
    let mut run = crowded();
    let options = ReceiveOptions { max_messages: 1, ..ReceiveOptions::default() };
    let mut looked_at = 0;
    let leases = run.queue.receive(options, &ReceiveScope::default(), run.now, |_| {
        looked_at += 1;
        false
    });
    assert!(leases.is_empty() && run.queue.is_receive_cut_short());
    assert_eq!((looked_at, run.queue.next_deadline()), (STEPS + 1, Some(0)));
}

#[test]
fn a_purge_hands_the_old_state_away() {
    let mut run = crowded();
    run.receive(&ReceiveScope::default(), 10);
    let mut purge = Command::default();
    purge.purge_all();
    run.commit(purge);
    assert!(run.queue.take_garbage().is_some());
    assert_eq!((run.queue.tenants(), run.queue.next_deadline()), (0, None));
    run.send([3], 1, 0);
    assert_eq!(run.receive(&ReceiveScope::default(), 10).len(), 1);
}

#[test]
fn dead_letters_expire_a_slice_at_a_time() {
    let mut run = Run::new(STEPS);
    let dead_letter = |departure| Sends {
        count: 1,
        moved_from: Some(Arrival { source: 1, departure }),
        first_sent: departure,
        ..Sends::default()
    };
    run.now = 100_000;
    run.commit(Command {
        sends: (1..=MANY as u64).map(dead_letter).collect(),
        ..Command::default()
    });
    run.now = 50_000 + 1000 * u64::from(run.queue.settings().retention_seconds);
    let mut commands = 0;
    while run.queue.next_expiry().is_some() {
        let mut command = Command::default();
        run.queue.expire(&mut command, run.now);
        run.commit(command);
        commands += 1;
    }
    assert_spread_over_turns(commands);
}

#[test]
fn stats_and_previews_that_span_turns_count_every_tenant() {
    let mut run = crowded();
    run.send([1500], 9, 0);
    run.now += 2 * MAX_AGE;
    assert!(run.queue.report(run.now).tenant_stats.top.is_empty());
    assert!(run.settle() > 5);
    let stats = run.queue.tenant_stats(run.now).unwrap();
    assert_eq!((&*stats.top[0].name, stats.quiet_visible), ("1500", MANY as u64 + 9));

    let mut preview = run.queue.preview_drops(&change(("max-age", "4s"))).unwrap();
    let mut advance = |turn| Some((turn, run.queue.advance_preview(&mut preview, run.now)?));
    let (turns, dropped) = (1..).find_map(&mut advance).unwrap();
    assert_spread_over_turns(turns);
    assert_eq!(dropped, MANY as u64 + 9);
}

#[test]
fn a_move_task_gets_past_many_tenants_that_have_nothing_to_move() {
    let mut run = Run::new(STEPS);
    run.send(0..5000, 1, 0);
    let task = MoveTask { end: 5000, ..MoveTask::default() };
    run.send(0..5000, 1, 0);
    run.receive(&ReceiveScope::default(), 4999);
    let first = run.queue.redrive(&task, 0, 10, 9, run.now);
    assert!(first.leases.is_empty());
    let second = run.queue.redrive(&task, first.next_tenant.unwrap(), 10, 9, run.now);
    assert_eq!(second.leases.iter().map(|lease| lease.message.offset).collect::<Vec<_>>(), [4999]);
    let third = run.queue.redrive(&task, second.next_tenant.unwrap(), 10, 9, run.now);
    assert!(third.leases.is_empty() && third.next_tenant.is_none());
}
