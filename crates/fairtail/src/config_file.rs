//! Reads the configuration file, and checks each value as its flag would.

use std::collections::BTreeMap;
use std::path::Path;

use fairtail_broker::users::{MOST_USERS, User, UserEdit};
use fairtail_sqs::Definition;
use serde::Deserialize;
use toml::Spanned;

use crate::flag_values::one_line;
use crate::user_fields;

const QUEUES: &str = "queues";
const USERS: &str = "users";

pub(crate) struct File {
    /// The value for each flag's id.
    pub defaults: BTreeMap<String, String>,
    pub queues: Vec<Definition>,
    pub users: Vec<User>,
}

type Fields = BTreeMap<Spanned<String>, toml::Value>;

#[derive(Deserialize)]
struct Tables {
    #[serde(default)]
    queues: Vec<Spanned<Queue>>,
    #[serde(default)]
    users: Vec<Spanned<Fields>>,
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

pub(crate) fn read(path: &Path, flags: &clap::Command) -> Result<File, String> {
    let text = std::fs::read_to_string(path).map_err(|error| {
        format!("cannot read {path:?}: {error}; give --config a TOML file in UTF-8")
    })?;
    let at = |position: usize, problem: &str| {
        let line = 1 + text.bytes().take(position).filter(|&byte| byte == b'\n').count();
        format!("{}, line {line}: {problem}", path.display())
    };
    let malformed = |error: toml::de::Error| {
        let start = error.span().map_or(0, |span| span.start);
        at(start, without_secrets(error.message(), &text, start))
    };
    let table: Fields = toml::from_str(&text).map_err(malformed)?;
    let mut values = BTreeMap::new();
    for (key, value) in table.into_iter().filter(|(key, _)| key.get_ref() != QUEUES) {
        let here = |problem: String| at(key.span().start, &problem);
        if key.get_ref() == USERS {
            // Checked here, since the parser's message would quote what it found instead.
            if !value.as_array().is_some_and(|users| users.iter().all(toml::Value::is_table)) {
                return Err(here("write each user as a table under [[users]]".into()));
            }
            continue;
        }
        let (id, value) = check(key.get_ref(), value, flags).map_err(here)?;
        if values.insert(id, value).is_some() {
            return Err(here(format!("{:?} is set twice; remove one", key.get_ref())));
        }
    }
    let mut queues = Vec::<Definition>::new();
    let tables = toml::from_str::<Tables>(&text).map_err(malformed)?;
    for queue in tables.queues {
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
    let users = users(tables.users).map_err(|(start, problem)| at(start, &problem))?;
    Ok(File { defaults: values, queues, users })
}

/// The parser quotes some values, such as a number that is too large.
fn without_secrets<'a>(message: &'a str, text: &str, position: usize) -> &'a str {
    let start = text.get(..position).and_then(|before| before.rfind('\n')).map_or(0, |end| end + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    let may_quote = message.contains(|c: char| c.is_ascii_digit() || c == '`' || c == '"');
    if may_quote && line.to_lowercase().contains("secret") {
        return "this line is not valid TOML; a secret is a string, in quotes";
    }
    message
}

/// An error comes with its place in the file.
fn users(tables: Vec<Spanned<Fields>>) -> Result<Vec<User>, (usize, String)> {
    let mut users = BTreeMap::new();
    for table in tables {
        let (start, mut edit) = (table.span().start, UserEdit::default());
        let here = |start, problem: &str| (start, format!("in [[users]], {problem}"));
        for (key, value) in table.into_inner() {
            let name = key.get_ref().to_lowercase().replace('_', "-");
            // Null would mean that there is none, and is what JSON makes of `nan`.
            let value = serde_json::to_value(value).ok().filter(|value| !value.is_null());
            user_fields::set(&mut edit, &name, &value.unwrap_or(false.into()))
                .map_err(|problem| here(key.span().start, &problem))?;
        }
        let user = user_fields::whole(edit).map_err(|problem| here(start, problem))?;
        if users.insert(user.name.clone(), user).is_some() {
            return Err(here(start, "this name is declared twice; remove one"));
        }
        if users.len() > MOST_USERS {
            return Err(here(start, &format!("there can be {MOST_USERS} users")));
        }
    }
    Ok(users.into_values().collect())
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
    if flag == QUEUES || flag == USERS {
        return Err(format!("write {flag:?} in lower case"));
    }
    if !known().any(|long| long == flag) {
        let likeness = |long: &&str| (1e6 * strsim::jaro_winkler(long, &flag)) as u32;
        let nearest = known().chain([QUEUES, USERS]).max_by_key(likeness).unwrap_or_default();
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
