//! A node's log, on standard error.

use std::io::IsTerminal;

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::flags::{LogFormat, Serve};

pub(crate) fn start(flags: &Serve) {
    // The object store's client logs each retry at info. Failures are logged by its callers.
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
