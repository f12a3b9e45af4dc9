//! `fairtail demo`: a node in a temporary directory, under ride-booking traffic.
//!
//! It only sends and receives. Every figure in the console is the broker's own.

mod bookings;
mod events;
mod workers;

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, Parser};
use fairtail_broker::Broker;
use fairtail_broker::stream::Stream;
use fairtail_sqs::Definition;
use serde_json::json;
use tokio::signal::unix::SignalKind;
use tokio::task::JoinSet;
use url::Url;

use super::local_cluster::{CLIENT_PORTS, PortOffset};
use super::output::{even_unread, print};
use super::{Command, Outcome};
use crate::flags::Serve;
use crate::{logging, process, serve};
use bookings::{CITIES, NOISY};

const SHARED: &str = "rides-shared";
const FAIR: &str = "rides-fair";
const FAILED: &str = "rides-failed";
/// It bounds the backlog and the disk, whatever limits are set from the console.
const RETENTION: Duration = Duration::from_secs(600);

#[derive(Args)]
pub(super) struct Demo {
    /// When one tenant turns noisy; 0s is at once
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration)]
    noise_after: Duration,
    #[command(flatten)]
    ports: PortOffset,
}

pub(super) fn run(Demo { noise_after, ports }: Demo) -> Outcome {
    let addresses = CLIENT_PORTS.map(|(_, port)| ports.address(port));
    for address in &addresses {
        // The node's own error would name a flag that this command lacks.
        TcpListener::bind(address).map_err(|error| {
            format!("cannot listen on {address}: {error}; stop what listens there, or add --port-offset 100")
        })?;
    }
    let dir = tempfile::Builder::new().prefix("fairtail-demo-").tempdir();
    let dir = dir.map_err(|error| format!("cannot make a directory: {error}; check TMPDIR"))?;
    let flags = node_flags(dir.path(), &addresses);
    logging::start(&flags);
    let outcome = serve::run_beside(&flags, async |broker| {
        let [sqs, streams, admin] = &addresses;
        // Closing the terminal must remove the directory too.
        let mut hangups = process::watch(SignalKind::hangup())?;
        let mut tasks = JoinSet::new();
        let events = events::start(&broker, streams, &mut tasks).await?;
        start_traffic(&broker, events, noise_after, &mut tasks);
        introduce(sqs, streams, admin, noise_after).map_err(|failure| failure.cause)?;
        hangups.recv().await;
        Ok(())
    });
    let path = dir.path().to_owned();
    let removed = dir.close().map_err(|error| format!("cannot remove {path:?}: {error}"));
    Ok(outcome.and(removed)?)
}

/// No `FAIRTAIL_*` variable is read, so the demo cannot reach a real node's data or store.
fn node_flags(dir: &Path, addresses: &[String; 3]) -> Box<Serve> {
    let fixed =
        "fairtail serve --log-level=warn --durability=os --upload-interval=10s --local-cache=16MB";
    let listen =
        CLIENT_PORTS.iter().zip(addresses).map(|((name, _), at)| format!("--{name}-listen={at}"));
    let Command::Serve(mut flags) =
        Command::parse_from(fixed.split(' ').map(String::from).chain(listen))
    else {
        unreachable!("the command is serve")
    };
    flags.data_dir = dir.join("data");
    flags.object_store = Url::from_file_path(dir.join("store")).ok();
    flags.queues =
        vec![queue(SHARED, Some("shared")), queue(FAIR, Some("fair")), queue(FAILED, None)];
    flags
}

fn queue(name: &str, isolation: Option<&str>) -> Definition {
    let mut attributes =
        BTreeMap::from([("MessageRetentionPeriod".into(), RETENTION.as_secs().to_string())]);
    let mut tags = BTreeMap::new();
    if let Some(isolation) = isolation {
        let target = format!("arn:aws:sqs:us-east-1:000000000000:{FAILED}");
        let policy = json!({ "deadLetterTargetArn": target, "maxReceiveCount": 1 });
        attributes.insert("RedrivePolicy".into(), policy.to_string());
        tags.insert("fairtail:isolation".into(), isolation.into());
    }
    Definition::new(name, &attributes, tags).expect("the parts are constants")
}

fn start_traffic(
    broker: &Arc<Broker>,
    events: Stream,
    noise_after: Duration,
    tasks: &mut JoinSet<()>,
) {
    for queue in [SHARED, FAIR] {
        workers::start(broker, queue, tasks);
        tasks.spawn(bookings::flood(broker.clone(), queue, noise_after));
    }
    tasks.spawn(bookings::trickle(broker.clone(), [SHARED, FAIR], events));
}

fn introduce(sqs: &str, streams: &str, admin: &str, noise_after: Duration) -> Outcome {
    let when = match noise_after.as_secs() {
        0 => "From now on".into(),
        seconds => format!("In {seconds} s"),
    };
    let lines = [
        format!("Open http://{admin}/#/compare/{SHARED}/{FAIR}"),
        String::new(),
        format!(
            "{} cities book the same rides through {SHARED} and {FAIR}, with {} workers each.",
            CITIES.len(),
            workers::POOL
        ),
        format!("{when} the tenant {NOISY} floods both. Compare the cities' waits, then limit it."),
        String::new(),
        format!(
            "SQS is at http://{sqs} and streams at {streams}. Ctrl-C stops it and removes its data."
        ),
    ];
    even_unread(lines.iter().try_for_each(print))
}
