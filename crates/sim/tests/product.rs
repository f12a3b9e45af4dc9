//! `FAIRTAIL_SEED=n` replays one seed, and `FAIRTAIL_SEEDS=n` runs that many.
//! `FAIRTAIL_TRACE=1` prints the faults, the brokers' logs and the clients' calls.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fairtail_sim::{Bug, Coverage, Guarantee, Mark, Report, run};

const DEFAULT_SEEDS: u64 = 100;
const MAX_SEEDS_TO_CATCH: u64 = 500;

fn setting(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// A long run shows each failure as it finds it.
fn run_and_show(seed: u64) -> (u64, Report) {
    let report = run(seed, None);
    if let Some(violation) = &report.violation {
        let replay =
            format!("FAIRTAIL_SEED={seed} FAIRTAIL_TRACE=1 cargo test -p fairtail-sim any_faults");
        println!("seed {seed}: {violation}\n  {:?}\n  {replay}", report.scenario);
    }
    (seed, report)
}

fn run_on_every_core(seeds: Range<u64>) -> Vec<(u64, Report)> {
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let own = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        own.take_while(|&seed| seed < seeds.end).map(run_and_show).collect()
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut reports: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(|thread| -> Vec<_> { thread.join().unwrap() }).collect()
    });
    reports.sort_by_key(|&(seed, _)| seed);
    reports
}

#[test]
fn any_faults_break_no_guarantee() {
    let seeds = match setting("FAIRTAIL_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..setting("FAIRTAIL_SEEDS").unwrap_or(DEFAULT_SEEDS),
    };
    let reports = run_on_every_core(seeds);
    let mut coverage = Coverage::default();
    reports.iter().for_each(|(_, report)| coverage.add(&report.coverage));
    let failures = reports.iter().filter(|(_, report)| report.violation.is_some()).count();
    let seconds = reports.iter().map(|(_, report)| report.schedule.ended).sum::<u64>() / 1000;
    let polls: u64 = reports.iter().map(|(_, report)| report.schedule.polls).sum();
    println!("{} seeds, {seconds} simulated seconds, {polls} polls\n{coverage:?}", reports.len());
    assert_eq!(failures, 0, "seeds have failed");
    if reports.len() as u64 >= DEFAULT_SEEDS {
        let missed: Vec<_> = Mark::ALL.iter().filter(|&&mark| coverage.count(mark) == 0).collect();
        assert!(missed.is_empty(), "no seed reached {missed:?}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    // Each run has its own thread, and so its own hash keys.
    let seeds = 0..setting("FAIRTAIL_SEEDS").unwrap_or(6);
    let first = run_on_every_core(seeds.clone());
    for (seed, report) in first.iter().rev() {
        assert_eq!(*report, run(*seed, None), "seed {seed}");
    }
    assert_ne!(first[0].1.schedule, first[1].1.schedule);
}

/// The first seed that fails must fail for this reason, and only because of the bug.
fn assert_caught(bug: Bug, guarantee: Guarantee) {
    let caught =
        (0..MAX_SEEDS_TO_CATCH).find_map(|seed| Some((seed, run(seed, Some(bug)).violation?)));
    let (seed, violation) = caught.expect("no seed has caught the bug");
    println!("seed {seed}: {violation}");
    assert_eq!(violation.guarantee, guarantee);
    assert_eq!(run(seed, None).violation, None);
}

#[test]
fn a_lost_lease_is_caught() {
    assert_caught(Bug::LeaseIsNotLogged, Guarantee::Leases);
}

#[test]
fn a_dead_letter_that_moves_twice_is_caught() {
    assert_caught(Bug::ArrivalIsNotLogged, Guarantee::DeadLetters);
}

#[test]
fn a_duplicate_in_a_fifo_queue_is_caught() {
    assert_caught(Bug::DeduplicationIdIsNotLogged, Guarantee::Deduplication);
}

#[test]
fn a_duplicate_in_a_stream_is_caught() {
    assert_caught(Bug::SequenceIsNotLogged, Guarantee::Deduplication);
}

#[test]
fn a_redelivery_that_is_not_flagged_is_caught() {
    assert_caught(Bug::DeliveryCountIsNotLogged, Guarantee::Leases);
}
