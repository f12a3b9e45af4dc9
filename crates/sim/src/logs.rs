//! Reads the brokers' log events: to count rare ones, to learn of elections, and to print them all
//! if `FAIRTAIL_TRACE` is set.

use std::cell::RefCell;
use std::fmt::{self, Write};
use std::sync::{LazyLock, Once};

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::coverage::{Mark, mark};
use crate::history::Election;
use crate::runtime::{IS_TRACING, task_owner};
use crate::time::now;

static INSTALL: Once = Once::new();
static LEVEL: LazyLock<Level> =
    LazyLock::new(|| if *IS_TRACING { Level::TRACE } else { Level::DEBUG });

thread_local! {
    static ELECTIONS: RefCell<Vec<Election>> = RefCell::default();
}

pub(crate) fn listen() {
    INSTALL.call_once(|| {
        tracing::subscriber::set_global_default(Listener).expect("nothing else listens");
    });
}

/// The elections on this thread since the last call.
pub(crate) fn take_elections() -> Vec<Election> {
    ELECTIONS.take()
}

fn mark_of(message: &str) -> Option<Mark> {
    Some(match message {
        "leading" => Mark::Election,
        "installed a snapshot" => Mark::SnapshotInstalled,
        "the log has stopped" => Mark::ReplicaStopped,
        "a node has been removed" => Mark::NodeRemoved,
        "a node has been away too long: others take its replicas" => Mark::NodeLost,
        _ => return None,
    })
}

struct Listener;

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        // `raft-rs` traces several lines for each election, without naming the log.
        let is_noise = metadata.target() == "raft" && *metadata.level() == Level::TRACE;
        !is_noise && metadata.is_event() && *metadata.level() <= *LEVEL
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some((*LEVEL).into())
    }

    fn event(&self, event: &Event<'_>) {
        let mut message = String::new();
        let mut log = None;
        let mut fields = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            match field.name() {
                "message" => return message = format!("{value:?}"),
                "log" => log = format!("{value:?}").parse().ok(),
                _ => {}
            }
            if *IS_TRACING {
                let _ = write!(fields, " {field}={value:?}");
            }
        });
        if *IS_TRACING {
            let level = event.metadata().level();
            println!("{:>7} {:<8} {level:<5} {message}{fields}", now(), task_owner());
        }
        let Some(reached) = mark_of(&message) else { return };
        mark(reached);
        if let Some(log) = log.filter(|_| reached == Mark::Election) {
            ELECTIONS.with_borrow_mut(|elections| elections.push(Election { log, at: now() }));
        }
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        unreachable!("spans are not enabled")
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
