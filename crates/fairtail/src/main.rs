//! The `fairtail` program: it reads the configuration, and wires the other crates together.

mod allocator;
mod check;
mod command;
mod config_file;
mod demo;
mod descriptors;
mod flags;
mod logging;
mod member;
mod parse;
mod ports;
mod preflight;
mod serve;
mod tls;

use std::process::ExitCode;

use clap::CommandFactory;
use fairtail_cli::failure::Outcome;
use fairtail_cli::{bench, output, process, simulate, verify};

use command::Command;

fn main() -> ExitCode {
    run().map_or_else(output::report, |()| ExitCode::SUCCESS)
}

fn run() -> Outcome {
    match parse::parse(std::env::args_os().collect())? {
        Command::Serve(flags) => {
            // Warnings are dropped, since the node checks the same things once its catalogue is
            // open.
            check::check(&flags)?;
            logging::start(&flags);
            allocator::disable_huge_pages();
            Ok(serve::run(&flags)?)
        }
        Command::Demo(flags) => demo::run(&flags),
        Command::Admin(command) => process::block_on(command.run()),
        Command::Config(flags) => check::run(flags),
        Command::Verify(flags) => verify::run(&flags),
        Command::Simulate(flags) => simulate::run(*flags),
        Command::Bench(flags) => bench::run(*flags),
        Command::Completions { shell } => {
            // The generator panics if a write fails.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "fairtail", &mut script);
            output::print_raw(script)
        }
    }
}
