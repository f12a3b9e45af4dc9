//! What the guide says of each pattern, shown on the real queue.

use fairtail_queue::{cell_of, shards_of};
use fairtail_simulate::{Consumer, Mode, Options, Outcome, Report, run, scenario, table};

const HEADROOM: &str = include_str!("../../../../bench/headroom.toml");
const SHARDS: &str = include_str!("../../../../bench/shards.toml");
const SHAPES: [Consumer; 3] = [Consumer::Single, Consumer::Batch, Consumer::Pool];

fn play(file: &str, mode: Mode, options: &Options) -> Outcome {
    run(&scenario::read("test", file.as_bytes(), options).unwrap(), mode)
}

fn shaped(consumer: Consumer, seed: u64) -> Options {
    Options { consumer: Some(consumer.into()), seed: Some(seed), ..Options::default() }
}

#[test]
fn four_cells_harm_the_quarter_that_is_in_the_noisy_cell() {
    let file = r#"
        workers = 16
        duration = 60
        deadline = 300
        tenants = [
            { name = "noisy", noisy = true, burst = 3000, job-time = 0.5, spread = 0.5 },
            { name = "quiet", count = 400, burst = 1, start = 5, job-time = 0.05 },
        ]"#;
    let outcome = play(file, Mode::Cells, &Options::default());
    let quiet = (1..=400).map(|n| format!("quiet-{n}"));
    let neighbours: Vec<_> = quiet.filter(|name| cell_of(name, 4) == cell_of("noisy", 4)).collect();
    assert_eq!(outcome.harmed_tenants, neighbours);
    assert!((0.2..0.3).contains(&outcome.harmed_share.unwrap()), "{:?}", outcome.harmed_share);
    assert_eq!(play(file, Mode::Shared, &Options::default()).harmed_share, Some(1.0));
}

#[test]
fn shuffle_harms_only_the_tenant_that_shares_all_five_shards() {
    let names: Vec<_> =
        SHARDS.split("{ name = \"").skip(1).filter_map(|rest| rest.split('"').next()).collect();
    let noisy = shards_of(names[0], 100, 5);
    let common = |name: &&str| shards_of(name, 100, 5).iter().filter(|n| noisy.contains(n)).count();
    assert_eq!(names[1..].iter().map(common).collect::<Vec<_>>(), [0, 1, 2, 3, 4, 5]);
    assert_eq!(play(SHARDS, Mode::Shuffle, &Options::default()).harmed_tenants, [names[6]]);

    let workload = scenario::read("test", SHARDS.as_bytes(), &Options::default()).unwrap();
    assert!(table(&[Report::new(&workload, &[])]).contains("1 tenant in 75,287,520"));
}

#[test]
fn headroom_cuts_the_quiet_wait_and_leaves_the_noisy_tenant_most_of_the_fleet() {
    for (consumer, seed) in SHAPES.into_iter().flat_map(|shape| (1..=3).map(move |n| (shape, n))) {
        let [off, on] = [Mode::FairNoHeadroom, Mode::Fair]
            .map(|mode| play(HEADROOM, mode, &shaped(consumer, seed)));
        let (before, after) = (off.quiet_p90_ms.unwrap(), on.quiet_p90_ms.unwrap());
        let cut = if consumer == Consumer::Single { 5 } else { 1 };
        assert!(after * cut <= before, "{consumer:?}, seed {seed}: from {before} to {after} ms");
        assert!(on.noisy_fleet_use >= 0.75, "{consumer:?}, seed {seed}: {}", on.noisy_fleet_use);
    }
}

#[test]
fn with_no_quiet_traffic_headroom_idles_nothing() {
    let alone = HEADROOM.replace("rate = 0.8", "rate = 0");
    for consumer in SHAPES {
        let used = play(&alone, Mode::Fair, &shaped(consumer, 1)).noisy_fleet_use;
        assert!(used > 0.95, "{consumer:?}: {used}");
    }
}

#[test]
fn headroom_does_not_starve_a_large_pool_behind_one_poller() {
    let options = Options { workers: Some(64), ..shaped(Consumer::Pool, 1) };
    for (spread, rate, least) in [(0.0, 0.8, 0.9), (0.5, 0.8, 0.9), (0.5, 0.0, 0.95)] {
        let file = HEADROOM
            .replace("burst = 1000", &format!("burst = 3000\nspread = {spread}"))
            .replace("rate = 0.8", &format!("rate = {rate}"));
        let used = play(&file, Mode::Fair, &options).noisy_fleet_use;
        assert!(used > least, "spread {spread}, rate {rate}: {used}");
    }
}

/// The first tenant's worker time over the second's. Both have a backlog throughout.
fn ratio(first: &str, second: &str, weight: u32) -> f64 {
    let file = format!(
        r#"
        workers = 16
        duration = 70
        warm-up = 10
        deadline = 10
        visibility-timeout = 3
        tags = {{ "fairtail:weight:first" = {weight} }}
        tenants = [
            {{ name = "first", noisy = true, burst = 2500, {first} }},
            {{ name = "second", noisy = true, burst = 2500, {second} }},
            {{ name = "quiet", count = 50, rate = 0.8, job-time = "20ms" }},
        ]"#
    );
    let tenants = play(&file, Mode::Fair, &Options::default()).tenants;
    tenants[0].worker_time as f64 / tenants[1].worker_time as f64
}

#[test]
fn a_weight_of_three_gets_three_times_the_worker_time() {
    for (first, second) in [("job-time = 0.5", "job-time = 2"), ("job-time = 2", "job-time = 0.5")]
    {
        let ratio = ratio(first, second, 3);
        assert!((2.7..=3.3).contains(&ratio), "{first} beside {second}: {ratio}");
    }
}

#[test]
fn a_tenant_whose_jobs_always_time_out_gets_no_more_than_its_share() {
    // A share is 150 of its jobs, and the edges of the period cut a few.
    let ratio = ratio("job-time = 3, failing = 1", "job-time = 0.5", 1);
    assert!((0.9..=1.03).contains(&ratio), "{ratio}");
}
