//! Reads the configuration file, and checks each value as its flag would.

use std::collections::BTreeMap;
use std::path::Path;

use fairtail_sqs::Definition;
use serde::Deserialize;
use toml::Spanned;

use crate::flags::one_line;

const QUEUES: &str = "queues";

#[derive(Deserialize)]
struct Tables {
    #[serde(default)]
    queues: Vec<Spanned<Queue>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Queue {
    name: String,
    #[serde(default)]
    attributes: toml::Table,
    #[serde(default)]
    tags: toml::Table,
}

/// The value for each flag's id, and the queues that the file declares.
pub(crate) fn read(
    path: &Path,
    flags: &clap::Command,
) -> Result<(BTreeMap<String, String>, Vec<Definition>), String> {
    let text = std::fs::read_to_string(path).map_err(|error| {
        format!("cannot read {path:?}: {error}; give --config a TOML file in UTF-8")
    })?;
    let at = |position: usize, problem: &str| {
        let line = 1 + text.bytes().take(position).filter(|&byte| byte == b'\n').count();
        format!("{}, line {line}: {problem}", path.display())
    };
    let malformed =
        |error: toml::de::Error| at(error.span().map_or(0, |span| span.start), error.message());
    let table: BTreeMap<Spanned<String>, toml::Value> = toml::from_str(&text).map_err(malformed)?;
    let mut values = BTreeMap::new();
    for (key, value) in table.into_iter().filter(|(key, _)| key.get_ref() != QUEUES) {
        let here = |problem: String| at(key.span().start, &problem);
        let (id, value) = check(key.get_ref(), value, flags).map_err(here)?;
        if values.insert(id, value).is_some() {
            return Err(here(format!("{:?} is set twice; remove one", key.get_ref())));
        }
    }
    let mut queues = Vec::<Definition>::new();
    for queue in toml::from_str::<Tables>(&text).map_err(malformed)?.queues {
        let (start, Queue { name, attributes, tags }) = (queue.span().start, queue.into_inner());
        let here = |problem: &str| at(start, &format!("the queue {name:?}: {problem}"));
        if queues.iter().any(|earlier| earlier.name() == name) {
            return Err(here("it is declared twice; remove one"));
        }
        queues.push(
            Definition::new(&name, &texts(attributes), texts(tags))
                .map_err(|error| here(&error.message))?,
        );
    }
    Ok((values, queues))
}

/// SQS has only strings, so a number is its digits and a table its JSON.
fn texts(table: toml::Table) -> BTreeMap<String, String> {
    let text = |value| match value {
        toml::Value::String(text) => text,
        other => serde_json::to_string(&other).unwrap_or_default(),
    };
    table.into_iter().map(|(key, value)| (key, text(value))).collect()
}

fn check(key: &str, value: toml::Value, flags: &clap::Command) -> Result<(String, String), String> {
    let flag = key.to_lowercase().replace('_', "-");
    let known =
        || flags.get_arguments().filter_map(clap::Arg::get_long).filter(|&long| long != "config");
    if flag == QUEUES {
        return Err(format!("write {QUEUES:?} in lower case"));
    }
    if !known().any(|long| long == flag) {
        let likeness = |long: &&str| (1e6 * strsim::jaro_winkler(long, &flag)) as u32;
        let nearest = known().chain([QUEUES]).max_by_key(likeness).unwrap_or_default();
        return Err(format!("unknown key {key:?}; the nearest known one is {nearest:?}"));
    }
    let is_list = flags
        .get_arguments()
        .any(|arg| arg.get_long() == Some(&flag) && arg.get_value_delimiter().is_some());
    let value = match value {
        toml::Value::String(text) => text,
        toml::Value::Integer(_) | toml::Value::Boolean(_) => value.to_string(),
        toml::Value::Array(items) if is_list && items.iter().all(toml::Value::is_str) => {
            items.iter().filter_map(toml::Value::as_str).collect::<Vec<_>>().join(",")
        }
        other => return Err(format!("{key:?} takes a string, not this {}", other.type_str())),
    };
    let checked = flags.clone().try_get_matches_from(["serve", &format!("--{flag}={value}")]);
    checked.map_err(|error| one_line(&error))?;
    Ok((flag.replace('-', "_"), value))
}
