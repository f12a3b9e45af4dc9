//! One run: start a cluster, load it while faults strike, let it heal, read everything back, and
//! check what the clients saw.

use std::rc::Rc;

use crate::checks;
use crate::cluster::Cluster;
use crate::convergence::await_convergence;
use crate::coverage::Coverage;
use crate::faults::Faults;
use crate::history::History;
use crate::logs;
use crate::planted::{self, Bug};
use crate::runtime::{self, Schedule};
use crate::scenario::Scenario;
use crate::violation::{Guarantee, Verdict, Violation};
use crate::workload::Workload;

/// Without optimization, the clients' nested futures outgrow the default.
const STACK_BYTES: usize = 64 << 20;

#[derive(Debug, PartialEq, Eq)]
pub struct Report {
    pub scenario: Scenario,
    pub violation: Option<Violation>,
    pub coverage: Coverage,
    pub schedule: Schedule,
}

/// Runs a seed, with a bug planted in the state machines if one is given.
pub fn run(seed: u64, bug: Option<Bug>) -> Report {
    // A new thread has no state of an earlier run.
    let thread = std::thread::Builder::new().name(format!("seed {seed}")).stack_size(STACK_BYTES);
    let running = thread.spawn(move || run_on_this_thread(seed, bug)).expect("a thread can start");
    running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn run_on_this_thread(seed: u64, bug: Option<Bug>) -> Report {
    logs::listen();
    // Neighbouring seeds would otherwise start from neighbouring states.
    fastrand::seed(fastrand::Rng::with_seed(seed).u64(..));
    fairtail_node::simulation::seed_randomness(fastrand::u64(..));

    let scenario = Scenario::draw();
    let (outcome, schedule) = runtime::block_on(seed, simulate(scenario, bug));
    let verdict = outcome.unwrap_or_else(|panic| Err(Guarantee::NoPanic.violated(panic)));
    Report {
        scenario,
        violation: verdict.and_then(|history| checks::check(&history)).err(),
        coverage: Coverage::take(),
        schedule,
    }
}

async fn simulate(scenario: Scenario, bug: Option<Bug>) -> Verdict<History> {
    tracing::info!(?scenario, "starting");
    let cluster = Rc::new(Cluster::start(scenario));
    await_convergence(&cluster).await?;
    let workload = Workload::start(cluster.clone()).await?;
    if let Some(bug) = bug {
        planted::plant(bug, &workload.history());
    }

    let faults = Faults::new(&cluster);
    for round in scenario.rounds {
        faults.strike(round).await?;
    }
    await_convergence(&cluster).await?;

    let mut history = workload.finish().await?;
    history.elections = logs::take_elections();
    history.disruptions = faults.into_disruptions();
    Ok(history)
}
