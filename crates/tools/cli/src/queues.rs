//! `fairtail queues`: shows and changes queues and their policies.

use std::cmp::Reverse;

use clap::{Args, Subcommand, ValueEnum};
use fairtail_broker::queue::POLICY_PREFIX;
use hyper::Method;
use serde_json::{Map, Value, json};

use crate::client::{AdminClient, encoded};
use crate::confirm::Confirm;
use crate::failure::Outcome;
use crate::output::{cell, items, messages, note, print_fields, print_table, time_cell};

const QUEUES: &str = "/api/v1/queues";

#[derive(Args)]
pub struct Queues {
    #[command(flatten)]
    admin: AdminClient,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Show each queue's backlog, its age and its noisiest tenant
    List {
        /// Only the queues whose names start with this
        #[arg(long, value_name = "TEXT")]
        prefix: Option<String>,
        #[arg(long, value_name = "ORDER", default_value = "name")]
        sort: Order,
    },
    /// Show a queue's counts and its policy
    Show { queue: String },
    /// Create a queue; a name that ends in .fifo makes a FIFO queue
    Create {
        queue: String,
        /// Its policy, such as isolation=shared
        #[arg(value_name = "KEY=VALUE", value_parser = setting)]
        policy: Vec<(String, String)>,
    },
    /// Delete a queue and its messages
    Delete {
        queue: String,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Delete all of a queue's messages
    Purge {
        queue: String,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// See and change a queue's isolation, weights and limits
    #[command(subcommand)]
    Policy(Policy),
}

#[derive(Subcommand)]
enum Policy {
    /// Show what is set
    Show { queue: String },
    /// Set keys, all or none: isolation=fair, max-age=5m, weight:TENANT=3 and so on
    Set {
        queue: String,
        #[arg(value_name = "KEY=VALUE", required = true, value_parser = setting)]
        settings: Vec<(String, String)>,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Put keys back to their defaults
    Unset {
        queue: String,
        #[arg(value_name = "KEY", required = true)]
        keys: Vec<String>,
        #[command(flatten)]
        confirm: Confirm,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Order {
    Name,
    /// The most visible messages first
    Backlog,
    /// The oldest message first
    Age,
}

/// Accepts a key with or without the prefix that it has as a tag.
fn policy_key(text: &str) -> &str {
    text.strip_prefix(POLICY_PREFIX).unwrap_or(text)
}

/// A tenant's name can have a `=` in it, both in `weight:NAME=3` and in `dedicated=NAME`.
fn setting(text: &str) -> Result<(String, String), &'static str> {
    let text = policy_key(text);
    let (key, value) = match text.split_once('=') {
        Some((key, _)) if key.contains(':') => text.rsplit_once('='),
        pair => pair,
    }
    .ok_or("write a key, = and a value, such as max-in-flight=10")?;
    Ok((key.into(), value.into()))
}

pub(crate) fn path(queue: &str) -> String {
    format!("{QUEUES}/{}", encoded(queue))
}

pub async fn run(Queues { admin, action }: Queues) -> Outcome {
    match action {
        Action::List { prefix, sort } => list(&admin, &prefix.unwrap_or_default(), sort).await,
        Action::Show { queue } => admin.show(&admin.get(&path(&queue)).await?, print_queue),
        Action::Create { queue, policy } => {
            let body = json!({ "name": queue, "policy": Value::from_iter(policy) });
            admin.done(
                &admin.send(Method::POST, QUEUES, Some(body)).await?,
                format!("created {queue}"),
            )
        }
        Action::Delete { queue, confirm } => {
            confirm.ask(&format!("delete the queue {queue:?} and its messages"))?;
            admin.done(
                &admin.send(Method::DELETE, &path(&queue), None).await?,
                format!("deleted {queue}"),
            )
        }
        Action::Purge { queue, confirm } => {
            confirm.ask(&format!("delete all messages of the queue {queue:?}"))?;
            let path = format!("{}/messages", path(&queue));
            admin.done(&admin.send(Method::DELETE, &path, None).await?, format!("purged {queue}"))
        }
        Action::Policy(Policy::Show { queue }) => {
            admin.show(&admin.get::<Value>(&path(&queue)).await?["policy"], print_policy)
        }
        Action::Policy(Policy::Set { queue, settings, confirm }) => {
            let change = settings.into_iter().map(|(key, value)| (key, value.into()));
            change_policy(&admin, &queue, change.collect(), &confirm).await
        }
        Action::Policy(Policy::Unset { queue, keys, confirm }) => {
            let before = admin.get::<Value>(&path(&queue)).await?;
            let keys = keys.iter().map(|key| policy_key(key));
            // After a typo, a limit would stay in force unnoticed.
            for key in keys.clone().filter(|key| before["policy"].get(key).is_none()) {
                note(format!("warning: {key:?} is not set"));
            }
            let change = keys.map(|key| (key.into(), Value::Null));
            change_policy(&admin, &queue, change.collect(), &confirm).await
        }
    }
}

/// Changes a policy and prints the result. Null removes a key. Asks first if messages would be
/// dropped.
pub(crate) async fn change_policy(
    admin: &AdminClient,
    queue: &str,
    change: Map<String, Value>,
    confirm: &Confirm,
) -> Outcome {
    let path = format!("{}/policy", path(queue));
    let body = Some(Value::from(change));
    let tried: Value =
        admin.send(Method::PATCH, &format!("{path}?dry-run=true"), body.clone()).await?;
    if tried["would-drop"] != 0 {
        let dropped = messages(&tried["would-drop"]);
        confirm.ask(&format!("drop {dropped} of the queue {queue:?} for good, as too old"))?;
    }
    admin.show(&admin.send(Method::PATCH, &path, body).await?, print_policy)
}

/// Each key of a policy, with its value.
pub(crate) fn settings(policy: &Value) -> impl Iterator<Item = (&str, String)> {
    policy.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), cell(value)))
}

async fn list(admin: &AdminClient, prefix: &str, order: Order) -> Outcome {
    let mut list =
        admin.all_pages(&format!("{QUEUES}?prefix={}", encoded(prefix)), "queues").await?;
    // The API gives more than one page only by name.
    let figure = match order {
        Order::Name => None,
        Order::Backlog => Some("visible"),
        Order::Age => Some("oldest-age-ms"),
    };
    if let Some((figure, rows)) = figure.zip(list["queues"].as_array_mut()) {
        rows.sort_by_cached_key(|row| Reverse(row[figure].as_u64()));
    }
    admin.show(&list, |list| {
        let heading = [
            "NAME",
            "ISOLATION",
            "VISIBLE",
            "IN-FLIGHT",
            "DELAYED",
            "OLDEST",
            "QUIET-OLDEST",
            "TENANTS",
            "NOISY",
            "NOISIEST",
        ];
        let row = |queue: &Value| {
            [
                cell(&queue["name"]),
                cell(&queue["isolation"]),
                cell(&queue["visible"]),
                cell(&queue["in-flight"]),
                cell(&queue["delayed"]),
                time_cell(&queue["oldest-age-ms"]),
                time_cell(&queue["quiet-oldest-age-ms"]),
                cell(&queue["tenants"]),
                cell(&queue["noisy-tenants"]),
                cell(&queue["noisiest"]),
            ]
        };
        print_table(heading, items(&list["queues"]).map(row))
    })
}

fn print_queue(queue: &Value) -> Outcome {
    let keys = [
        "name",
        "fifo",
        "visible",
        "in-flight",
        "delayed",
        "sent",
        "received",
        "deleted",
        "shed",
        "throttled",
        "dead-lettered",
        "dead-letter-queue",
        "dead-letter-sources",
    ];
    let policy =
        settings(&queue["policy"]).map(|(key, value)| ("policy", format!("{key}={value}")));
    print_fields(keys.into_iter().map(|key| (key, cell(&queue[key]))).chain(policy))
}

fn print_policy(policy: &Value) -> Outcome {
    print_table(["KEY", "VALUE"], settings(policy).map(|(key, value)| [key.into(), value]))
}
