//! A report names who is noisy in every mode, and asking for one changes nothing.

use fairtail_queue::{Command, Lease, Queue, ReceiveOptions, ReceiveScope, Settings, Traffic};

const MODES: [&str; 6] = ["fair", "shared", "per-tenant", "cells", "shuffle", "overflow"];

fn led(isolation: &str) -> Queue {
    let tags = [("fairtail:isolation".into(), isolation.into())].into();
    let mut queue = Queue::new(Settings { tags, ..Settings::new(0) });
    queue.lead(0, 1000);
    queue
}

fn send(queue: &mut Queue, tenant: &str, count: usize, now: u64) {
    let mut command = Command::default();
    (0..count).for_each(|_| command.push_send(tenant, 0));
    queue.apply(&command, now, now).unwrap();
}

fn receive(queue: &mut Queue, max_messages: usize, now: u64) -> Vec<Lease> {
    let options =
        ReceiveOptions { max_messages, visibility_timeout: 60_000, ..ReceiveOptions::default() };
    let leases = queue.receive(options, &ReceiveScope::default(), now, |_| true);
    queue.apply(&Command { leases: leases.clone(), ..Command::default() }, now, now).unwrap();
    leases
}

#[test]
fn a_tenant_turns_noisy_by_time_alone() {
    for mode in MODES {
        let mut queue = led(mode);
        send(&mut queue, "loud", 20, 1000);
        receive(&mut queue, 2, 1040);
        send(&mut queue, "calm", 3, 1500);
        assert_eq!(queue.report(1900).tenant_stats.noisy_tenants, 0, "{mode}");

        let tenant_stats = queue.report(3040).tenant_stats;
        assert_eq!(
            (tenant_stats.tenants, tenant_stats.noisy_tenants, tenant_stats.oldest_age),
            (2, 1, 2040)
        );
        let quiet = (
            tenant_stats.quiet_visible,
            tenant_stats.quiet_in_flight,
            tenant_stats.quiet_oldest_age,
        );
        assert_eq!(quiet, (3, 0, 1540), "{mode}");
        let [loud, calm] = &tenant_stats.top[..] else { panic!("{mode}: {tenant_stats:?}") };
        assert_eq!((&*loud.name, loud.visible, loud.in_flight), ("loud", 18, 2));
        assert_eq!((loud.is_noisy, calm.is_noisy, loud.worker_micros / 1000), (true, false, 4000));
    }
}

#[test]
fn a_wait_counts_for_what_its_tenant_was() {
    let mut queue = led("fair");
    send(&mut queue, "loud", 2, 1000);
    assert!(queue.report(1000).waits.is_none());
    receive(&mut queue, 1, 1040);
    receive(&mut queue, 1, 3000);
    // These are second deliveries.
    assert_eq!(receive(&mut queue, 2, 100_000).len(), 2);
    let report = queue.report(100_000);
    let waits = report.waits.unwrap();
    let waits = [waits.quiet, waits.noisy].map(|w| (w.count(), w.sum().as_millis()));
    assert_eq!((waits, report.traffic.received), ([(1, 40), (1, 2000)], 4));
    assert!(queue.report(3_600_000).waits.is_none());
}

#[test]
fn the_tenants_behind_a_flood_are_quiet_in_arrival_order() {
    let (mut queue, mut working) = (led("shared"), Vec::<Lease>::new());
    // Five tenants send a message a second each, and the workers take ten a second.
    for now in (1000..60_000).step_by(100) {
        if now == 2000 {
            send(&mut queue, "flood", 100, now);
        }
        if now % 200 == 0 {
            send(&mut queue, &format!("calm-{}", now / 200 % 5), 1, now);
        }
        let deletes = working.iter().map(|lease| lease.message).collect();
        queue.apply(&Command { deletes, ..Command::default() }, now, now).unwrap();
        working = receive(&mut queue, 1, now);
        let tenant_stats = queue.report(now).tenant_stats;
        assert!(
            tenant_stats.top.iter().all(|tenant| !tenant.is_noisy || tenant.name == "flood"),
            "{now}"
        );
    }
    let Traffic { quiet_waits, noisy_waits, .. } = queue.traffic();
    assert!((85..100).contains(&noisy_waits.count), "{noisy_waits:?}");
    assert!(quiet_waits.sum > 400_000, "{quiet_waits:?}");
}

#[test]
fn a_flood_that_its_limit_holds_back_is_not_quiet() {
    let tags = [("fairtail:max-in-flight:flood".into(), "1".into())].into();
    let mut queue = Queue::new(Settings { tags, ..Settings::new(0) });
    queue.lead(0, 1000);
    send(&mut queue, "flood", 100, 1000);
    send(&mut queue, "calm", 9, 1000);
    assert_eq!(receive(&mut queue, 20, 1000).len(), 10);
    let tenant_stats = queue.report(3000).tenant_stats;
    assert_eq!(
        (tenant_stats.noisy_tenants, tenant_stats.quiet_visible, tenant_stats.quiet_in_flight),
        (1, 0, 9)
    );
}

#[test]
fn reports_change_no_decision() {
    let run = |mode, is_watched: bool| {
        let (mut queue, mut given) = (led(mode), Vec::new());
        for step in 0..400 {
            let now = 1000 + 70 * step;
            send(&mut queue, ["a", "b", "c"][step as usize % 3], 1 + 4 * (step as usize % 3), now);
            given.extend(receive(&mut queue, 2, now));
            let deletes = given.iter().rev().skip(14).take(2).map(|lease| lease.message).collect();
            queue.apply(&Command { deletes, ..Command::default() }, now, now).unwrap();
            if is_watched {
                queue.report(now + 6000);
                queue.peek("c", 0, 10, now);
                queue.tenant_report("c", now);
            }
        }
        given
    };
    for mode in MODES {
        assert_eq!(run(mode, true), run(mode, false), "{mode}");
    }
}

#[test]
fn the_stats_of_many_tenants_are_short_and_are_kept_for_a_while() {
    let mut queue = led("fair");
    (0..10_000).for_each(|n| send(&mut queue, &n.to_string(), 1, 1000));
    assert_eq!(queue.report(2000).tenant_stats.top.len(), 10);
    send(&mut queue, "deep", 5, 2000);
    assert_eq!(queue.report(2099).tenant_stats.taken_at, 2000);
    assert_eq!(queue.report(2100).tenant_stats.top[0].name, "deep");
}

#[test]
fn a_queue_with_no_leader_reports_from_its_ledger() {
    let mut queue = led("fair");
    send(&mut queue, "a", 5, 1000);
    receive(&mut queue, 2, 1000);
    let as_leader = queue.report(4000);
    queue.step_down();
    let report = queue.report(4000);
    assert_eq!((report.counts, report.tenant_stats.oldest_age), (as_leader.counts, 3000));
}
