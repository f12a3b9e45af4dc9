//! The `fairtail` program.

mod admin;
mod config_file;
mod flags;
mod http;
mod listener;
mod serve;

use std::io::IsTerminal;
use std::process::ExitCode;

use flags::{Command, LogFormat, Serve};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let (problem, code) = match flags::parse() {
        Err(problem) => (problem, 2),
        Ok(Command::Serve(flags)) => {
            start_logging(&flags);
            match serve::run(&flags) {
                Ok(()) => return ExitCode::SUCCESS,
                Err(problem) => (problem, 1),
            }
        }
    };
    eprintln!("fairtail: {}", problem.split_whitespace().collect::<Vec<_>>().join(" "));
    ExitCode::from(code)
}

fn start_logging(flags: &Serve) {
    let logs = tracing_subscriber::fmt()
        .with_max_level(flags.log_level)
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(std::io::stderr);
    match flags.log_format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}
