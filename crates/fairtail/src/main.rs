//! The `fairtail` program.

mod admin;
mod admin_client;
mod cluster;
mod config_file;
mod flags;
mod http;
mod listener;
mod local_cluster;
mod member;
mod metrics;
mod serve;
mod simulate;
mod streams;
mod tls;
mod user_fields;
mod users;
mod verify;

use std::io::IsTerminal;
use std::process::ExitCode;

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use flags::{Command, LogFormat, Serve};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let outcome =
        flags::parse().map_err(|problem| (problem, 2)).and_then(|command| match command {
            Command::Serve(flags) => {
                start_logging(&flags);
                serve::run(&flags).map_err(|problem| (problem, 1))
            }
            Command::Users(flags) => users::run(flags).map_err(|problem| (problem, 1)),
            Command::Verify(flags) => verify::run(&flags),
            Command::Simulate(flags) => simulate::run(*flags),
            Command::Streams(flags) => streams::run(flags).map_err(|problem| (problem, 1)),
            Command::Cluster(flags) => cluster::run(flags).map_err(|problem| (problem, 1)),
        });
    let Err((problem, code)) = outcome else { return ExitCode::SUCCESS };
    eprintln!("fairtail: {}", problem.split_whitespace().collect::<Vec<_>>().join(" "));
    ExitCode::from(code)
}

fn start_logging(flags: &Serve) {
    // The store's client tells of each retry. What comes of them is logged where it matters.
    let store_level =
        if flags.log_level == LevelFilter::INFO { LevelFilter::WARN } else { flags.log_level };
    let filter =
        Targets::new().with_default(flags.log_level).with_target("object_store", store_level);
    let logs = tracing_subscriber::registry().with(filter);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    match flags.log_format {
        LogFormat::Text => logs.with(lines.with_ansi(std::io::stderr().is_terminal())).init(),
        LogFormat::Json => logs.with(lines.json().flatten_event(true)).init(),
    }
}
