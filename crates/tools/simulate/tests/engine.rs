//! Runs that are small enough to work out on paper.

use fairtail_simulate::{Consumer, Mode, Options, Outcome, run, scenario};

fn play(keys: &str, tenant: &str, options: &Options) -> Outcome {
    let file = format!("deadline = 5\n{keys}\ntenants = [{{ name = 'a', {tenant} }}]");
    run(&scenario::read("test", file.as_bytes(), options).unwrap(), Mode::Fair)
}

#[test]
fn waits_misses_and_use_follow_the_consumers_shape() {
    // In a batch, one worker takes all ten jobs.
    for (consumer, p50, p99, missed) in [
        (Consumer::Single, 2000, 4000, 0.0),
        (Consumer::Pool, 2000, 4000, 0.0),
        (Consumer::Batch, 4000, 9000, 0.5),
    ] {
        let options = Options { consumer: Some(consumer.into()), ..Options::default() };
        let outcome = play("workers = 2\nduration = 20", "burst = 10, job-time = 1", &options);
        assert_eq!((outcome.quiet_p50_ms, outcome.quiet_p99_ms), (Some(p50), Some(p99)));
        assert_eq!((outcome.quiet_missed_share, outcome.fleet_use), (Some(missed), 0.25));
    }
}

#[test]
fn jobs_that_are_never_served_count_in_waits_and_misses() {
    for (tag, throttled, shed) in [("max-age' = '2500ms'", 0, 7), ("max-backlog' = 3", 7, 0)] {
        let keys =
            format!("workers = 1\nduration = 10\ntolerance = 99\ntags = {{ 'fairtail:{tag} }}");
        let outcome = play(&keys, "burst = 10, job-time = 1", &Options::default());
        assert_eq!(
            (outcome.throttled, outcome.shed, outcome.quiet_never_served),
            (throttled, shed, 7)
        );
        assert_eq!((outcome.quiet_p50_ms, outcome.quiet_missed_share), (None, Some(0.7)));
        assert_eq!(outcome.harmed_share, Some(1.0));
    }
}

#[test]
fn a_failing_job_takes_a_worker_on_each_attempt() {
    let keys = "workers = 1\nduration = 1000\nattempts = 4";
    let outcome = play(keys, "burst = 2, job-time = 1, failing = 1", &Options::default());
    assert_eq!((outcome.tenants[0].worker_time, outcome.tenants[0].missed), (8000, 2));
}

#[test]
fn a_seed_repeats_a_run() {
    let with = |seed| {
        let options = Options { seed: Some(seed), ..Options::default() };
        play("workers = 2\nduration = 60", "count = 5, rate = 1, job-time = 0.3", &options)
    };
    assert_eq!(with(1), with(1));
    assert_ne!(with(1), with(2));
}

/// A step for each held poll or each of headroom's reviews would make 40 million here.
#[test]
fn years_of_held_polls_take_few_steps() {
    let keys = "workers = 1000\nduration = '3650d'\nlong-poll = 1\nvisibility-timeout = '12h'\n\
                tags = { 'fairtail:headroom' = 999, 'fairtail:max-in-flight' = 1 }";
    let started = std::time::Instant::now();
    let outcome = play(keys, "burst = 5000, job-time = '11h'", &Options::default());
    assert_eq!(outcome.tenants[0].worker_time, 5000 * 11 * 3_600_000);
    assert!(started.elapsed().as_secs() < 20);
}
