//! The `[[queues]]` of the configuration file.

use std::collections::{BTreeMap, BTreeSet};

use fairtail_broker::definition::queue::QueueDefinition;
use fairtail_broker::definition::queue::attribute_names::ALL as ATTRIBUTES;
use fairtail_broker::queue::POLICY_PREFIX;
use fairtail_simulate::{Tags, nearest};
use serde::Deserialize;
use toml::Spanned;

use super::keys::{NodeKeys, Problem, TomlTable};
use super::origins::Origins;

const KEYS: [&str; 3] = ["name", "attributes", "tags"];

#[derive(Deserialize)]
pub(super) struct QueueTable {
    name: String,
    #[serde(default)]
    attributes: TomlTable,
    #[serde(default)]
    tags: TomlTable,
}

pub(super) fn known_keys<'a>() -> impl Iterator<Item = &'a str> {
    KEYS.into_iter().chain(ATTRIBUTES)
}

pub(super) fn check_keys(queue: &Spanned<TomlTable>, flags: &NodeKeys<'_>) -> Result<(), Problem> {
    for (key, value) in queue.get_ref() {
        let start = key.span().start;
        let key = key.get_ref().as_str();
        let problem = match key {
            "name" if !value.is_str() => "name is a string".into(),
            "attributes" | "tags" if !value.is_table() => format!("{key} is a table"),
            _ if KEYS.contains(&key) => continue,
            _ if ATTRIBUTES.contains(&key) => format!("{key:?} belongs under [queues.attributes]"),
            _ if key.starts_with(POLICY_PREFIX) => format!("{key:?} belongs under [queues.tags]"),
            _ => flags.misplaced(key).unwrap_or_else(|| {
                format!("unknown key {key:?}; the nearest known one is {:?}", nearest(key, KEYS))
            }),
        };
        return Err((start, format!("in [[queues]], {problem}")));
    }
    match queue.get_ref().contains_key("name") {
        true => Ok(()),
        false => Err((queue.span().start, "in [[queues]], name is missing".into())),
    }
}

pub(super) fn read(
    tables: Vec<Spanned<QueueTable>>,
    origins: &mut Origins,
) -> Result<Vec<QueueDefinition>, Problem> {
    let mut names = BTreeSet::new();
    let mut queues = Vec::new();
    for table in &tables {
        let start = table.span().start;
        let queue = table.get_ref();
        let name = &queue.name;
        let here = |(start, problem): Problem| (start, format!("the queue {name:?}: {problem}"));
        if !names.insert(name) {
            return Err(here((start, "it is declared twice; remove one".into())));
        }
        let defined = QueueDefinition::new(name, &texts(&queue.attributes), texts(&queue.tags));
        queues.push(defined.map_err(|error| here(queue.blame(error.to_string(), start)))?);
        origins.add_queue(name, None, start);
        for key in queue.keys() {
            origins.add_queue(name, Some(key.get_ref()), key.span().start);
        }
    }
    Ok(queues)
}

impl QueueTable {
    fn keys(&self) -> impl Iterator<Item = &Spanned<String>> {
        self.attributes.keys().chain(self.tags.keys())
    }

    /// Finds the key that an error is about, or else blames the table's heading.
    fn blame(&self, refusal: String, heading: usize) -> Problem {
        let named = self.keys().filter_map(|key| {
            let at = refusal.find(key.get_ref()).filter(|_| self.is_refusable(key))?;
            Some((at, std::cmp::Reverse(key.get_ref().len()), key))
        });
        let Some((.., key)) = named.min() else { return (heading, refusal) };
        (key.span().start, self.misspelt(key).unwrap_or(refusal))
    }

    /// Whether an error can be about this key. Other tags are free text, which an error may contain
    /// by chance.
    fn is_refusable(&self, key: &Spanned<String>) -> bool {
        self.attributes.contains_key(key) || key.get_ref().starts_with(POLICY_PREFIX)
    }

    fn misspelt(&self, key: &Spanned<String>) -> Option<String> {
        let name = key.get_ref().as_str();
        if !self.attributes.contains_key(key) {
            let refusal = Tags::check(name, &text(self.tags.get(key)?)).err();
            return refusal.filter(|refusal| refusal.starts_with("unknown tag"));
        }
        if ATTRIBUTES.contains(&name) {
            return None;
        }
        let lower = ATTRIBUTES.map(str::to_lowercase);
        let likely = nearest(&name.replace(['-', '_'], ""), lower.iter().map(String::as_str));
        let likely = ATTRIBUTES.into_iter().find(|known| known.eq_ignore_ascii_case(likely))?;
        Some(format!("unknown attribute {name:?}; the nearest known one is {likely:?}"))
    }
}

/// Attributes and tags are strings, so a number becomes its digits and a table its JSON.
pub(super) fn text(value: &toml::Value) -> String {
    value.as_str().map_or_else(|| serde_json::to_string(value).unwrap_or_default(), String::from)
}

fn texts(fields: &TomlTable) -> BTreeMap<String, String> {
    fields.iter().map(|(key, value)| (key.get_ref().clone(), text(value))).collect()
}
