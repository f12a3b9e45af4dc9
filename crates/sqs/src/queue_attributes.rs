//! A queue's attributes as SQS names and spells them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use fairtail_broker::queue::{Description, SettingsChange};
use serde::de::IgnoredAny;

use crate::error::{Error, Kind};
use crate::fields::Text;
use crate::receive::LONGEST_VISIBILITY;

const KMS_KEY: &str = "KmsMasterKeyId";
const KMS_REUSE: &str = "KmsDataKeyReusePeriodSeconds";
const MANAGED_SSE: &str = "SqsManagedSseEnabled";
const LONGEST_NOTE: usize = 8192;

/// Names that SQS knows, and that a queue here may not have.
const OPTIONAL: [&str; 9] = [
    "Policy",
    "RedrivePolicy",
    "RedriveAllowPolicy",
    KMS_KEY,
    KMS_REUSE,
    "FifoQueue",
    "ContentBasedDeduplication",
    "DeduplicationScope",
    "FifoThroughputLimit",
];

pub(crate) fn parse(attributes: &BTreeMap<Text<'_>, Text<'_>>) -> Result<SettingsChange, Error> {
    let mut change = SettingsChange::default();
    for (name, value) in attributes {
        let (name, value) = (&**name, &**value);
        let invalid = |reason: &str| {
            Kind::InvalidAttributeValue.with(format!("The value of {name} is invalid: {reason}."))
        };
        let number = |range: RangeInclusive<u32>| {
            let number = value.parse().ok().filter(|number| range.contains(number));
            number.ok_or_else(|| {
                invalid(&format!("it is a number from {} to {}", range.start(), range.end()))
            })
        };
        let mut note = |value: String| drop(change.notes.insert(name.into(), value));
        match name {
            "VisibilityTimeout" => {
                change.visibility_seconds = Some(number(0..=LONGEST_VISIBILITY)?)
            }
            "DelaySeconds" => change.delay_seconds = Some(number(0..=900)?),
            "ReceiveMessageWaitTimeSeconds" => change.wait_seconds = Some(number(0..=20)?),
            "MessageRetentionPeriod" => change.retention_seconds = Some(number(60..=1_209_600)?),
            "MaximumMessageSize" => change.max_message_bytes = Some(number(1024..=1 << 20)?),
            "Policy" | "RedriveAllowPolicy" | KMS_KEY if value.len() > LONGEST_NOTE => {
                return Err(invalid("it has at most 8192 bytes"));
            }
            "Policy" | "RedriveAllowPolicy" if !value.is_empty() && !is_json_object(value) => {
                return Err(invalid("it is a JSON object"));
            }
            "Policy" | "RedriveAllowPolicy" | KMS_KEY => note(value.into()),
            // A default is stored as no note, so that naming it equals leaving it out.
            KMS_REUSE => note(
                Some(number(60..=86_400)?)
                    .filter(|&s| s != 300)
                    .map(|s| s.to_string())
                    .unwrap_or_default(),
            ),
            MANAGED_SSE if value.eq_ignore_ascii_case("true") => note(String::new()),
            MANAGED_SSE if value.eq_ignore_ascii_case("false") => note("false".into()),
            MANAGED_SSE => return Err(invalid("it is true or false")),
            "RedrivePolicy" if value.is_empty() => {}
            "RedrivePolicy" => {
                return Err(
                    Kind::UnsupportedOperation.with("Dead-letter queues are not supported.")
                );
            }
            "FifoQueue" if value.eq_ignore_ascii_case("true") => {
                return Err(Kind::UnsupportedOperation.with("FIFO queues are not supported."));
            }
            _ => return Err(unknown(name)),
        }
    }
    let note = |name| change.notes.get(name).map(String::is_empty);
    if note(KMS_KEY) == Some(false) && note(MANAGED_SSE) == Some(true) {
        return Err(Kind::InvalidAttributeName
            .with(format!("A queue has {KMS_KEY} or {MANAGED_SSE}, not both.")));
    }
    Ok(change)
}

fn is_json_object(text: &str) -> bool {
    text.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

fn unknown(name: &str) -> Error {
    Kind::InvalidAttributeName.with(format!("Unknown attribute {name:?}."))
}

pub(crate) fn select(
    Description { settings, counts }: Description,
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
    all.extend(numbers.map(|(name, number)| (name.into(), number.to_string())));
    all.insert("QueueArn".into(), arn);
    let has_key = all.contains_key(KMS_KEY);
    all.entry(MANAGED_SSE.into()).or_insert_with(|| (!has_key).to_string());
    if has_key {
        all.entry(KMS_REUSE.into()).or_insert_with(|| "300".into());
    }

    let names: Vec<&str> = names.iter().map(|name| &**name).collect();
    let is_known = |name: &str| name == "All" || all.contains_key(name) || OPTIONAL.contains(&name);
    if let Some(name) = names.iter().find(|name| !is_known(name)) {
        return Err(unknown(name));
    }
    all.retain(|name, _| names.contains(&"All") || names.contains(&name.as_str()));
    Ok(all)
}
