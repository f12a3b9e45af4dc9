//! `fairtail streams offsets`.

use clap::Subcommand;
use hyper::Method;
use serde_json::{Value, json};

use super::args::{StreamArg, place};
use crate::client::{AdminClient, encoded};
use crate::confirm::Confirm;
use crate::failure::Outcome;
use crate::output::{cell, items, note, print_table};

#[derive(Subcommand)]
pub(super) enum Offsets {
    /// Show each stored offset, and how many messages come after it
    List(StreamArg),
    /// Store the offset of the last message that a consumer has processed
    Set {
        #[command(flatten)]
        name: StreamArg,
        consumer: String,
        offset: u64,
    },
    /// Have a consumer go on at a time, or another place
    Reset {
        #[command(flatten)]
        name: StreamArg,
        consumer: String,
        /// Its next message: first, next, an offset, a time such as 2026-01-31T09:00:00Z, or an age such as 2h
        #[arg(long, value_name = "PLACE", value_parser = place)]
        to: String,
    },
    /// Forget a consumer's stored offset
    Delete {
        #[command(flatten)]
        name: StreamArg,
        consumer: String,
        #[command(flatten)]
        confirm: Confirm,
    },
}

pub(super) async fn run(admin: &AdminClient, action: Offsets) -> Outcome {
    match action {
        Offsets::List(name) => {
            admin.show(&admin.all_pages(&name.path("/offsets"), "offsets").await?, |list| {
                let row = |stored: &Value| {
                    ["name", "offset", "lag", "dropped"].map(|key| cell(&stored[key]))
                };
                print_table(
                    ["CONSUMER", "OFFSET", "LAG", "DROPPED"],
                    items(&list["offsets"]).map(row),
                )
            })
        }
        Offsets::Set { name, consumer, offset } => {
            set(admin, &name, json!({ "consumer": consumer, "offset": offset })).await
        }
        Offsets::Reset { name, consumer, to } => {
            set(admin, &name, json!({ "consumer": consumer, "resume-at": to })).await
        }
        Offsets::Delete { name, consumer, confirm } => {
            confirm.ask(&format!("forget how far {consumer:?} has read {}", name.in_full()))?;
            let path = format!("{}&consumer={}", name.path("/offsets"), encoded(&consumer));
            let answer: Value = admin.send(Method::DELETE, &path, None).await?;
            admin.done(
                &answer,
                format!("deleted the offset of {consumer}, which was {}", answer["before"]),
            )
        }
    }
}

async fn set(admin: &AdminClient, name: &StreamArg, change: Value) -> Outcome {
    let consumer = change["consumer"].clone();
    let answer: Value = admin.send(Method::PUT, &name.path("/offsets"), Some(change)).await?;
    if answer["offset"].is_null() {
        note(
            "warning: no message comes before that place, so the consumer now has no stored offset, and starts where it is set up to",
        );
    }
    let stream: Value = admin.get(&name.path("")).await.unwrap_or_default();
    if items(&stream["consumers"]).any(|live| live["name"] == consumer) {
        note(
            "warning: a consumer of this name is running, and will store its own offset again; stop it first",
        );
    }
    let [consumer, before, offset] = [&consumer, &answer["before"], &answer["offset"]].map(cell);
    admin.done(&answer, format!("the offset of {consumer} was {before}, and is {offset}"))
}
