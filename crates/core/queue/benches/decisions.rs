//! What one scheduling decision costs, by the number of tenants that have a backlog.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fairtail_fair::{FairScheduler, TenantClass, TenantFilter, Weight};
use fairtail_queue::{Command, Queue, ReceiveOptions, ReceiveScope, Settings};

const ROUNDS: u64 = 2_000_000;
const WORKERS: usize = 64;

/// Jobs take 1 to 100 ms by their tenant, so that the line does not keep its first order.
fn job(tenant: u64) -> Duration {
    Duration::from_millis(1 + (tenant.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) % 100)
}

/// The start and the end of a job, in the scheduler alone.
fn scheduler(tenants: u64) -> Duration {
    let (mut scheduler, mut running) = (FairScheduler::default(), VecDeque::new());
    let mut now = Duration::ZERO;
    (0..tenants)
        .for_each(|id| scheduler.backlogged(id, Weight::ONE, Some(TenantClass::Common), now));
    let began = Instant::now();
    for _ in 0..ROUNDS {
        let (id, _) =
            scheduler.start_next(TenantFilter::default(), now, |_| true).expect("all have jobs");
        running.push_back(id);
        if running.len() > WORKERS {
            let id = running.pop_front().expect("some are running");
            now += job(id) / WORKERS as u32;
            scheduler.finish(id, job(id), now);
        }
    }
    began.elapsed() / ROUNDS as u32
}

/// A receive of one message from a whole queue, and apart from it that message's delete.
fn queue(tenants: u64, isolation: &str) -> (Duration, Duration) {
    let tags = [("fairtail:isolation".into(), isolation.into())].into();
    let (mut queue, mut now) = (Queue::new(Settings { tags, ..Settings::new(0) }), 1);
    queue.lead(0, now);
    for _ in 0..=ROUNDS.div_ceil(tenants) {
        let mut sends = Command::default();
        (0..tenants).for_each(|tenant| sends.push_send(&format!("tenant-{tenant}"), 0));
        queue.apply(&sends, now, now).expect("it changes no settings");
    }
    let (options, all) = (
        ReceiveOptions { max_messages: 1, visibility_timeout: 30_000, ..ReceiveOptions::default() },
        ReceiveScope::default(),
    );
    let (mut receiving, mut deleting) = (Duration::ZERO, Duration::ZERO);
    for round in 0..ROUNDS / WORKERS as u64 {
        let (began, mut command) = (Instant::now(), Command::default());
        for _ in 0..WORKERS {
            command.deletes.push(queue.receive(options, &all, now, |_| true)[0].message);
        }
        let received = Instant::now();
        now += job(round).as_millis() as u64;
        queue.apply(&command, now, now).expect("it changes no settings");
        receiving += received - began;
        deleting += received.elapsed();
    }
    (receiving / ROUNDS as u32, deleting / ROUNDS as u32)
}

/// How long the tenant stats keep a driver from its queues.
fn tenant_stats(tenants: u64) -> Duration {
    let (mut queue, mut sends) = (Queue::new(Settings::new(0)), Command::default());
    queue.lead(0, 1);
    (0..tenants).for_each(|tenant| sends.push_send(&format!("tenant-{tenant}"), 0));
    queue.apply(&sends, 1, 1).expect("it changes no settings");
    let began = Instant::now();
    std::hint::black_box(queue.report(2000));
    began.elapsed()
}

fn main() {
    for tenants in [10_000, 1_000_000] {
        println!("The stats of {tenants} tenants take {:.1?}.", tenant_stats(tenants));
    }
    println!();
    println!(
        "| tenants | scheduler: start and end | `fair`: receive, delete | `shared`: receive, delete |"
    );
    println!("|---|---|---|---|");
    for tenants in [100, 10_000, 1_000_000] {
        let micros = |time: Duration| format!("{:.2}", time.as_secs_f64() * 1e6);
        let [fair, shared] = ["fair", "shared"].map(|isolation| {
            let (receive, delete) = queue(tenants, isolation);
            format!("{}, {}", micros(receive), micros(delete))
        });
        println!("| {tenants} | {} | {fair} | {shared} |", micros(scheduler(tenants)));
    }
}
