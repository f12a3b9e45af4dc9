//! Runs the scheduler against a fleet of workers on virtual time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use fairtail_fair::{FairScheduler, TenantClass, TenantFilter, Weight};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn config() -> ProptestConfig {
    ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

#[derive(Debug, Clone, Default)]
struct Tenant {
    weight: f64,
    /// The lengths of its jobs in milliseconds, over and over.
    jobs: Vec<u64>,
    /// The tenant sends a job only when the last has ended. Otherwise it always has some waiting.
    one_at_a_time: bool,
    joins_at: u64,
    started: usize,
    worked: u64,
    waiting_since: u64,
    longest_wait: u64,
}

fn start_next(scheduler: &mut FairScheduler, now: Duration) -> Option<u64> {
    scheduler.start_next(TenantFilter::default(), now, |_| true).map(|(id, _)| id)
}

fn flood(weight: f64, jobs: &[u64]) -> Tenant {
    Tenant { weight, jobs: jobs.to_vec(), ..Tenant::default() }
}

fn trickle(job: u64) -> Tenant {
    Tenant { one_at_a_time: true, ..flood(1.0, &[job]) }
}

/// Returns the tenants with their worker time between `from` and `until`, and their waits.
fn run(mut tenants: Vec<Tenant>, workers: usize, from: u64, until: u64) -> Vec<Tenant> {
    let at = Duration::from_millis;
    let mut scheduler = FairScheduler::default();
    // An event with a length ends a job; one without brings a tenant in.
    let mut events: BinaryHeap<_> =
        tenants.iter().enumerate().map(|(n, t)| Reverse((t.joins_at, n, None))).collect();
    let mut free = workers;
    while let Some(Reverse((now, n, took))) = events.pop().filter(|event| event.0.0 < until) {
        if let Some(took) = took {
            scheduler.finish(n as u64, at(took), at(now));
            free += 1;
        }
        if took.is_none() || tenants[n].one_at_a_time {
            scheduler.backlogged(
                n as u64,
                Weight::new(tenants[n].weight).unwrap(),
                Some(TenantClass::Common),
                at(now),
            );
            tenants[n].waiting_since = now;
        }
        while free > 0
            && let Some(id) = start_next(&mut scheduler, at(now))
        {
            let tenant = &mut tenants[id as usize];
            let job = tenant.jobs[tenant.started % tenant.jobs.len()];
            tenant.started += 1;
            tenant.worked += (now + job).clamp(from, until) - now.clamp(from, until);
            if now >= from {
                tenant.longest_wait = tenant.longest_wait.max(now - tenant.waiting_since);
            }
            tenant.waiting_since = now;
            if tenant.one_at_a_time {
                scheduler.drained(id, at(now));
            }
            free -= 1;
            events.push(Reverse((now + job, id as usize, Some(job))));
        }
    }
    for tenant in tenants.iter_mut().filter(|tenant| !tenant.one_at_a_time) {
        tenant.longest_wait = tenant.longest_wait.max(until - tenant.waiting_since);
    }
    tenants
}

fn floods() -> impl Strategy<Value = Vec<Tenant>> {
    let jobs = prop::collection::vec(prop_oneof![5..50u64, 50..2000u64], 1..5);
    prop::collection::vec((1..5u32, jobs).prop_map(|(w, jobs)| flood(w.into(), &jobs)), 2..8)
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn shares_follow_weights_whatever_the_jobs_cost(tenants in floods(), workers in 1..17usize) {
        let tenants = run(tenants, workers, 0, 600_000);
        let weights: f64 = tenants.iter().map(|tenant| tenant.weight).sum();
        // A tenant can be ahead by the jobs that it starts before any has ended, and no more.
        let slack = 2000.0 * workers as f64;
        for tenant in &tenants {
            let share = 600_000.0 * workers as f64 * tenant.weight / weights;
            prop_assert!((tenant.worked as f64 - share).abs() <= slack, "{tenant:?} of {share}");
        }
    }

    #[test]
    fn no_backlogged_tenant_starves(tenants in floods(), workers in 1..17usize) {
        let weights: f64 = tenants.iter().map(|tenant| tenant.weight).sum();
        for tenant in run(tenants, workers, 0, 300_000) {
            // The others catch up with a fleet's worth of its longest jobs, then a worker frees.
            let bound = 2000.0 * (weights / tenant.weight + 2.0);
            prop_assert!(tenant.longest_wait as f64 <= bound, "{tenant:?}");
        }
    }

    #[test]
    fn tenants_that_come_and_go_do_not_starve_one_that_stays(
        crowd in 10..60usize,
        job in 5..100u64,
        own_job in 5..500u64,
    ) {
        let mut tenants = vec![flood(1.0, &[own_job])];
        tenants.extend(vec![trickle(job); crowd]);
        let tenants = run(tenants, 4, 0, 120_000);
        let share = 120_000 * 4 / (crowd as u64 + 1);
        prop_assert!(tenants[0].worked > share / 2, "{:?} of {share}", tenants[0]);
        prop_assert!(tenants[1..].iter().all(|tenant| tenant.worked > share / 2));
    }

    #[test]
    fn a_quiet_tenant_waits_for_little_more_than_a_worker(mut tenants in floods()) {
        let longest_job = tenants.iter().flat_map(|tenant| &tenant.jobs).copied().max().unwrap();
        tenants.push(Tenant { joins_at: 30_000, ..trickle(5) });
        let quiet = run(tenants, 64, 0, 40_000).pop().unwrap();
        prop_assert!(quiet.started > 0 && quiet.longest_wait <= longest_job, "{quiet:?}");
    }
}

#[test]
fn time_away_earns_no_credit() {
    let late = Tenant { joins_at: 100_000, ..flood(1.0, &[50]) };
    let tenants = run(vec![flood(1.0, &[50]), late], 8, 100_000, 102_000);
    assert!(tenants[0].worked.abs_diff(tenants[1].worked) <= 8 * 50, "{tenants:?}");
}

#[test]
fn jobs_that_have_not_ended_already_count() {
    let stuck = Tenant { joins_at: 1000, ..flood(1.0, &[3_600_000]) };
    let tenants = run(vec![flood(1.0, &[10]), stuck], 32, 0, 30_000);
    assert!(tenants[1].started <= 24, "it took {} of 32 workers", tenants[1].started);
    assert!(tenants[0].longest_wait <= 100, "{:?}", tenants[0]);
}

#[test]
fn an_old_debt_fades() {
    let at = Duration::from_secs;
    let mut scheduler = FairScheduler::default();
    scheduler.backlogged(1, Weight::ONE, Some(TenantClass::Common), at(0));
    assert_eq!(start_next(&mut scheduler, at(0)), Some(1));
    scheduler.drained(1, at(0));
    // That job has run for an hour, while nobody else wanted a worker.
    scheduler.backlogged(2, Weight::ONE, Some(TenantClass::Common), at(3600));
    scheduler.backlogged(1, Weight::ONE, Some(TenantClass::Common), at(3600));
    let turns: Vec<_> = (0..2).map(|_| start_next(&mut scheduler, at(3600)).unwrap()).collect();
    assert_eq!(turns, [2, 1]);
}

#[test]
fn a_tenant_with_nothing_left_is_forgotten() {
    let now = Duration::ZERO;
    let mut scheduler = FairScheduler::default();
    for id in 0..100 {
        scheduler.backlogged(id, Weight::ONE, Some(TenantClass::Common), now);
    }
    while let Some(id) = start_next(&mut scheduler, now) {
        scheduler.drained(id, now);
    }
    assert_eq!(scheduler.tenants(), 100);
    for id in 0..100 {
        scheduler.finish(id, now, now);
    }
    assert_eq!(scheduler.tenants(), 0);
}

#[test]
fn a_fleet_that_dies_holding_jobs_does_not_shut_their_tenant_out_for_hours() {
    let at = Duration::from_secs;
    let mut scheduler = FairScheduler::default();
    scheduler.backlogged(1, Weight::ONE, Some(TenantClass::Common), at(0));
    (0..160).for_each(|_| assert_eq!(start_next(&mut scheduler, at(0)), Some(1)));
    scheduler.backlogged(2, Weight::ONE, Some(TenantClass::Common), at(1));
    (0..160).for_each(|_| scheduler.finish(1, at(1800), at(1800)));
    // Sixteen new workers take jobs of a second, for five minutes at most.
    let is_served = (1800..2100).any(|now| {
        let started: Vec<_> =
            (0..16).map(|_| start_next(&mut scheduler, at(now)).unwrap()).collect();
        started.iter().for_each(|&id| scheduler.finish(id, at(1), at(now + 1)));
        started.contains(&1)
    });
    assert!(is_served);
}

/// Tenant 1 runs a job of 10 s while tenant 2 waits. Returns how many jobs of 100 ms tenant 2 then
/// runs before tenant 1 is served again.
fn jobs_to_catch_up(new_weights: &[(u64, f64)]) -> u64 {
    let at = Duration::from_millis;
    let mut scheduler = FairScheduler::default();
    for id in [1, 2] {
        scheduler.backlogged(id, Weight::ONE, Some(TenantClass::Common), at(0));
    }
    assert_eq!(start_next(&mut scheduler, at(0)), Some(1));
    scheduler.finish(1, at(10_000), at(10_000));
    for &(id, weight) in new_weights {
        scheduler.set_weight(id, Weight::new(weight).unwrap(), at(10_000));
    }
    assert_eq!(scheduler.usage(1, at(10_000)).worker_time, at(5000));
    let mut jobs = 0;
    while start_next(&mut scheduler, at(10_000 + 100 * jobs)) == Some(2) {
        jobs += 1;
        scheduler.finish(2, at(100), at(10_000 + 100 * jobs));
    }
    jobs
}

#[test]
fn a_debt_is_paid_off_at_the_new_weights() {
    assert_eq!(jobs_to_catch_up(&[]), 100);
    assert_eq!(jobs_to_catch_up(&[(1, 4.0)]), 25);
    assert_eq!(jobs_to_catch_up(&[(2, 2.0)]), 200);
    assert_eq!(jobs_to_catch_up(&[(1, 8.0), (2, 8.0)]), 100);
    assert_eq!(jobs_to_catch_up(&[(1, 1000.0), (1, 1.0)]), 100);
}
