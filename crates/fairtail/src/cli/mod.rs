//! The commands, and what they share: a client of the admin API, output and exit codes.

mod client;
mod cluster;
mod confirm;
mod failure;
mod local_cluster;
mod output;
mod parse;
mod simulate;
mod streams;
mod users;
mod verify;

use clap::Parser;

use crate::flags::Serve;
use crate::{logging, serve};
use failure::{Exit, Failure, Outcome};

/// Fair SQS queues, and RabbitMQ streams whose history lives in an object store.
#[derive(Parser)]
#[command(name = "fairtail", version)]
enum Command {
    /// Run a node
    Serve(Box<Serve>),
    /// See, change, read and write streams
    Streams(streams::Streams),
    /// See and change who may do what
    Users(users::Users),
    /// See and change a cluster, or start one to try
    Cluster(cluster::Cluster),
    /// Check every manifest and fragment in an object store
    Verify(verify::Verify),
    /// Compare the isolation modes on a scenario or your own trace, in virtual time
    Simulate(Box<simulate::Simulate>),
}

pub(crate) fn run() -> Outcome {
    match parse::parse(std::env::args_os().collect())? {
        Command::Serve(flags) => {
            logging::start(&flags);
            Ok(serve::run(&flags)?)
        }
        Command::Streams(flags) => streams::run(flags),
        Command::Users(flags) => block_on(users::run(flags)),
        Command::Cluster(flags) => block_on(cluster::run(flags)),
        Command::Verify(flags) => verify::run(&flags),
        Command::Simulate(flags) => simulate::run(*flags),
    }
}

fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    serve::runtime("command", 0)?.block_on(command)
}
