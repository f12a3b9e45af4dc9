//! `fairtail super-streams`.

use clap::{Args, Subcommand, value_parser};
use hyper::Method;
use serde_json::{Value, json};

use super::args::RetentionFlags;
use super::import::{self, ImportFlags};
use crate::client::{AdminClient, encoded};
use crate::confirm::Confirm;
use crate::failure::{Exit, Failure, Outcome};
use crate::flag_values::pair;
use crate::output::{cell, items, note, print_table};

pub(super) const SUPER_STREAMS: &str = "/api/v1/super-streams";

#[derive(Args)]
pub struct SuperStreams {
    #[command(flatten)]
    admin: AdminClient,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Show each super stream
    List,
    /// Show a super stream's partitions, in order
    Show(Name),
    /// Create a super stream, with streams named NAME-KEY
    Create {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        partitions: Partitions,
        #[command(flatten)]
        retention: RetentionFlags,
        /// Any other argument of each partition
        #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
        argument: Vec<(String, String)>,
    },
    /// Add partitions; keys that clients hash will move
    AddPartitions {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        partitions: Partitions,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Put a deleted partition back in its place, without its messages
    Restore {
        #[command(flatten)]
        name: Name,
        binding_key: String,
        /// The partition's stream, which may exist [default: NAME-KEY]
        #[arg(long, value_name = "NAME")]
        stream: Option<String>,
    },
    /// Delete a super stream and all its partitions
    Delete {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Copy a super stream from a running RabbitMQ; run it again to go on where it stopped
    Import {
        #[command(flatten)]
        flags: Box<ImportFlags>,
        /// The source's binding keys, if they are neither numbers nor the ends of its partitions' names
        #[arg(long, value_name = "KEYS", value_delimiter = ',')]
        binding_keys: Vec<String>,
    },
}

#[derive(Args)]
struct Name {
    super_stream: String,
    /// Its virtual host
    #[arg(long, value_name = "NAME", default_value = "/")]
    virtual_host: String,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Partitions {
    /// How many, with numbers for keys
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1000))]
    partitions: Option<u64>,
    /// One for each of these keys, such as eu,us
    #[arg(long, value_name = "KEYS", value_delimiter = ',')]
    binding_keys: Vec<String>,
}

impl Name {
    fn path(&self, part: &str) -> String {
        format!(
            "{SUPER_STREAMS}/{}{part}?virtual-host={}",
            encoded(&self.super_stream),
            encoded(&self.virtual_host)
        )
    }
}

impl Partitions {
    /// Numbers go on after the highest that `existing` has.
    fn beside(self, existing: &Value) -> Vec<Value> {
        let numbers =
            items(existing).filter_map(|one| one["binding-key"].as_str()?.parse::<u32>().ok());
        let first = numbers.max().map_or(0, |highest| u64::from(highest) + 1);
        let numbered = (first..first + self.partitions.unwrap_or(0)).map(|n| n.to_string());
        numbered.chain(self.binding_keys).map(|key| json!({ "binding-key": key.trim() })).collect()
    }
}

pub(crate) async fn run(SuperStreams { admin, action }: SuperStreams) -> Outcome {
    let admin = &admin;
    match action {
        Action::List => admin.show(
            &admin.all_pages(&format!("{SUPER_STREAMS}?"), "super-streams").await?,
            print_list,
        ),
        Action::Show(name) => show(admin, &name).await,
        Action::Create { name, partitions, retention, argument } => {
            let body = json!({
                "name": name.super_stream,
                "partitions": partitions.beside(&Value::Null),
                "arguments": retention.with(argument),
            });
            let path = format!("{SUPER_STREAMS}?virtual-host={}", encoded(&name.virtual_host));
            admin.show(&admin.send(Method::POST, &path, Some(body)).await?, print_partitions)
        }
        Action::AddPartitions { name, partitions, confirm } => {
            add(admin, &name, partitions, &confirm).await
        }
        Action::Restore { name, binding_key, stream } => {
            restore(admin, &name, &binding_key, stream).await
        }
        Action::Delete { name, confirm } => {
            let Name { super_stream, virtual_host } = &name;
            confirm.ask(&format!("delete the super stream {super_stream:?} in the virtual host {virtual_host:?}, with all its partitions and their messages"))?;
            admin.done(
                &admin.send(Method::DELETE, &name.path(""), None).await?,
                format!("deleted {super_stream}"),
            )
        }
        Action::Import { flags, binding_keys } => {
            import::run(admin, *flags, Some(&binding_keys)).await
        }
    }
}

async fn show(admin: &AdminClient, name: &Name) -> Outcome {
    admin.show(&admin.get(&name.path("")).await?, print_partitions)
}

async fn add(
    admin: &AdminClient,
    name: &Name,
    partitions: Partitions,
    confirm: &Confirm,
) -> Outcome {
    let before: Value = admin.get(&name.path("")).await?;
    let body = Some(json!({ "partitions": partitions.beside(&before["partitions"]) }));
    let path = name.path("/partitions");
    let tried: Value =
        admin.send(Method::POST, &format!("{path}&dry-run=true"), body.clone()).await?;
    note(format!("warning: {}", cell(&tried["warning"])));
    confirm.ask(&format!("give {:?} {} partitions", name.super_stream, tried["partitions"]))?;
    admin.send::<Value>(Method::POST, &path, body).await?;
    show(admin, name).await
}

async fn restore(admin: &AdminClient, name: &Name, key: &str, stream: Option<String>) -> Outcome {
    let before: Value = admin.get(&name.path("")).await?;
    if !items(&before["partitions"]).any(|one| one["binding-key"] == key && one["stream"].is_null())
    {
        let cause = format!(
            "no partition with the key {key:?} has been deleted; see `fairtail super-streams show`"
        );
        return Err(Failure::new(Exit::NotFound, cause));
    }
    let body = json!({ "partitions": [{ "binding-key": key, "stream": stream }] });
    admin.send::<Value>(Method::POST, &name.path("/partitions"), Some(body)).await?;
    show(admin, name).await
}

fn print_list(list: &Value) -> Outcome {
    let row = |one: &Value| {
        ["name", "virtual-host", "partitions", "deleted-partitions"].map(|key| cell(&one[key]))
    };
    print_table(
        ["SUPER-STREAM", "VIRTUAL-HOST", "PARTITIONS", "DELETED"],
        items(&list["super-streams"]).map(row),
    )
}

fn print_partitions(super_stream: &Value) -> Outcome {
    let row = |one: &Value| {
        [cell(&one["binding-key"]), one["stream"].as_str().unwrap_or("(deleted)").into()]
    };
    print_table(["BINDING-KEY", "STREAM"], items(&super_stream["partitions"]).map(row))
}
