//! Holds a FIFO queue with dead letters to its rules, through failovers.

use std::collections::BTreeMap;

use fairtail_queue::{
    Arrival, Command, Fingerprint, Lease, Queue, ReceiveOptions, ReceiveScope, Sends, Settings,
    TenantPurge, VisibilityError,
};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

const MAX_RECEIVES: u32 = 3;
const WINDOW: u64 = 300_000;

#[derive(Debug, Clone)]
enum Step {
    Send {
        group: u8,
        id: u8,
        delay: u64,
        /// A tenant and a priority, if a tag sets the tenant apart from the group.
        labels: Option<(u8, u32)>,
    },
    Receive {
        max_messages: usize,
        timeout: u64,
    },
    RepeatLast,
    Delete(Index),
    ChangeVisibility(Index, u64),
    /// The oldest departure has arrived.
    Arrive,
    PurgeTenant(u8),
    Wait(u64),
    Failover,
}

fn step(labelled_share: f64) -> impl Strategy<Value = Step> {
    let seconds = || prop_oneof![Just(0), (1..20u64).prop_map(|s| s * 1000)];
    let labels = (0.0..1.0, 0..3u8, 0..3u32).prop_map(move |(draw, tenant, priority)| {
        (draw < labelled_share).then_some((tenant, priority))
    });
    prop_oneof![
        14 => (0..3u8, 0..60u8, prop_oneof![5 => Just(0), 1 => seconds()], labels).prop_map(|(group, id, delay, labels)| Step::Send { group, id, delay, labels }),
        12 => (1..6usize, seconds()).prop_map(|(max_messages, timeout)| Step::Receive { max_messages, timeout }),
        3 => Just(Step::RepeatLast),
        8 => any::<Index>().prop_map(Step::Delete),
        4 => (any::<Index>(), seconds()).prop_map(|(n, timeout)| Step::ChangeVisibility(n, timeout)),
        4 => Just(Step::Arrive),
        6 => prop_oneof![9 => seconds(), 1 => Just(WINDOW)].prop_map(Step::Wait),
        2 => Just(Step::Failover),
        1 => (0..3u8).prop_map(Step::PurgeTenant),
    ]
}

#[derive(Default)]
struct Message {
    group: u8,
    tenant: u8,
    attempts: u32,
    hidden_until: u64,
}

#[derive(Default)]
struct Run {
    now: u64,
    queue: Queue,
    model: BTreeMap<u64, Message>,
    first_sent: BTreeMap<u8, u64>,
    granted: Vec<Lease>,
    /// The last receive's id and messages, while none of them has changed.
    repeatable: (u64, Vec<Lease>),
}

impl Run {
    fn commit(&mut self, command: Command) {
        self.queue.apply(&command, self.now, self.now).unwrap();
    }

    fn holds(&self, lease: &Lease) -> Option<bool> {
        let message = self.model.get(&lease.message.offset)?;
        Some(
            message.attempts == lease.receive_count
                && (self.now + 1..u64::MAX).contains(&message.hidden_until),
        )
    }

    fn receive(&mut self, max_messages: usize, timeout: u64) {
        let (now, request) = (self.now, self.repeatable.0 + 1);
        let leases = self.queue.receive(
            ReceiveOptions {
                max_messages,
                visibility_timeout: timeout,
                attempt_id: request,
                max_receives: Some(MAX_RECEIVES),
                dead_letter_queue: 9,
                ..ReceiveOptions::default()
            },
            &ReceiveScope::default(),
            now,
            |_| true,
        );
        for (n, lease) in leases.iter().enumerate() {
            let (offset, message) = (lease.message.offset, &self.model[&lease.message.offset]);
            assert!(message.hidden_until <= now);
            assert_eq!(lease.departure > 0, message.attempts == MAX_RECEIVES);
            for (&earlier, _) in
                self.model.range(..offset).filter(|(_, m)| m.group == message.group)
            {
                let beside = leases[..n].iter().find(|l| l.message.offset == earlier);
                assert!(
                    beside.is_some_and(|l| l.departure == 0 || lease.departure > 0),
                    "{offset} passed {earlier}"
                );
            }
        }
        let given: Vec<_> = leases.iter().copied().filter(|lease| lease.departure == 0).collect();
        for group in (0..3).filter(|_| given.len() < max_messages) {
            let head = self
                .model
                .iter()
                .find(|(_, m)| m.group == group)
                .filter(|(_, m)| m.hidden_until <= now);
            assert!(
                head.is_none_or(|(&at, _)| leases.iter().any(|l| l.message.offset == at)),
                "a free group was left out"
            );
        }
        self.note(&leases);
        self.granted.extend(&given);
        self.repeatable = (request, given);
    }

    fn note(&mut self, leases: &[Lease]) {
        for lease in leases {
            let message = self.model.get_mut(&lease.message.offset).unwrap();
            (message.attempts, message.hidden_until) = (lease.receive_count, lease.hidden_until);
        }
        self.commit(Command { leases: leases.to_vec(), ..Command::default() });
    }

    fn take(&mut self, step: Step) {
        let now = self.now;
        match step {
            Step::Send { group, id, delay, labels } => {
                let (tenant, priority) = labels.unwrap_or((group, 0));
                let (due, offset) =
                    (if delay == 0 { 0 } else { now + delay }, self.queue.next_offset());
                if self.first_sent.get(&id).is_none_or(|first| first + WINDOW <= now) {
                    self.first_sent.insert(id, now);
                    self.model
                        .insert(offset, Message { group, tenant, attempts: 0, hidden_until: due });
                }
                let fingerprint =
                    Some(Box::new(Fingerprint { key: [id; 16].into(), message: [0; 16].into() }));
                let sends = Sends {
                    tenant: tenant.to_string(),
                    group: labels.map_or(String::new(), |_| group.to_string()),
                    priority,
                    count: 1,
                    due,
                    fingerprint,
                    ..Sends::default()
                };
                self.commit(Command { sends: vec![sends], ..Command::default() });
                let original = self.queue.original([id; 16].into()).unwrap().offset;
                assert_eq!(original == offset, self.model.contains_key(&offset));
            }
            Step::Receive { max_messages, timeout } => self.receive(max_messages, timeout),
            Step::RepeatLast => {
                let (request, before) = self.repeatable.clone();
                let again = self.queue.retry_receive(
                    ReceiveOptions {
                        attempt_id: request,
                        visibility_timeout: 9000,
                        ..ReceiveOptions::default()
                    },
                    now,
                );
                let is_whole = before.iter().all(|lease| self.holds(lease) == Some(true));
                let expected = before.iter().filter(|_| is_whole).map(Lease::receipt);
                assert!(again.iter().map(Lease::receipt).eq(expected));
                self.note(&again);
            }
            Step::Delete(n) if !self.granted.is_empty() => {
                let lease = *n.get(&self.granted[self.granted.len().saturating_sub(8)..]);
                let allowed = self.queue.allow_delete(lease.receipt(), now);
                assert_eq!(
                    allowed == Err(VisibilityError::Expired),
                    self.holds(&lease) == Some(false)
                );
                if allowed.is_ok() {
                    let released = self.queue.change_visibility(lease.receipt(), 0, None, now);
                    assert!(released == Err(VisibilityError::Gone), "a delete was undone");
                    self.model.remove(&lease.message.offset);
                    self.commit(Command { deletes: vec![lease.message], ..Command::default() });
                }
            }
            Step::ChangeVisibility(n, timeout) if !self.granted.is_empty() => {
                let lease = *n.get(&self.granted[self.granted.len().saturating_sub(8)..]);
                let changed = self.queue.change_visibility(lease.receipt(), timeout, None, now);
                assert_eq!(changed.is_ok(), self.holds(&lease) == Some(true));
                if let Ok(changed) = changed {
                    self.note(&[changed]);
                    if self.repeatable.1.contains(&lease) {
                        self.repeatable.1.clear();
                    }
                }
            }
            Step::Delete(_) | Step::ChangeVisibility(..) => {}
            Step::PurgeTenant(tenant) => {
                self.model.retain(|_, message| message.tenant != tenant);
                let (tenant, below) = (tenant.to_string(), self.queue.next_offset());
                let purge = Some(TenantPurge { tenant, below }.into());
                self.commit(Command { purge, ..Command::default() });
            }
            Step::Arrive => {
                let oldest = self.queue.departures().next().map(|lease| lease.message);
                oldest.inspect(|key| _ = self.model.remove(&key.offset));
                self.commit(Command {
                    deletes: oldest.into_iter().collect(),
                    ..Command::default()
                });
            }
            Step::Wait(time) => self.now += time,
            Step::Failover => {
                self.queue = Queue::restore(&self.queue.capture().encode()).unwrap();
                self.queue.lead(0, now);
            }
        }
        assert!(self.queue.capture().offsets().iter().eq(self.model.keys().copied()));
        let departing = self.model.values().filter(|message| message.hidden_until == u64::MAX);
        assert_eq!(self.queue.departures().count(), departing.count());
    }
}

fn play(steps: Vec<Step>) {
    let queue = Queue::new(Settings { is_fifo: true, ..Settings::new(0) });
    let mut run = Run { now: 1000, queue, ..Run::default() };
    run.queue.lead(0, 0);
    steps.into_iter().for_each(|step| run.take(step));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn groups_keep_their_order_and_ids_their_window(steps in prop::collection::vec(step(0.0), 1..200)) {
        play(steps);
    }

    #[test]
    fn groups_keep_their_order_whoever_their_tenants_are(steps in prop::collection::vec(step(0.5), 1..200)) {
        play(steps);
    }
}

#[test]
fn many_ids_expire_at_once_although_they_are_freed_later() {
    let send = |ids: std::ops::Range<u128>| {
        let one = |id: u128| {
            let key = id.to_be_bytes().into();
            let fingerprint = Some(Box::new(Fingerprint { key, message: key }));
            Sends { count: 1, fingerprint, ..Sends::default() }
        };
        Command { sends: ids.map(one).collect(), ..Command::default() }
    };
    let mut queue = Queue::new(Settings { is_fifo: true, ..Settings::new(0) });
    queue.apply(&send(0..3000), 1000, 0).unwrap();
    queue.apply(&send(3000..3001), 2000, 0).unwrap();
    let (capture, before) = (queue.capture(), queue.capture().encode());

    // The id 2999 has expired, and is among the last to be freed. The id 3000 is a duplicate.
    queue.apply(&send(2999..3001), 1000 + WINDOW, 0).unwrap();
    let mut restored = Queue::restore(&queue.capture().encode()).unwrap();
    for _ in 0..20 {
        for queue in [&mut queue, &mut restored] {
            queue.apply(&send(2999..3001), 1000 + WINDOW, 0).unwrap();
            let first = |id: u128| queue.original(id.to_be_bytes().into()).map(|of| of.offset);
            assert_eq!([2998, 2999, 3000].map(first), [None, Some(3001), Some(3000)]);
            assert_eq!(queue.deduplication_ids(1000 + WINDOW), 2);
        }
        assert!(queue.capture().encode() == restored.capture().encode());
    }
    assert_eq!(queue.capture().offsets().len(), 3002);
    assert!(capture.encode() == before);
}

#[test]
fn a_moved_message_arrives_once_and_expires_by_its_first_send() {
    let mut queue = Queue::new(Settings { retention_seconds: 60, ..Settings::new(0) });
    let mut arrive = |source, departure, first_sent| {
        let moved_from = Some(Arrival { source, departure });
        let sends = vec![Sends { count: 1, moved_from, first_sent, ..Sends::default() }];
        queue = Queue::restore(&queue.capture().encode()).unwrap();
        queue.apply(&Command { sends, ..Command::default() }, 50_000, 0).unwrap();
    };
    for (source, departure, first_sent) in
        [(7, 1, 40_000), (7, 2, 10_000), (7, 1, 40_000), (8, 1, 0), (7, 2, 10_000)]
    {
        arrive(source, departure, first_sent);
    }
    for (left, expiry) in [(vec![0, 1, 3], 71_000), (vec![0, 3], 101_000), (vec![3], 110_000)] {
        assert_eq!(
            (queue.capture().offsets().iter().collect(), queue.next_expiry()),
            (left, Some(expiry))
        );
        let mut command = Command::default();
        queue.expire(&mut command, expiry);
        queue.apply(&command, expiry, 0).unwrap();
    }
    assert_eq!(queue.next_expiry(), None);
}
