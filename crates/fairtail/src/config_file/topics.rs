//! The `[[topics]]` of the configuration file.

use std::collections::BTreeSet;

use fairtail_broker::topic::{SUBSCRIPTION_ATTRIBUTES, TOPIC_ATTRIBUTES, TextMap, TopicDefinition};
use fairtail_simulate::nearest;
use toml::{Spanned, Table, Value};

use super::keys::{NodeKeys, Problem, TomlTable};
use super::queues::text;

const TOPIC_KEYS: [&str; 4] = ["name", "attributes", "tags", "subscriptions"];
const SUBSCRIPTION_KEYS: [&str; 2] = ["queue", "attributes"];

pub(super) fn read(
    tables: Vec<Spanned<TomlTable>>,
    flags: &NodeKeys<'_>,
) -> Result<Vec<TopicDefinition>, Problem> {
    let mut names = BTreeSet::new();
    let read_one = |table: Spanned<TomlTable>| {
        let start = table.span().start;
        let table =
            table.into_inner().into_iter().map(|(key, value)| (key.into_inner(), value)).collect();
        let topic =
            topic(&table, flags).map_err(|problem| (start, format!("in [[topics]], {problem}")))?;
        match names.insert(topic.name().to_owned()) {
            true => Ok(topic),
            false => {
                Err((start, format!("the topic {:?} is declared twice; remove one", topic.name())))
            }
        }
    };
    tables.into_iter().map(read_one).collect()
}

fn topic(table: &Table, flags: &NodeKeys<'_>) -> Result<TopicDefinition, String> {
    check_keys(table, &TOPIC_KEYS, &TOPIC_ATTRIBUTES, flags)?;
    let name = string(table, "name")?;
    let mut topic = TopicDefinition::new(name, texts(table, "attributes")?, texts(table, "tags")?)
        .map_err(|error| format!("{name:?}: {error}"))?;
    let as_tables = "write each subscription as a table under [[topics.subscriptions]]";
    let listed =
        table.get("subscriptions").map(|all| all.as_array().ok_or(as_tables)).transpose()?;
    for subscription in listed.into_iter().flatten() {
        let subscription = subscription.as_table().ok_or(as_tables)?;
        check_keys(subscription, &SUBSCRIPTION_KEYS, &SUBSCRIPTION_ATTRIBUTES, flags)?;
        let queue = string(subscription, "queue")?;
        topic
            .subscribe(queue, texts(subscription, "attributes")?)
            .map_err(|error| format!("{name:?}, for the queue {queue:?}: {error}"))?;
    }
    Ok(topic)
}

fn check_keys(
    table: &Table,
    known: &[&str],
    attributes: &[&str],
    flags: &NodeKeys<'_>,
) -> Result<(), String> {
    match table.keys().map(String::as_str).find(|key| !known.contains(key)) {
        None => Ok(()),
        Some(key) if attributes.contains(&key) => {
            Err(format!("{key:?} belongs in the table attributes"))
        }
        Some(key) => Err(flags.misplaced(key).unwrap_or_else(|| {
            format!(
                "unknown key {key:?}; the nearest known one is {:?}",
                nearest(key, known.iter().copied())
            )
        })),
    }
}

fn string<'a>(table: &'a Table, key: &str) -> Result<&'a str, String> {
    table
        .get(key)
        .and_then(Value::as_str)
        .ok_or_else(|| format!("{key} is missing, or is not a string"))
}

fn texts(table: &Table, key: &str) -> Result<TextMap, String> {
    let inner = table
        .get(key)
        .map(|value| value.as_table().ok_or_else(|| format!("{key} is a table")))
        .transpose()?;
    Ok(inner.into_iter().flatten().map(|(key, value)| (key.clone(), text(value))).collect())
}
