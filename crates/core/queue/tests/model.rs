//! Holds the queue to a model that is a plain list of messages, however small its turns are.

use std::collections::BTreeMap;

use fairtail_queue::{
    Command, Counts, Lease, MessageState, Queue, Receipt, ReceiveOptions, ReceiveScope, Settings,
    SettingsChange, VisibilityError,
};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

#[derive(Debug, Clone)]
enum Step {
    Send {
        tenant: u8,
        count: u32,
        delay: u64,
    },
    Receive {
        max_messages: usize,
        timeout: u64,
    },
    Delete(Index),
    ChangeVisibility(Index, u64),
    ReleaseLast,
    /// Every `n`th offset can no longer be handed out; zero brings all back.
    Evict(u64),
    Purge,
    /// The purge spares so many of the queue's last sends.
    PurgeTenant(u8, usize),
    Wait(u64),
    SetShared(bool),
    /// The follower takes over, through a snapshot or not, and the last leases may be lost.
    Failover {
        by_snapshot: bool,
        loses_leases: bool,
    },
}

fn step() -> impl Strategy<Value = Step> {
    let seconds = |max: u64| prop_oneof![Just(0), (1..max).prop_map(|s| s * 1000)];
    let count = prop_oneof![9 => 1..4u32, 1 => 60..90u32];
    prop_oneof![
        12 => (0..4u8, count, seconds(20)).prop_map(|(tenant, count, delay)| Step::Send { tenant, count, delay }),
        12 => (1..11usize, seconds(30)).prop_map(|(max_messages, timeout)| Step::Receive { max_messages, timeout }),
        12 => any::<Index>().prop_map(Step::Delete),
        6 => (any::<Index>(), seconds(30)).prop_map(|(n, timeout)| Step::ChangeVisibility(n, timeout)),
        2 => Just(Step::ReleaseLast),
        3 => prop_oneof![Just(0), 1..5u64].prop_map(Step::Evict),
        1 => Just(Step::Purge),
        3 => (0..4u8, 0..3usize).prop_map(|(tenant, spared)| Step::PurgeTenant(tenant, spared)),
        8 => (1..12u64).prop_map(|s| Step::Wait(s * 1000)),
        2 => any::<bool>().prop_map(Step::SetShared),
        3 => any::<(bool, bool)>().prop_map(|(by_snapshot, loses_leases)| Step::Failover { by_snapshot, loses_leases }),
    ]
}

#[derive(Debug, Clone, Copy)]
struct Message {
    tenant: u8,
    sent: u64,
    due: u64,
    attempts: u32,
    received: u64,
    first_received: u64,
    hidden_until: u64,
}

struct Run {
    now: u64,
    leader: Queue,
    follower: Queue,
    unlogged: Vec<Lease>,
    granted: Vec<Lease>,
    model: BTreeMap<u64, Message>,
    /// The model as of the last commit.
    committed: BTreeMap<u64, Message>,
    next_offset: u64,
    send_starts: Vec<u64>,
    is_shared: bool,
    evicted: u64,
    steps_per_turn: usize,
}

fn options(max_messages: usize, timeout: u64) -> ReceiveOptions {
    ReceiveOptions { max_messages, visibility_timeout: timeout, ..ReceiveOptions::default() }
}

const RETENTION: u64 = 60_000;

impl Run {
    fn new(steps_per_turn: usize) -> Self {
        let settings = Settings { retention_seconds: 60, ..Settings::new(0) };
        let (mut leader, follower) = (Queue::new(settings.clone()), Queue::new(settings));
        leader.limit_steps_per_turn(steps_per_turn);
        leader.lead(0, 0);
        let (now, next_offset, is_shared) = (1000, 0, false);
        Self {
            now,
            leader,
            follower,
            unlogged: Vec::new(),
            granted: Vec::new(),
            model: BTreeMap::new(),
            committed: BTreeMap::new(),
            next_offset,
            send_starts: Vec::new(),
            is_shared,
            evicted: 0,
            steps_per_turn,
        }
    }

    fn commit(&mut self, command: Command) {
        let command = Command { leases: std::mem::take(&mut self.unlogged), ..command };
        self.leader.apply(&command, self.now, self.now).unwrap();
        self.follower.apply(&command, self.now, 0).unwrap();
        self.committed.clone_from(&self.model);
    }

    /// Takes turns until the leader has no work left.
    fn settle(&mut self) {
        while self.leader.next_deadline().is_some_and(|at| at <= self.now) {
            self.leader.begin_turn(self.now);
        }
        while self.leader.take_garbage().is_some() {}
    }

    fn visible(&self) -> impl Iterator<Item = (u64, u8)> {
        let visible = self.model.iter().filter(|(_, m)| m.due.max(m.hidden_until) <= self.now);
        visible.map(|(&offset, message)| (offset, message.tenant))
    }

    fn receive(&mut self, max_messages: usize, timeout: u64) {
        let mut visible: Vec<_> = self.visible().collect();
        let is_readable = |offset: u64| offset.checked_rem(self.evicted) != Some(0);
        let mut leases = Vec::new();
        loop {
            self.leader.begin_turn(self.now);
            let rest = options(max_messages - leases.len(), timeout);
            leases.extend(self.leader.receive(
                rest,
                &ReceiveScope::default(),
                self.now,
                is_readable,
            ));
            // A later turn would deliver a message with no timeout again.
            if !self.leader.is_receive_cut_short() || (timeout == 0 && !leases.is_empty()) {
                break;
            }
        }
        let max_messages =
            if self.leader.is_receive_cut_short() { leases.len() } else { max_messages };
        // A message that is not readable holds up those behind it in its line, and no others.
        let mut held_up = Vec::new();
        visible.retain(|&(offset, tenant)| {
            let line = if self.is_shared { 0 } else { tenant };
            held_up.extend((!is_readable(offset)).then_some(line));
            !held_up.contains(&line)
        });
        assert_eq!(leases.len(), max_messages.min(visible.len()));
        for lease in leases {
            let message = self.model.get_mut(&lease.message.offset).unwrap();
            let next = visible.iter().position(|&(_, t)| self.is_shared || t == message.tenant);
            assert_eq!(visible.remove(next.unwrap()).0, lease.message.offset);
            if message.attempts == 0 {
                message.first_received = self.now;
            }
            message.attempts += 1;
            (message.received, message.hidden_until) = (self.now, self.now + timeout);
            assert_eq!(lease.receive_count, message.attempts);
            assert_eq!(lease.first_received, message.first_received);
            self.granted.push(lease);
            self.unlogged.push(lease);
        }
    }

    fn change_visibility(&mut self, receipt: Receipt, timeout: u64) {
        let changed = self.leader.change_visibility(receipt, timeout, None, self.now);
        match self.model.get_mut(&receipt.message.offset) {
            None => assert_eq!(changed, Err(VisibilityError::Gone)),
            Some(m)
                if m.attempts > 0
                    && (m.attempts, m.received) > (receipt.receive_count, receipt.received) =>
            {
                assert_eq!(changed, Err(VisibilityError::Superseded));
            }
            Some(message) => {
                if message.attempts == 0 {
                    message.first_received = receipt.received;
                }
                (message.attempts, message.received) = (receipt.receive_count, receipt.received);
                message.hidden_until = self.now + timeout;
                self.unlogged.push(changed.unwrap());
                self.commit(Command::default());
            }
        }
    }

    fn release(&mut self, granted: Lease) {
        let (lease, receipt) = (self.leader.release(granted, self.now), granted.receipt());
        let message = self.model.get_mut(&receipt.message.offset).filter(|m| {
            m.hidden_until > self.now
                && m.hidden_until == granted.hidden_until
                && (m.attempts, m.received) == (receipt.receive_count, receipt.received)
        });
        assert_eq!(lease.is_some(), message.is_some());
        if let Some(message) = message {
            (message.attempts, message.hidden_until) = (message.attempts - 1, 0);
        }
        self.unlogged.extend(lease);
    }

    fn take(&mut self, step: Step) {
        let now = self.now;
        let mut command = Command::default();
        match step {
            Step::Send { tenant, count, delay } => {
                let due = if delay == 0 { 0 } else { now + delay };
                self.send_starts.push(self.next_offset);
                for _ in 0..count {
                    command.push_send(&tenant.to_string(), due);
                    let message = Message {
                        tenant,
                        sent: now,
                        due,
                        attempts: 0,
                        received: 0,
                        first_received: 0,
                        hidden_until: 0,
                    };
                    self.model.insert(self.next_offset, message);
                    self.next_offset += 1;
                }
            }
            Step::Receive { max_messages, timeout } => self.receive(max_messages, timeout),
            Step::Delete(n) if !self.granted.is_empty() => {
                let key = n.get(&self.granted).message;
                self.model.remove(&key.offset);
                command.deletes.push(key);
            }
            Step::ChangeVisibility(n, timeout) if !self.granted.is_empty() => {
                self.change_visibility(n.get(&self.granted).receipt(), timeout);
            }
            Step::ReleaseLast if !self.granted.is_empty() => {
                let lease = self.granted.pop().unwrap();
                self.release(lease);
            }
            Step::Delete(_) | Step::ChangeVisibility(..) | Step::ReleaseLast => {}
            Step::Evict(n) => {
                self.evicted = n;
                self.leader.unpark(0..u64::MAX, now);
            }
            Step::Purge => {
                self.model.clear();
                command.purge_all();
            }
            Step::PurgeTenant(tenant, spared) => {
                let spared = self.send_starts.iter().rev().take(spared);
                let (below, before) =
                    (*spared.min().unwrap_or(&self.next_offset), self.model.len());
                self.model.retain(|&offset, message| message.tenant != tenant || offset >= below);
                let (mut purged, mut reached) = (0, None);
                while reached != Some(below) {
                    let slice = self.leader.purge_slice(&tenant.to_string(), below);
                    purged += self.leader.purged_by(&slice);
                    reached = Some(slice.below);
                    self.commit(Command { purge: Some(slice.into()), ..Command::default() });
                }
                assert_eq!(purged, (before - self.model.len()) as u64);
            }
            Step::Wait(time) => {
                self.now += time;
                self.model.retain(|_, message| message.sent + RETENTION > now + time);
                while self.leader.next_expiry().is_some_and(|at| at <= self.now) {
                    let mut slice = Command::default();
                    self.leader.expire(&mut slice, self.now);
                    assert!(slice.expired.len() <= self.steps_per_turn);
                    self.commit(slice);
                }
            }
            Step::SetShared(is_shared) => {
                self.is_shared = is_shared;
                let mode = if is_shared { "shared" } else { "fair" };
                let tags = [("fairtail:isolation".into(), mode.into())].into();
                command.change = Some(Box::new(SettingsChange { tags, ..Default::default() }));
            }
            Step::Failover { by_snapshot, loses_leases } => {
                if loses_leases {
                    self.unlogged.clear();
                    self.model.clone_from(&self.committed);
                }
                self.commit(Command::default());
                self.leader.step_down();
                std::mem::swap(&mut self.leader, &mut self.follower);
                if by_snapshot {
                    self.leader = Queue::restore(&self.leader.capture().encode()).unwrap();
                }
                self.leader.limit_steps_per_turn(self.steps_per_turn);
                self.leader.lead(0, now);
            }
        }
        if !command.is_empty() {
            self.commit(command);
        }
        self.settle();
    }

    fn check_peek(&mut self, tenant: u8) {
        let state = |message: &Message| match (message.hidden_until, message.due) {
            (until, _) if until > self.now => MessageState::InFlight,
            (_, due) if due > self.now => MessageState::Delayed,
            _ => MessageState::Visible,
        };
        let own = self.model.iter().filter(|(_, message)| message.tenant == tenant);
        let expected: Vec<_> = own.take(20).map(|(&at, m)| (at, state(m), m.attempts)).collect();
        let peeked = self.leader.peek(&tenant.to_string(), 0, 20, self.now);
        let peeked: Vec<_> = peeked.iter().map(|g| (g.key.offset, g.state, g.receives)).collect();
        assert_eq!(peeked, expected);
    }

    fn check(&mut self) {
        (0..4).for_each(|tenant| self.check_peek(tenant));
        let count =
            |is: &dyn Fn(&Message) -> bool| self.model.values().filter(|m| is(m)).count() as u64;
        let counts = Counts {
            visible: self.visible().count() as u64,
            in_flight: count(&|message| message.hidden_until > self.now),
            delayed: count(&|message| message.due > self.now),
        };
        assert_eq!(self.leader.counts(&ReceiveScope::default(), self.now), counts);
        let hidden = self.model.values().map(|message| message.due.max(message.hidden_until));
        assert_eq!(self.leader.next_deadline(), hidden.filter(|&until| until > self.now).min());
        let oldest = self.model.first_key_value();
        assert_eq!(self.leader.next_expiry(), oldest.map(|(_, message)| message.sent + RETENTION));
        assert!(self.leader.capture().offsets().iter().eq(self.model.keys().copied()));
        assert_eq!(self.leader.dead_messages(), self.next_offset - self.model.len() as u64);
        let tenants = (0..4).filter(|&tenant| count(&|message| message.tenant == tenant) > 0);
        assert_eq!(self.leader.tenants(), tenants.count());
        assert_eq!(self.leader.capture().encode(), self.follower.capture().encode());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_queue_follows_the_model_and_its_replicas_agree(
        steps in prop::collection::vec(step(), 1..120),
        steps_per_turn in prop_oneof![Just(usize::MAX), 1..5usize],
    ) {
        let mut run = Run::new(steps_per_turn);
        for step in steps {
            run.take(step);
            run.check();
        }
    }

    #[test]
    fn a_capture_is_unaffected_by_later_changes(steps in prop::collection::vec(step(), 1..60)) {
        let (mut run, mut captures) = (Run::new(usize::MAX), Vec::new());
        for step in steps {
            run.take(step);
            let offsets: Vec<_> = run.model.keys().copied().collect();
            captures.push((run.leader.capture(), run.follower.capture().encode(), offsets));
        }
        for (capture, bytes, offsets) in captures {
            prop_assert!(capture.encode() == bytes && capture.offsets().iter().eq(offsets));
        }
    }
}

#[test]
fn a_clock_that_goes_back_brings_back_no_deleted_message() {
    let mut queue = Queue::new(Settings::new(0));
    let mut send = Command::default();
    (0..3).for_each(|_| send.push_send("", 5000));
    queue.apply(&send, 1000, 1000).unwrap();
    queue.lead(0, 6000);
    let leases = queue.receive(options(2, 30_000), &ReceiveScope::default(), 6000, |_| true);

    queue.step_down();
    queue.lead(0, 2000);
    let delete = Command { deletes: vec![leases[1].message], ..Command::default() };
    queue.apply(&delete, 2000, 2000).unwrap();
    assert_eq!(
        queue.counts(&ReceiveScope::default(), 2000),
        Counts { delayed: 2, ..Counts::default() }
    );
    let offsets: Vec<_> = queue
        .receive(options(9, 1), &ReceiveScope::default(), 7000, |_| true)
        .iter()
        .map(|l| l.message.offset)
        .collect();
    assert_eq!(offsets, [0, 2]);
}

#[test]
fn a_delivery_stays_hidden_no_longer_than_its_limit() {
    let (mut queue, hour) = (Queue::new(Settings::new(0)), 3_600_000);
    let mut send = Command::default();
    send.push_send("", 0);
    queue.apply(&send, 0, 0).unwrap();
    queue.lead(0, 0);
    let receipt =
        queue.receive(options(1, 2 * hour), &ReceiveScope::default(), 0, |_| true)[0].receipt();
    assert!(queue.change_visibility(receipt, 11 * hour, Some(12 * hour), hour).is_ok());
    let longer = queue.change_visibility(receipt, 11 * hour + 1000, Some(12 * hour), hour);
    assert_eq!(longer, Err(VisibilityError::TooLong));
}
