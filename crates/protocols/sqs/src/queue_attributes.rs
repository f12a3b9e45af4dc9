//! Answers GetQueueAttributes from a queue's settings and counts.

use std::collections::BTreeMap;

use fairtail_broker::definition::queue::DefinitionError;
use fairtail_broker::definition::queue::attribute_names::{
    self, DELAY, FIFO_ONLY, KMS_KEY, KMS_REUSE, MANAGED_SSE, MAX_MESSAGE_SIZE, RECEIVE_WAIT,
    REDRIVE_POLICY, RETENTION, VISIBILITY_TIMEOUT,
};
use fairtail_broker::queue::Description;
use serde_json::Value;

use crate::error::Error;
use crate::fields::Text;

pub(crate) fn select(
    Description { settings, counts, .. }: Description,
    arn: String,
    names: &[Text<'_>],
) -> Result<BTreeMap<String, String>, Error> {
    let numbers = [
        (VISIBILITY_TIMEOUT, settings.visibility_seconds.into()),
        (DELAY, settings.delay_seconds.into()),
        (RECEIVE_WAIT, settings.wait_seconds.into()),
        (RETENTION, settings.retention_seconds.into()),
        (MAX_MESSAGE_SIZE, settings.max_message_bytes.into()),
        ("CreatedTimestamp", settings.created / 1000),
        ("LastModifiedTimestamp", settings.modified / 1000),
        ("ApproximateNumberOfMessages", counts.visible),
        ("ApproximateNumberOfMessagesNotVisible", counts.in_flight),
        ("ApproximateNumberOfMessagesDelayed", counts.delayed),
    ];
    let mut all = settings.notes;
    all.entry(REDRIVE_POLICY.into()).and_modify(make_count_a_number);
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
        name == "All" || all.contains_key(name) || attribute_names::ALL.contains(&name)
    };
    if let Some(name) = names.iter().find(|name| !is_known(name)) {
        return Err(DefinitionError::unknown_attribute(name).into());
    }
    all.retain(|name, _| names.contains(&"All") || names.contains(&name.as_str()));
    Ok(all)
}

/// SQS reads `maxReceiveCount` back as a number, also if it was given as a string.
fn make_count_a_number(text: &mut String) {
    let Ok(mut policy) = serde_json::from_str::<Value>(text) else { return };
    if let Some(count) = policy.get_mut("maxReceiveCount")
        && let Some(number) = count.as_str().and_then(|digits| digits.parse::<u64>().ok())
    {
        *count = number.into();
        *text = policy.to_string();
    }
}
