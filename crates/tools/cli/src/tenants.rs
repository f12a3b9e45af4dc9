//! `fairtail tenants`: finds a queue's noisy tenant, and acts on that one alone.

use clap::{Args, Subcommand, value_parser};
use hyper::Method;
use serde_json::{Map, Value, json};

use crate::client::{AdminClient, encoded};
use crate::confirm::Confirm;
use crate::failure::{Failure, Outcome};
use crate::output::{
    cell, instant_cell, items, messages, print, print_fields, print_table, time_cell,
};
use crate::queues;

#[derive(Args)]
pub struct Tenants {
    #[command(flatten)]
    admin: AdminClient,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Show the tenants that stand out by worker time, backlog or age
    List { queue: String },
    /// Show one tenant's counts, and the policy that names it
    Show(Tenant),
    /// Set one tenant's limits or weight; `off` frees it of a limit that the others have
    Limit {
        #[command(flatten)]
        tenant: Tenant,
        #[command(flatten)]
        limits: TenantLimits,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Show a tenant's oldest messages, and change nothing
    Peek {
        #[command(flatten)]
        tenant: Tenant,
        /// How many, up to 100
        #[arg(long, value_name = "N", default_value = "10", value_parser = value_parser!(u8).range(1..=100))]
        limit: u8,
    },
    /// Delete one tenant's messages
    Purge {
        #[command(flatten)]
        tenant: Tenant,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Start moving one tenant's messages out of a dead-letter queue
    Redrive {
        #[command(flatten)]
        tenant: Tenant,
        /// Where they go [default: the queue that each came from]
        #[arg(long, value_name = "QUEUE")]
        to: Option<String>,
    },
}

#[derive(Args)]
struct Tenant {
    queue: String,
    /// Its MessageGroupId, or "" for the messages that have none
    tenant: String,
}

/// The node checks the values.
#[derive(Args)]
#[group(required = true)]
struct TenantLimits {
    /// Messages that workers hold at once
    #[arg(long, value_name = "N")]
    max_in_flight: Option<String>,
    /// Messages delivered a second
    #[arg(long, value_name = "N")]
    receive_rate: Option<String>,
    /// Messages a second, past which sends are throttled
    #[arg(long, value_name = "N")]
    send_rate: Option<String>,
    /// Waiting messages, past which sends are throttled
    #[arg(long, value_name = "N")]
    max_backlog: Option<String>,
    /// Older messages are shed, such as 30s or 5m
    #[arg(long, value_name = "TIME")]
    max_age: Option<String>,
    /// Its share of worker time, where others have 1
    #[arg(long, value_name = "N")]
    weight: Option<String>,
    /// Remove those of these settings that are not given
    #[arg(long)]
    clear: bool,
}

impl TenantLimits {
    fn change_for(self, tenant: &str) -> Map<String, Value> {
        let all = [
            ("max-in-flight", self.max_in_flight),
            ("receive-rate", self.receive_rate),
            ("send-rate", self.send_rate),
            ("max-backlog", self.max_backlog),
            ("max-age", self.max_age),
            ("weight", self.weight),
        ];
        let changed = all.into_iter().filter(|(_, value)| self.clear || value.is_some());
        changed.map(|(key, value)| (format!("{key}:{tenant}"), value.into())).collect()
    }
}

impl Tenant {
    fn path(&self, rest: &str) -> String {
        format!("{}/tenant{rest}?tenant={}", queues::path(&self.queue), encoded(&self.tenant))
    }
}

pub async fn run(Tenants { admin, action }: Tenants) -> Outcome {
    match action {
        Action::List { queue } => {
            admin.show(&admin.get(&format!("{}/tenants", queues::path(&queue))).await?, print_list)
        }
        Action::Show(tenant) => show(&admin, &tenant).await,
        Action::Limit { tenant, .. } if tenant.tenant.is_empty() => Err(Failure::bad_input(
            "messages with no group id have no limits of their own; set the queue's with `queues policy`",
        )),
        Action::Limit { tenant: Tenant { queue, tenant }, limits, confirm } => {
            queues::change_policy(&admin, &queue, limits.change_for(&tenant), &confirm).await
        }
        Action::Peek { tenant, limit } => {
            let path = format!("{}&limit={limit}", tenant.path("/messages"));
            admin.show(&admin.get(&path).await?, print_messages)
        }
        Action::Purge { tenant, confirm } => {
            confirm.ask(&format!(
                "delete the messages of {:?} in the queue {:?}",
                tenant.tenant, tenant.queue
            ))?;
            let answer: Value = admin.send(Method::DELETE, &tenant.path("/messages"), None).await?;
            admin.done(&answer, format!("purged {}", messages(&answer["purged"])))
        }
        Action::Redrive { tenant, to } => {
            let body = to.map_or_else(|| json!({}), |to| json!({ "to": to }));
            let answer: Value =
                admin.send(Method::POST, &tenant.path("/redrive"), Some(body)).await?;
            admin.done(&answer, format!("moving {}", messages(&answer["to-move"])))
        }
    }
}

const HEADING: [&str; 6] = ["TENANT", "NOISY", "VISIBLE", "IN-FLIGHT", "OLDEST", "WORKER-TIME"];

fn row(tenant: &Value) -> [String; 6] {
    [
        cell(&tenant["name"]),
        cell(&tenant["noisy"]),
        cell(&tenant["visible"]),
        cell(&tenant["in-flight"]),
        time_cell(&tenant["oldest-age-ms"]),
        time_cell(&tenant["recent-worker-ms"]),
    ]
}

async fn show(admin: &AdminClient, tenant: &Tenant) -> Outcome {
    let mut answer: Map<String, Value> = admin.get(&tenant.path("")).await?;
    let queue: Value = admin.get(&queues::path(&tenant.queue)).await?;
    let own = queues::settings(&queue["policy"]).filter_map(|(key, value)| {
        key.split_once(':').filter(|&(_, name)| name == tenant.tenant).map(|(key, _)| (key, value))
    });
    answer.insert("policy".into(), own.collect());
    admin.show(&answer.into(), |answer| {
        let labels = HEADING.map(str::to_lowercase);
        let figures = labels.iter().map(String::as_str).zip(row(answer));
        print_fields(figures.chain(queues::settings(&answer["policy"])))
    })
}

fn print_list(tenant_stats: &Value) -> Outcome {
    let mut top: Vec<_> = items(&tenant_stats["top"]).collect();
    let rank = |tenant: &Value| {
        let worker_time = tenant["recent-worker-ms"].as_f64().map(|millis| millis as u64);
        (tenant["noisy"].as_bool(), worker_time, tenant["visible"].as_u64())
    };
    top.sort_by_key(|tenant| std::cmp::Reverse(rank(tenant)));
    print_table(HEADING, top.into_iter().map(row))?;
    print("")?;
    print(format!(
        "Tenants with messages: {}, of which noisy: {}. The quiet ones' oldest message: {}.",
        cell(&tenant_stats["tenants"]),
        cell(&tenant_stats["noisy-tenants"]),
        time_cell(&tenant_stats["quiet"]["oldest-age-ms"]),
    ))
}

fn print_messages(answer: &Value) -> Outcome {
    let row = |message: &Value| {
        let mut body = cell(&message["body"]);
        if message["body-bytes"].as_u64() > Some(body.len() as u64) {
            body += "...";
        }
        let [id, state, receives, bytes] =
            ["id", "state", "receives", "body-bytes"].map(|key| cell(&message[key]));
        [id, instant_cell(&message["sent-at-ms"]), state, receives, bytes, body]
    };
    print_table(
        ["ID", "SENT", "STATE", "RECEIVES", "BYTES", "BODY"],
        items(&answer["messages"]).map(row),
    )
}
