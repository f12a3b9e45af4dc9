//! A queue's attributes and tags.

use std::collections::BTreeMap;

use crate::{Millis, policy};

pub const MOST_TAGS: usize = 10_000;
const LONGEST_TAG_KEY: usize = 256;
const LONGEST_TAG_VALUE: usize = 256;

#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Settings {
    #[prost(uint32, tag = "1")]
    pub visibility_seconds: u32,
    #[prost(uint32, tag = "2")]
    pub delay_seconds: u32,
    #[prost(uint32, tag = "3")]
    pub wait_seconds: u32,
    #[prost(uint32, tag = "4")]
    pub retention_seconds: u32,
    #[prost(uint32, tag = "5")]
    pub max_message_bytes: u32,
    /// Attributes that are kept for their owner to read back, and have no effect.
    #[prost(btree_map = "string, string", tag = "6")]
    pub notes: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "7")]
    pub tags: BTreeMap<String, String>,
    #[prost(uint64, tag = "8")]
    pub created: Millis,
    #[prost(uint64, tag = "9")]
    pub modified: Millis,
}

#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct SettingsChange {
    #[prost(uint32, optional, tag = "1")]
    pub visibility_seconds: Option<u32>,
    #[prost(uint32, optional, tag = "2")]
    pub delay_seconds: Option<u32>,
    #[prost(uint32, optional, tag = "3")]
    pub wait_seconds: Option<u32>,
    #[prost(uint32, optional, tag = "4")]
    pub retention_seconds: Option<u32>,
    #[prost(uint32, optional, tag = "5")]
    pub max_message_bytes: Option<u32>,
    /// An empty value removes the note.
    #[prost(btree_map = "string, string", tag = "6")]
    pub notes: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "7")]
    pub tags: BTreeMap<String, String>,
    #[prost(string, repeated, tag = "8")]
    pub removed_tags: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SettingsError {
    #[error("a queue has at most {MOST_TAGS} tags")]
    TooManyTags,
    #[error(
        "a tag's key has 1 to {LONGEST_TAG_KEY} characters, and its value up to {LONGEST_TAG_VALUE}"
    )]
    TagLength,
    #[error("the tag {key:?} is refused: {reason}")]
    Policy { key: String, reason: &'static str },
}

impl Settings {
    /// SQS's defaults.
    pub fn new(now: Millis) -> Self {
        Self {
            visibility_seconds: 30,
            retention_seconds: 4 * 24 * 3600,
            max_message_bytes: 1 << 20,
            created: now,
            modified: now,
            ..Self::default()
        }
    }

    /// Makes the whole change, or none of it.
    pub fn change(&mut self, change: &SettingsChange, time: Millis) -> Result<(), SettingsError> {
        let added = change.tags.keys().filter(|key| !self.tags.contains_key(*key)).count();
        if self.tags.len() + added > MOST_TAGS {
            return Err(SettingsError::TooManyTags);
        }
        self.tags.extend(change.tags.clone());
        for key in &change.removed_tags {
            self.tags.remove(key);
        }
        if !self.has_attributes_of(change) {
            self.modified = time;
        }
        self.visibility_seconds = change.visibility_seconds.unwrap_or(self.visibility_seconds);
        self.delay_seconds = change.delay_seconds.unwrap_or(self.delay_seconds);
        self.wait_seconds = change.wait_seconds.unwrap_or(self.wait_seconds);
        self.retention_seconds = change.retention_seconds.unwrap_or(self.retention_seconds);
        self.max_message_bytes = change.max_message_bytes.unwrap_or(self.max_message_bytes);
        self.notes.extend(change.notes.clone());
        self.notes.retain(|_, value| !value.is_empty());
        Ok(())
    }

    /// Whether the change would leave every attribute as it is. Tags are not attributes.
    pub fn has_attributes_of(&self, change: &SettingsChange) -> bool {
        let numbers = [
            (change.visibility_seconds, self.visibility_seconds),
            (change.delay_seconds, self.delay_seconds),
            (change.wait_seconds, self.wait_seconds),
            (change.retention_seconds, self.retention_seconds),
            (change.max_message_bytes, self.max_message_bytes),
        ];
        let note = |name| self.notes.get(name).map_or("", String::as_str);
        numbers.iter().all(|&(wanted, actual)| wanted.is_none_or(|wanted| wanted == actual))
            && change.notes.iter().all(|(name, value)| note(name) == value)
    }
}

impl SettingsChange {
    /// Checks all that does not depend on the queue's state, before the change is logged.
    pub fn check(&self) -> Result<(), SettingsError> {
        if self.tags.len().max(self.removed_tags.len()) > MOST_TAGS {
            return Err(SettingsError::TooManyTags);
        }
        let is_key = |key: &String| (1..=LONGEST_TAG_KEY).contains(&key.chars().count());
        if !self.tags.keys().chain(&self.removed_tags).all(is_key)
            || self.tags.values().any(|value| value.chars().count() > LONGEST_TAG_VALUE)
        {
            return Err(SettingsError::TagLength);
        }
        self.tags.iter().try_for_each(|(key, value)| {
            policy::check(key, value)
                .map_err(|reason| SettingsError::Policy { key: key.clone(), reason })
        })
    }
}
