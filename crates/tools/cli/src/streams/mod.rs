//! `fairtail streams`: shows and changes streams, through any member's admin API.

mod args;
mod export;
mod import;
mod offsets;
mod publish;
pub(crate) mod super_streams;
mod tail;
mod views;

use clap::{Args, Subcommand};
use hyper::Method;
use serde_json::{Value, json};

use self::args::{RetentionFlags, STREAMS, StreamArg, place};
use self::super_streams::SUPER_STREAMS;
use crate::client::{AdminClient, encoded};
use crate::confirm::Confirm;
use crate::failure::Outcome;
use crate::flag_values::pair;
use crate::output::{messages, note};
use crate::replicas::{self, ReplicaFlags};

#[derive(Args)]
pub struct Streams {
    #[command(flatten)]
    admin: AdminClient,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Show each stream, and how much of it is local and in the store
    List {
        /// Only those whose names start so
        #[arg(long, value_name = "TEXT")]
        prefix: Option<String>,
        /// Only those of this virtual host [default: all]
        #[arg(long, value_name = "NAME")]
        virtual_host: Option<String>,
    },
    /// Show a stream, with its consumers and their lag
    Show(StreamArg),
    /// Create a stream, unless it exists with the same arguments
    Create {
        #[command(flatten)]
        name: StreamArg,
        #[command(flatten)]
        retention: RetentionFlags,
        /// Any other argument, such as initial-cluster-size=5
        #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
        argument: Vec<(String, String)>,
    },
    /// Move a stream to the trash
    Delete {
        #[command(flatten)]
        name: StreamArg,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Refuse to delete or truncate a stream from now on
    Protect(StreamArg),
    /// End a stream's protection
    Unprotect(StreamArg),
    /// Show or change how much a stream keeps; what is left out stays
    Retention {
        #[command(flatten)]
        name: StreamArg,
        #[command(flatten)]
        retention: RetentionFlags,
        /// Keep messages of any age
        #[arg(long, conflicts_with = "max_age")]
        no_max_age: bool,
        /// Let it grow to any size
        #[arg(long, conflicts_with = "max_length_bytes")]
        no_max_length_bytes: bool,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Show or change how many voting replicas a stream has; reading needs none
    Replicas {
        #[command(flatten)]
        name: StreamArg,
        #[command(flatten)]
        flags: ReplicaFlags,
    },
    /// List, set, reset and delete consumers' stored offsets
    #[command(subcommand)]
    Offsets(offsets::Offsets),
    /// Drop a stream's oldest messages
    Truncate {
        #[command(flatten)]
        name: StreamArg,
        /// The first message to keep: an offset, a time such as 2026-01-31T09:00:00Z, an age such as 2h, or next to keep none
        #[arg(long, value_name = "PLACE", value_parser = place)]
        before: String,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Print a range of messages as JSON Lines, from a node or straight from an object store
    Export(export::Export),
    /// Print a stream's last messages
    Tail(tail::Tail),
    /// Publish each argument, or else each line of standard input
    Publish(publish::Publish),
    /// Copy a stream from a running RabbitMQ; run it again to go on where it stopped
    Import(import::ImportFlags),
}

pub(crate) async fn run(Streams { admin, action }: Streams) -> Outcome {
    let admin = &admin;
    match action {
        Action::List { prefix, virtual_host } => list(admin, prefix, virtual_host).await,
        Action::Show(name) => admin.show(&admin.get(&name.path("")).await?, views::print_stream),
        Action::Create { name, retention, argument } => {
            create(admin, &name, retention, argument).await
        }
        Action::Delete { name, confirm } => delete(admin, &name, &confirm).await,
        Action::Retention { name, retention, no_max_age, no_max_length_bytes, confirm } => {
            let changes = [
                ("max-age", json!(retention.max_age), no_max_age),
                ("max-length-bytes", json!(retention.max_length_bytes), no_max_length_bytes),
            ];
            let given = changes.into_iter().filter(|(_, new, is_off)| *is_off || !new.is_null());
            retain(admin, &name, given.map(|(key, new, _)| (key, new)).collect(), &confirm).await
        }
        Action::Replicas { name, flags } => {
            replicas::run(admin, &name.path("/replicas"), &name.in_full(), &flags).await
        }
        Action::Protect(name) => protect(admin, &name, true).await,
        Action::Unprotect(name) => protect(admin, &name, false).await,
        Action::Offsets(action) => offsets::run(admin, action).await,
        Action::Truncate { name, before, confirm } => {
            truncate(admin, &name, &before, &confirm).await
        }
        Action::Export(flags) => export::run(admin, flags).await,
        Action::Tail(flags) => tail::run(admin, flags).await,
        Action::Publish(flags) => publish::run(admin, flags).await,
        Action::Import(flags) => import::run(admin, flags, None).await,
    }
}

async fn list(admin: &AdminClient, prefix: Option<String>, host: Option<String>) -> Outcome {
    let host = host.map(|host| format!("&virtual-host={}", encoded(&host))).unwrap_or_default();
    let path = format!("{STREAMS}?prefix={}{host}", encoded(&prefix.unwrap_or_default()));
    admin.show(&admin.all_pages(&path, "streams").await?, views::print_streams)
}

async fn create(
    admin: &AdminClient,
    StreamArg { stream, virtual_host }: &StreamArg,
    retention: RetentionFlags,
    others: Vec<(String, String)>,
) -> Outcome {
    let path = format!("{STREAMS}?virtual-host={}", encoded(virtual_host));
    let body = json!({ "name": stream, "arguments": retention.with(others) });
    let answer: Value = admin.send(Method::POST, &path, Some(body)).await?;
    match answer["created"].as_bool() {
        Some(false) => admin.done(&answer, format!("{stream} exists already")),
        _ => admin.done(&answer, format!("created {stream}")),
    }
}

async fn delete(admin: &AdminClient, name: &StreamArg, confirm: &Confirm) -> Outcome {
    let (host, stream) = (encoded(&name.virtual_host), encoded(&name.stream));
    let owners: Value =
        admin.get(&format!("{SUPER_STREAMS}?virtual-host={host}&partition={stream}")).await?;
    let owner = owners["super-streams"][0]["name"].as_str();
    let partition = owner
        .map(|owner| format!(", which is a partition of the super stream {owner:?},"))
        .unwrap_or_default();
    confirm.ask(&format!("delete {}{partition} and all its messages", name.in_full()))?;
    let answer = admin.send(Method::DELETE, &name.path(""), None).await?;
    if let Some(owner) = owner {
        note(format!(
            "warning: the super stream {owner:?} now lacks a partition, so the keys that clients hash will move; `fairtail super-streams restore` puts it back"
        ));
    }
    admin.done(&answer, format!("deleted {}", name.stream))
}

async fn protect(admin: &AdminClient, name: &StreamArg, is_protected: bool) -> Outcome {
    let (method, state) = if is_protected {
        (Method::PUT, "is protected")
    } else {
        (Method::DELETE, "is not protected")
    };
    admin.done(
        &admin.send(method, &name.path("/protection"), None).await?,
        format!("{} {state}", name.stream),
    )
}

async fn truncate(
    admin: &AdminClient,
    name: &StreamArg,
    before: &str,
    confirm: &Confirm,
) -> Outcome {
    let path = name.path("/messages");
    let tried: Value = admin
        .send(Method::DELETE, &format!("{path}&before={}&dry-run=true", encoded(before)), None)
        .await?;
    // The offset is settled here, so that no more is dropped than was agreed to.
    let offset = &tried["first-offset"];
    confirm.ask(&format!(
        "drop for good {} of {}, before offset {offset}",
        messages(&tried["dropped"]),
        name.in_full()
    ))?;
    let done: Value = admin.send(Method::DELETE, &format!("{path}&before={offset}"), None).await?;
    admin.done(
        &done,
        format!(
            "dropped {}; the first offset is {}",
            messages(&done["dropped"]),
            done["first-offset"]
        ),
    )
}

async fn retain(
    admin: &AdminClient,
    name: &StreamArg,
    changes: Vec<(&str, Value)>,
    confirm: &Confirm,
) -> Outcome {
    let path = name.path("/retention");
    let mut limits: serde_json::Map<_, _> = admin.get(&path).await?;
    if !changes.is_empty() {
        let sets_a_limit = changes.iter().any(|(_, new)| !new.is_null());
        limits.extend(changes.into_iter().map(|(key, new)| (key.into(), new)));
        if sets_a_limit {
            let path = format!("{path}&dry-run=true");
            let body = Some(limits.clone().into());
            let tried: Value = admin.send(Method::PUT, &path, body).await?;
            let dropped = messages(&tried["would-drop"]);
            let stream = name.in_full();
            confirm.ask(&format!(
                "drop for good what {stream} has past that limit, which is {dropped} now"
            ))?;
        }
        limits = admin.send(Method::PUT, &path, Some(limits.into())).await?;
    }
    admin.show(&limits.into(), views::print_retention)
}
