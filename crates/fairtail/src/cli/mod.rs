//! The commands, and what they share: a client of the admin API, output and exit codes.

mod bench;
mod client;
mod cluster;
mod config;
mod confirm;
mod demo;
mod failure;
mod local_cluster;
mod output;
mod parse;
mod queues;
mod repair;
mod simulate;
mod stream_login;
mod streams;
mod tenants;
mod users;
mod verify;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;

use crate::flags::Serve;
use crate::{logging, process, serve};
use failure::{Exit, Failure, Outcome};

/// Fair SQS queues, and RabbitMQ streams whose history lives in an object store.
#[derive(Parser)]
#[command(name = "fairtail", version)]
enum Command {
    /// Run a node
    Serve(Box<Serve>),
    /// Run a node under sample traffic, and watch a noisy tenant in the console
    Demo(demo::Demo),
    /// See and change queues and their policies
    Queues(queues::Queues),
    /// Find a queue's noisy tenant, and limit, inspect, purge or redrive it
    Tenants(tenants::Tenants),
    /// See, change, read and write streams
    Streams(streams::Streams),
    /// See and change who may do what
    Users(users::Users),
    /// See and change a cluster, or start one to try
    Cluster(cluster::Cluster),
    /// Check a configuration without starting a node
    #[command(subcommand)]
    Config(config::Config),
    /// Check every manifest and fragment in an object store
    Verify(verify::Verify),
    /// Compare the isolation modes on a scenario or your own trace, in virtual time
    Simulate(Box<simulate::Simulate>),
    /// Load this or any other server of the same protocols, and report rates and latencies
    Bench(Box<bench::Bench>),
    /// Print a shell's completions: in bash, source <(fairtail completions bash)
    Completions { shell: Shell },
}

pub(crate) fn run() -> Outcome {
    match parse::parse(std::env::args_os().collect())? {
        Command::Serve(flags) => {
            // The node settles the doubts, once its catalogue is open.
            config::check(&flags)?;
            logging::start(&flags);
            Ok(serve::run(&flags)?)
        }
        Command::Demo(flags) => demo::run(flags),
        Command::Queues(flags) => block_on(queues::run(flags)),
        Command::Tenants(flags) => block_on(tenants::run(flags)),
        Command::Streams(flags) => streams::run(flags),
        Command::Users(flags) => block_on(users::run(flags)),
        Command::Cluster(flags) => block_on(cluster::run(flags)),
        Command::Config(flags) => config::run(flags),
        Command::Verify(flags) => verify::run(&flags),
        Command::Simulate(flags) => simulate::run(*flags),
        Command::Bench(flags) => block_on(bench::run(*flags)),
        Command::Completions { shell } => {
            // The generator panics if a write fails.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "fairtail", &mut script);
            output::print_raw(script)
        }
    }
}

fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    process::runtime("command", 0)?.block_on(command)
}
