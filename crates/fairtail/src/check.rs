//! `fairtail config check`: finds what `serve` would refuse, while another node may be running.

use std::ffi::OsString;

use fairtail_cli::failure::{Failure, Outcome};
use fairtail_cli::output::{note, print};

use crate::command::{Command, Config};
use crate::flags::Serve;
use crate::{parse, preflight};

pub(crate) fn run(Config::Check { file, flags }: Config) -> Outcome {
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
    for warning in check(&flags)? {
        note(format!("warning: {}", flags.origins.locate(warning)));
    }
    match &flags.config {
        Some(path) => {
            let queues = flags.queues.len();
            let users = flags.users.as_ref().map_or(0, Vec::len);
            print(format!("{} is valid (queues: {queues}, users: {users})", path.display()))
        }
        None => print("the flags and variables are valid; there is no file"),
    }
}

/// Returns the warnings. An error names its line in the configuration file.
pub(crate) fn check(flags: &Serve) -> Outcome<Vec<String>> {
    preflight::check(flags).map_err(|problem| Failure::bad_input(flags.origins.locate(problem)))
}
