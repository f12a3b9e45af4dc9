//! The `fairtail` program.

mod admin;
mod cli;
mod config_file;
mod descriptors;
mod flag_values;
mod flags;
mod http;
mod listener;
mod logging;
mod member;
mod metrics;
mod ports;
mod preflight;
mod process;
mod serve;
mod tls;
mod user_fields;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    cli::run().map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
}
