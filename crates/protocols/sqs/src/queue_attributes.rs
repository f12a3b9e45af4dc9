//! A queue's attributes as SQS names and spells them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use fairtail_broker::queue::{Description, MAX_RETENTION_SECONDS, Settings, SettingsChange};
use serde_json::Value;

use crate::content::is_allowed_text;
use crate::error::{Error, Kind};
use crate::fields::Text;
use crate::permissions::{MAX_STATEMENTS, statements};
use crate::receive::MAX_VISIBILITY;
use crate::redrive::{self, ALLOW_POLICY, AllowPolicy};

pub(crate) const POLICY: &str = "Policy";
pub(crate) const MAX_NOTE_LEN: usize = 8192;
const KMS_KEY: &str = "KmsMasterKeyId";
pub(crate) const KMS_REUSE: &str = "KmsDataKeyReusePeriodSeconds";
const MANAGED_SSE: &str = "SqsManagedSseEnabled";
const FIFO: &str = "FifoQueue";
const BY_CONTENT: &str = "ContentBasedDeduplication";
const SCOPE: &str = "DeduplicationScope";
const THROUGHPUT: &str = "FifoThroughputLimit";
const FIFO_ONLY: [&str; 4] = [FIFO, BY_CONTENT, SCOPE, THROUGHPUT];
/// Other names that SQS knows, and that a queue may not have.
const OPTIONAL: [&str; 5] = [POLICY, redrive::POLICY, ALLOW_POLICY, KMS_KEY, KMS_REUSE];

#[derive(Clone, Copy)]
struct Attribute<'a> {
    name: &'a str,
    value: &'a str,
}

fn invalid(name: &str, reason: impl std::fmt::Display) -> Error {
    Kind::InvalidAttributeValue.with(format!("The value of {name} is invalid: {reason}."))
}

impl Attribute<'_> {
    fn number(self, range: RangeInclusive<u32>) -> Result<u32, Error> {
        let number = self.value.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| {
            invalid(self.name, format!("it is a number from {} to {}", range.start(), range.end()))
        })
    }

    /// Whether it is the second of two words.
    fn choice(self, words: [&str; 2]) -> Result<bool, Error> {
        let chosen = words.iter().position(|word| word.eq_ignore_ascii_case(self.value));
        chosen
            .map(|n| n == 1)
            .ok_or_else(|| invalid(self.name, format!("it is {} or {}", words[0], words[1])))
    }

    fn boolean(self) -> Result<bool, Error> {
        self.choice(["false", "true"])
    }

    /// What is kept of it as a note. A default is kept as none, so that naming it equals leaving it out.
    fn note(self) -> Result<String, Error> {
        let Self { name, value } = self;
        if value.len() > MAX_NOTE_LEN || !is_allowed_text(value.as_bytes()) {
            return Err(invalid(name, format!("it is text of at most {MAX_NOTE_LEN} bytes")));
        }
        let is_default = match name {
            KMS_REUSE => self.number(60..=86_400)? == 300,
            MANAGED_SSE => return Ok(if self.boolean()? { "" } else { "false" }.into()),
            THROUGHPUT => {
                return Ok(if self.choice(["perQueue", "perMessageGroupId"])? {
                    "perMessageGroupId"
                } else {
                    ""
                }
                .into());
            }
            _ if value.is_empty() => true,
            POLICY => {
                let policy = serde_json::from_str(value).ok().filter(Value::is_object);
                let is_valid =
                    policy.is_some_and(|policy| statements(&policy).len() <= MAX_STATEMENTS);
                let reason = || {
                    invalid(
                        name,
                        format!("it is a JSON object with up to {MAX_STATEMENTS} statements"),
                    )
                };
                is_valid.then_some(false).ok_or_else(reason)?
            }
            ALLOW_POLICY => {
                AllowPolicy::parse(value).map(|_| false).map_err(|reason| invalid(name, reason))?
            }
            _ => false,
        };
        Ok(if is_default { "" } else { value }.into())
    }
}

pub(crate) fn says_fifo(attributes: &BTreeMap<String, String>) -> Result<bool, Error> {
    attributes.get(FIFO).map_or(Ok(false), |value| Attribute { name: FIFO, value }.boolean())
}

pub(crate) fn parse(
    attributes: &BTreeMap<String, String>,
    is_fifo: bool,
) -> Result<SettingsChange, Error> {
    let mut change = SettingsChange::default();
    for (name, value) in attributes {
        let given = Attribute { name, value };
        match given.name {
            name if FIFO_ONLY.contains(&name) && !is_fifo => {
                return Err(Kind::InvalidAttributeName
                    .with(format!("Only a FIFO queue has the attribute {name}.")));
            }
            "VisibilityTimeout" => {
                change.visibility_seconds = Some(given.number(0..=MAX_VISIBILITY)?)
            }
            "DelaySeconds" => change.delay_seconds = Some(given.number(0..=MAX_RETENTION_SECONDS)?),
            "ReceiveMessageWaitTimeSeconds" => change.wait_seconds = Some(given.number(0..=20)?),
            "MessageRetentionPeriod" => {
                change.retention_seconds = Some(given.number(60..=MAX_RETENTION_SECONDS)?)
            }
            "MaximumMessageSize" => change.max_message_bytes = Some(given.number(1024..=1 << 20)?),
            FIFO if given.boolean()? => {}
            FIFO => return Err(invalid(FIFO, "a queue's type cannot be changed")),
            BY_CONTENT => change.deduplicates_by_content = Some(given.boolean()?),
            SCOPE => change.deduplicates_by_group = Some(given.choice(["queue", "messageGroup"])?),
            POLICY
            | redrive::POLICY
            | ALLOW_POLICY
            | KMS_KEY
            | KMS_REUSE
            | MANAGED_SSE
            | THROUGHPUT => {
                change.notes.insert(name.clone(), given.note()?);
            }
            name => return Err(unknown(name)),
        }
    }
    change.dead_letters =
        attributes.get(redrive::POLICY).map(|text| redrive::parse_policy(text)).transpose()?;
    if change.notes.get(MANAGED_SSE).is_some_and(String::is_empty)
        && !change.notes.entry(KMS_KEY.into()).or_default().is_empty()
    {
        return Err(Kind::InvalidAttributeName
            .with(format!("A queue has {KMS_KEY} or {MANAGED_SSE}, not both.")));
    }
    if change.notes.get(KMS_KEY).is_some_and(|key| !key.is_empty()) {
        change.notes.insert(MANAGED_SSE.into(), "false".into());
    }
    Ok(change)
}

/// Checks the attributes that depend on others, or on a tag.
pub(crate) fn check_together(settings: &Settings) -> Result<(), Error> {
    if !settings.note(THROUGHPUT).is_empty() && !settings.deduplicates_by_group {
        return Err(invalid(
            THROUGHPUT,
            format!("perMessageGroupId needs the {SCOPE} messageGroup"),
        ));
    }
    let longest = settings.longest_delay_seconds();
    if settings.delay_seconds > longest {
        return Err(invalid("DelaySeconds", format!("it is a number from 0 to {longest}")));
    }
    Ok(())
}

fn unknown(name: &str) -> Error {
    Kind::InvalidAttributeName.with(format!("Unknown attribute {name:?}."))
}

pub(crate) fn select(
    Description { settings, counts, .. }: Description,
    arn: String,
    names: &[Text<'_>],
) -> Result<BTreeMap<String, String>, Error> {
    let numbers = [
        ("VisibilityTimeout", settings.visibility_seconds.into()),
        ("DelaySeconds", settings.delay_seconds.into()),
        ("ReceiveMessageWaitTimeSeconds", settings.wait_seconds.into()),
        ("MessageRetentionPeriod", settings.retention_seconds.into()),
        ("MaximumMessageSize", settings.max_message_bytes.into()),
        ("CreatedTimestamp", settings.created / 1000),
        ("LastModifiedTimestamp", settings.modified / 1000),
        ("ApproximateNumberOfMessages", counts.visible),
        ("ApproximateNumberOfMessagesNotVisible", counts.in_flight),
        ("ApproximateNumberOfMessagesDelayed", counts.delayed),
    ];
    let mut all = settings.notes;
    all.entry(redrive::POLICY.into()).and_modify(redrive::make_count_a_number);
    all.extend(numbers.map(|(name, number)| (name.into(), number.to_string())));
    all.insert("QueueArn".into(), arn);
    all.entry(MANAGED_SSE.into()).or_insert_with(|| "true".into());
    if all.contains_key(KMS_KEY) {
        all.entry(KMS_REUSE.into()).or_insert_with(|| "300".into());
    }
    if settings.is_fifo {
        let by_content = if settings.deduplicates_by_content { "true" } else { "false" };
        let scope = if settings.deduplicates_by_group { "messageGroup" } else { "queue" };
        for (name, value) in FIFO_ONLY.into_iter().zip(["true", by_content, scope, "perQueue"]) {
            all.entry(name.into()).or_insert_with(|| value.into());
        }
    }

    let names: Vec<&str> = names.iter().map(|name| &**name).collect();
    let is_known = |name: &str| {
        name == "All"
            || all.contains_key(name)
            || OPTIONAL.contains(&name)
            || FIFO_ONLY.contains(&name)
    };
    if let Some(name) = names.iter().find(|name| !is_known(name)) {
        return Err(unknown(name));
    }
    all.retain(|name, _| names.contains(&"All") || names.contains(&name.as_str()));
    Ok(all)
}
