//! The node behind `fairtail demo`, which lives in a temporary directory.

use std::path::Path;

use clap::Parser;
use fairtail_cli::demo::Demo;
use fairtail_cli::failure::Outcome;
use url::Url;

use crate::command::Command;
use crate::{logging, serve};

const COMMAND_LINE: &str =
    "fairtail serve --log-level=warn --durability=os --upload-interval=10s --local-cache=16MB";

pub(crate) fn run(demo: &Demo) -> Outcome {
    let dir = tempfile::Builder::new().prefix("fairtail-demo-").tempdir();
    let dir = dir.map_err(|error| format!("cannot make a directory: {error}; check TMPDIR"))?;
    let path = dir.path().to_owned();
    let outcome = if demo.rush { demo.run_rush(&path) } else { run_node(demo, &path) };
    let removed = dir.close().map_err(|error| format!("cannot remove {path:?}: {error}"));
    outcome.and(removed.map_err(Into::into))
}

fn run_node(demo: &Demo, dir: &Path) -> Outcome {
    let words = COMMAND_LINE.split(' ').map(String::from).chain(demo.listen_flags()?);
    // This reads no `FAIRTAIL_*` variable, so the demo cannot reach a real node's data or store.
    let Command::Serve(mut flags) = Command::parse_from(words) else {
        unreachable!("the command is serve")
    };
    flags.data_dir = dir.join("data");
    flags.object_store = Url::from_file_path(dir.join("store")).ok();
    flags.queues = Demo::queues();
    logging::start(&flags);
    Ok(serve::run_with(&flags, async |broker| demo.run(broker).await)?)
}
