//! A topic's name, attributes and tags. Most attributes have no effect, and are kept to be read back.

use fairtail_log::Millis;
use fairtail_queue::{POLICY_PREFIX, SettingsChange, is_allowed_text};
use fairtail_routing::{Archive, Topic};
use serde_json::{Map, Value};

use super::{TextMap, TopicError};

pub(super) const TENANT_SEPARATOR: &str = "fairtail:tenant-separator";
const FIFO: &str = "FifoTopic";
const BY_CONTENT: &str = "ContentBasedDeduplication";
const SCOPE: &str = "FifoThroughputScope";
const MAX_SIZE: &str = "MaximumMessageSize";
const ARCHIVE: &str = "ArchivePolicy";
/// Besides these, there are three for feedback from each of [`FEEDBACK_SOURCES`].
pub const TOPIC_ATTRIBUTES: [&str; 11] = [
    FIFO,
    BY_CONTENT,
    SCOPE,
    MAX_SIZE,
    ARCHIVE,
    "DisplayName",
    "Policy",
    "DeliveryPolicy",
    "KmsMasterKeyId",
    "SignatureVersion",
    "TracingConfig",
];
const FEEDBACK_SOURCES: [&str; 5] = ["Application", "Firehose", "HTTP", "Lambda", "SQS"];
const FEEDBACK_SETTINGS: [&str; 3] =
    ["SuccessFeedbackSampleRate", "SuccessFeedbackRoleArn", "FailureFeedbackRoleArn"];

const DEFAULT_MAX_MESSAGE_BYTES: u32 = 256 * 1024;
/// The most that a topic's own limit can be.
pub const MAX_MESSAGE_BYTES: u32 = 1 << 20;
pub(super) const MAX_ATTRIBUTE_BYTES: usize = 30 * 1024;
const MAX_TAGS: usize = 50;
const DAY: Millis = 24 * 3600 * 1000;

pub fn is_topic_name(name: &str) -> bool {
    let stem = name.strip_suffix(".fifo").unwrap_or(name);
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    name.len() <= 256 && !stem.is_empty() && stem.bytes().all(is_allowed)
}

/// An attribute with an empty value is removed.
#[derive(Clone, Default)]
pub struct TopicChange {
    pub attributes: TextMap,
    pub tags: TextMap,
    pub removed_tags: Vec<String>,
}

pub(super) fn boolean(text: &str) -> Result<bool, String> {
    text.to_ascii_lowercase().parse().map_err(|_| "it is true or false".into())
}

pub(super) fn json_object(text: &str) -> Result<Map<String, Value>, String> {
    serde_json::from_str(text).map_err(|error| format!("it is not a JSON object: {error}"))
}

/// Policies are compared by what they say, and not by their layout.
pub(super) fn are_alike(these: &TextMap, those: &TextMap) -> bool {
    let is_same =
        |a: &String, b: &String| a == b || json_object(a).is_ok_and(|a| json_object(b) == Ok(a));
    these.keys().eq(those.keys()) && these.values().zip(those.values()).all(|(a, b)| is_same(a, b))
}

impl TopicChange {
    /// The topic that a creation with these values makes.
    pub(super) fn first(&self, name: &str, now: Millis) -> Result<Topic, TopicError> {
        if !is_topic_name(name) {
            return Err(TopicError::invalid(
                "Name",
                "it is 1 to 256 letters, digits, hyphens or underscores, and .fifo for a FIFO topic",
            ));
        }
        let mut topic = Topic {
            name: name.into(),
            max_message_bytes: DEFAULT_MAX_MESSAGE_BYTES,
            ..Topic::default()
        };
        let declared = self.attributes.get(FIFO).map_or(Ok(false), |text| boolean(text));
        if declared.map_err(|cause| TopicError::invalid(FIFO, cause))? != topic.is_fifo() {
            return Err(TopicError::invalid(
                "Name",
                "it ends in .fifo exactly when the attribute FifoTopic is true",
            ));
        }
        if topic.is_fifo() {
            topic
                .attributes
                .extend([(FIFO.into(), "true".into()), (BY_CONTENT.into(), "false".into())]);
        }
        self.without_fifo().apply(&topic, now)
    }

    /// Unless `FifoTopic` is given, sets it by whether the name ends in `.fifo`.
    pub fn implying_fifo(mut self, name: &str) -> Self {
        self.attributes.entry(FIFO.into()).or_insert(name.ends_with(".fifo").to_string());
        self
    }

    pub(super) fn without_fifo(&self) -> Self {
        let mut change = self.clone();
        change.attributes.remove(FIFO);
        change
    }

    pub(super) fn apply(&self, topic: &Topic, now: Millis) -> Result<Topic, TopicError> {
        let mut topic = topic.clone();
        for (name, value) in &self.attributes {
            match set(&mut topic, name, value, now)
                .map_err(|cause| TopicError::invalid(name, cause))?
            {
                Some(value) if !value.is_empty() => topic.attributes.insert(name.clone(), value),
                _ => topic.attributes.remove(name),
            };
        }
        topic.tags.retain(|key, _| !self.removed_tags.contains(key));
        for (key, value) in &self.tags {
            check_tag(key, value)
                .map_err(|cause| TopicError::invalid("Tags", format!("in {key:?}, {cause}")))?;
            topic.tags.insert(key.clone(), value.clone());
        }
        if topic.tags.len() > MAX_TAGS { Err(TopicError::TooManyTags(MAX_TAGS)) } else { Ok(topic) }
    }
}

fn check_tag(key: &str, value: &str) -> Result<(), String> {
    let is_text = |text: &str, max| text.chars().count() <= max && is_allowed_text(text.as_bytes());
    if key.is_empty() || !is_text(key, 128) || !is_text(value, 256) {
        return Err("a key is text of 1 to 128 characters, and a value of up to 256".into());
    }
    // A tag of a queue's policy would silently do nothing here.
    if key.to_ascii_lowercase().starts_with(POLICY_PREFIX) && key != TENANT_SEPARATOR {
        return Err(format!(
            "the only policy of a topic is {TENANT_SEPARATOR}; tag its queues with the others"
        ));
    }
    let as_for_queue =
        SettingsChange { tags: [(key.into(), value.into())].into(), ..SettingsChange::default() };
    if key == TENANT_SEPARATOR {
        as_for_queue.check().map_err(|error| error.to_string())
    } else {
        Ok(())
    }
}

/// Returns the value to read back.
fn set(topic: &mut Topic, name: &str, value: &str, now: Millis) -> Result<Option<String>, String> {
    if value.len() > MAX_ATTRIBUTE_BYTES || !is_allowed_text(value.as_bytes()) {
        return Err(format!("it is text of at most {MAX_ATTRIBUTE_BYTES} bytes"));
    }
    let one_of = |allowed: [&str; 2]| {
        (value.is_empty() || allowed.contains(&value))
            .then_some(())
            .ok_or_else(|| format!("it is {}", allowed.join(" or ")))
    };
    let is_feedback = || {
        FEEDBACK_SOURCES
            .iter()
            .filter_map(|source| name.strip_prefix(source))
            .any(|rest| FEEDBACK_SETTINGS.contains(&rest))
    };
    match name {
        FIFO => return Err("it is given only when the topic is created".into()),
        BY_CONTENT if !topic.is_fifo() && boolean(value) == Ok(false) => return Ok(None),
        BY_CONTENT | SCOPE if !topic.is_fifo() => return Err("only a FIFO topic has it".into()),
        BY_CONTENT => {
            topic.deduplicates_by_content = !value.is_empty() && boolean(value)?;
            return Ok(Some(topic.deduplicates_by_content.to_string()));
        }
        SCOPE => {
            one_of(["Topic", "MessageGroup"])?;
            topic.deduplicates_by_group = value == "MessageGroup";
        }
        MAX_SIZE if value.is_empty() => topic.max_message_bytes = DEFAULT_MAX_MESSAGE_BYTES,
        MAX_SIZE => {
            let (min, max) = (1024, MAX_MESSAGE_BYTES);
            let bytes = value.parse().ok().filter(|bytes| (min..=max).contains(bytes));
            topic.max_message_bytes =
                bytes.ok_or_else(|| format!("it is a number from {min} to {max}"))?;
        }
        ARCHIVE => {
            let since = topic.archive_start(now).unwrap_or(now);
            topic.archive = archive_days(value)?.map(|days| Archive { max_age: days * DAY, since });
            return Ok(topic.archive.map(|_| value.into()));
        }
        "Policy" | "DeliveryPolicy" if !value.is_empty() => _ = json_object(value)?,
        "SignatureVersion" => one_of(["1", "2"])?,
        "TracingConfig" => one_of(["PassThrough", "Active"])?,
        _ if TOPIC_ATTRIBUTES.contains(&name) || is_feedback() => {}
        _ => return Err("a topic has no such attribute".into()),
    }
    Ok(Some(value.into()))
}

/// None ends the archive, so a policy with a misspelt key must not be taken for an empty one.
fn archive_days(policy: &str) -> Result<Option<u64>, String> {
    if policy.is_empty() || json_object(policy)?.is_empty() {
        return Ok(None);
    }
    let period = json_object(policy)?.remove("MessageRetentionPeriod").unwrap_or_default();
    let days = period
        .as_u64()
        .or_else(|| period.as_str()?.parse().ok())
        .filter(|days| (1..=365).contains(days));
    days.map(Some).ok_or("its MessageRetentionPeriod is 1 to 365 days".into())
}
