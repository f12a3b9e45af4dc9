//! What quiet tenants wait, and what a noisy one keeps, with each shape of consumer.

use fairtail_simulate::{Mode, Options, Outcome, run, scenario};

const SHAPES: [&str; 7] =
    ["single", "batch", "pool", "prefetch", "delete-first", "parallel-batch", "full-batch"];
const MIXED_JOBS: &str = "job-time = 2, spread = 0.5";
const STEADY: &str = "{ name = 'quiet', count = 4, rate = 1, job-time = 0.02 }";

/// `settings` are a scenario's keys, with semicolons between them.
fn play(settings: &str, tenants: &[&str], mode: Mode, seed: u64) -> Outcome {
    let (settings, tenants) = (settings.replace("; ", "\n"), tenants.join(", "));
    let file = format!("{settings}\ndeadline = 10\ntenants = [{tenants}]");
    let options = Options { seed: Some(seed), ..Options::default() };
    run(&scenario::read("test", file.as_bytes(), &options).unwrap(), mode)
}

fn flood(name: &str, count: u64, jobs: &str) -> String {
    format!("{{ name = '{name}', noisy = true, burst = {count}, {jobs} }}")
}

fn fleet(workers: u64, shape: &str) -> String {
    format!(
        "workers = {workers}; consumer = '{shape}'; duration = 120; warm-up = 20; visibility-timeout = 900"
    )
}

#[test]
fn quiet_jobs_wait_little_and_the_noisy_tenant_keeps_most_workers() {
    for (workers, shape, jobs, max_p90, min_use) in [
        (16, "delete-first", MIXED_JOBS, 1000, 0.75),
        (16, "prefetch", MIXED_JOBS, 100, 0.75),
        (16, "pool", MIXED_JOBS, 100, 0.75),
        (16, "batch", "job-time = 2", 100, 0.75),
        (40, "parallel-batch", "job-time = 2", 100, 0.7),
        (4, "single", "job-time = 2", 100, 0.7),
    ] {
        let (settings, noisy) = (fleet(workers, shape), flood("noisy", 80 * workers, jobs));
        for seed in 1..=3 {
            let outcome = play(&settings, &[&noisy, STEADY], Mode::Fair, seed);
            let (p90, used) = (outcome.quiet_p90_ms.unwrap(), outcome.noisy_fleet_use);
            assert!(p90 <= max_p90 && used >= min_use, "{shape}, seed {seed}: {p90} ms, {used}");
        }
        let alone = play(&settings, &[&noisy], Mode::Fair, 1).noisy_fleet_use;
        assert!(alone >= 0.95, "{shape}: {alone}");
    }
}

#[test]
fn a_rare_quiet_job_finds_a_worker_beside_jobs_of_a_minute() {
    let settings = "workers = 16; duration = 1200; visibility-timeout = 900";
    let rare = "{ name = 'quiet', rate = 0.04, job-time = 0.02 }";
    for seed in 1..=3 {
        let outcome =
            play(settings, &[&flood("noisy", 400, "job-time = 60"), rare], Mode::Fair, seed);
        assert!(outcome.quiet_p50_ms.unwrap() <= 1000, "seed {seed}: {:?}", outcome.quiet_p50_ms);
        assert!(outcome.noisy_fleet_use >= 0.75, "seed {seed}: {}", outcome.noisy_fleet_use);
    }
}

#[test]
fn a_floods_first_wave_leaves_a_worker_free() {
    let settings = "workers = 16; duration = 60; warm-up = 10; visibility-timeout = 900";
    let noisy = flood("noisy", 100, "job-time = 60, start = 10");
    assert!(play(settings, &[&noisy, STEADY], Mode::Fair, 1).quiet_p90_ms.unwrap() <= 100);
}

#[test]
fn a_tenants_failed_jobs_do_not_hold_up_its_healthy_ones() {
    for retry in ["", ", retry-after = 600"] {
        let quiet =
            format!("{{ name = 'quiet', rate = 2, job-time = 0.02, failing = 0.3{retry} }}");
        let noisy = flood("noisy", 1500, "job-time = 0.5");
        let outcome = play(&fleet(4, "single"), &[&noisy, &quiet], Mode::Fair, 1);
        assert!(outcome.quiet_p90_ms.unwrap() <= 500, "{retry}: {:?}", outcome.quiet_p90_ms);
        assert!(outcome.noisy_fleet_use >= 0.7, "{retry}: {}", outcome.noisy_fleet_use);
    }
}

#[test]
fn pacing_does_not_stall_a_consumer_that_deletes_only_full_batches() {
    let noisy = flood("noisy", 2000, "job-time = 1");
    let [unpaced, paced] = [Mode::FairNoHeadroom, Mode::Fair]
        .map(|mode| play(&fleet(10, "full-batch"), &[&noisy, STEADY], mode, 1).fleet_use);
    assert!(paced >= 0.75 * unpaced, "{paced} and {unpaced}");
}

/// Two tenants have more work than the fleet can do, and a third sends a little.
#[test]
fn no_tenant_starves_with_any_mix_of_consumers_failures_and_backoff() {
    let seeds = std::env::var("FAIRTAIL_SEEDS").map_or(10, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut rng = fastrand::Rng::with_seed(seed);
        let shapes: Vec<_> = (0..rng.usize(1..=3)).map(|_| rng.choice(SHAPES).unwrap()).collect();
        let workers = shapes.len() as u64 * rng.choice([1, 2, 4, 10]).unwrap();
        let backoff = rng.choice(["off", "1s..1m", "5m..1h"]).unwrap();
        let settings = format!(
            "workers = {workers}; consumer = '{}'; duration = 300; warm-up = 100; \
             visibility-timeout = {}; tags = {{ 'fairtail:backoff' = '{backoff}' }}",
            shapes.join(","),
            rng.choice([60, 900]).unwrap(),
        );
        let mut jobs = |seconds: f64| {
            let (spread, failing) = (rng.choice([0.0, 0.5]), rng.choice([0.0, 0.1, 0.9]));
            let retry = rng.choice(["", ", retry-after = 1", ", retry-after = 600"]).unwrap();
            format!(
                "job-time = {seconds}, spread = {}, failing = {}{retry}",
                spread.unwrap(),
                failing.unwrap()
            )
        };
        let tenants = [
            flood("slow", 200 * workers, &jobs(2.0)),
            flood("fast", 800 * workers, &jobs(0.5)),
            format!("{{ name = 'quiet', rate = {}, {} }}", workers as f64 / 50.0, jobs(0.05)),
        ];
        let outcome = play(&settings, &tenants.each_ref().map(String::as_str), Mode::Fair, seed);
        let case = format!("seed {seed}: {settings}; {tenants:?}");
        // Either backlog alone would take 400 s.
        let wait = outcome.quiet_p90_ms;
        assert!(wait.is_some_and(|wait| wait < 60_000), "{case}: {wait:?}");
        for tenant in &outcome.tenants[..2] {
            let share = tenant.worker_time as f64 / (200_000 * workers) as f64;
            // Jobs that fail in silence look long, so a tenant of those gets far less than half.
            assert!(share > 0.01, "{case}: {share}");
        }
    }
}
