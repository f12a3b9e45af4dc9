//! `fairtail config check`: finds what `serve` would refuse, while another node may be running.

use std::ffi::OsString;

use clap::Subcommand;

use super::output::{note, print};
use super::{Command, Failure, Outcome, parse};
use crate::flags::Serve;
use crate::preflight;

#[derive(Subcommand)]
pub(super) enum Config {
    /// Check a node's file and its FAIRTAIL_* variables; no port is bound and nothing is written
    Check {
        /// The configuration file [default: the one in FAIRTAIL_CONFIG]
        #[arg(value_hint = clap::ValueHint::FilePath)]
        file: Option<OsString>,
        /// The other flags that `fairtail serve` will be given
        #[arg(last = true, value_name = "FLAGS")]
        flags: Vec<OsString>,
    },
}

pub(super) fn run(Config::Check { file, flags }: Config) -> Outcome {
    let mut words: Vec<OsString> = vec!["fairtail".into(), "serve".into()];
    words.extend(file.map(|file| ["--config=".into(), file].into_iter().collect::<OsString>()));
    let has_flags = !flags.is_empty();
    words.extend(flags);
    let Command::Serve(flags) = parse::parse(words)? else { unreachable!("the command is serve") };
    // A script that lost its file's name must not pass.
    if flags.config.is_none() && !has_flags && !parse::has_node_variables() {
        return Err(Failure::bad_input(
            "there is nothing to check; name a file, or set FAIRTAIL_CONFIG",
        ));
    }
    for doubt in check(&flags)? {
        note(format!("warning: {}", flags.origins.locate(doubt)));
    }
    match &flags.config {
        Some(path) => {
            let (queues, users) = (flags.queues.len(), flags.users.as_ref().map_or(0, Vec::len));
            print(format!("{} is valid (queues: {queues}, users: {users})", path.display()))
        }
        None => print("the flags and variables are valid; there is no file"),
    }
}

/// Returns the doubts.
pub(super) fn check(flags: &Serve) -> Outcome<Vec<String>> {
    preflight::check(flags).map_err(|problem| Failure::bad_input(flags.origins.locate(problem)))
}
