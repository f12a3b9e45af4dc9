//! The two attributes about dead letters. Both are stored as they were written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fairtail_broker::Broker;
use fairtail_broker::queue::{DeadLetters, SHED_TO};
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, invalid};
use crate::fields::{is_fifo, name_in_arn};

pub(crate) const POLICY: &str = "RedrivePolicy";
pub(crate) const ALLOW_POLICY: &str = "RedriveAllowPolicy";
const MAX_SOURCES: usize = 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Policy {
    dead_letter_target_arn: String,
    max_receive_count: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct AllowPolicy {
    redrive_permission: Permission,
    source_queue_arns: Option<Vec<String>>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
enum Permission {
    AllowAll,
    DenyAll,
    ByQueue,
}

pub(crate) fn parse_policy(text: &str) -> Result<DeadLetters, Error> {
    if text.is_empty() {
        return Ok(DeadLetters::default());
    }
    let policy: Policy = serde_json::from_str(text).map_err(|error| invalid(POLICY, error))?;
    let count = policy.max_receive_count;
    let receives =
        count.as_u64().or_else(|| count.as_str()?.parse().ok()).filter(|n| (1..=1000).contains(n));
    let receives = receives
        .ok_or_else(|| invalid(POLICY, "maxReceiveCount is a number from 1 to 1000"))?
        as u32;
    let target = name_in_arn(&policy.dead_letter_target_arn);
    let target =
        target.ok_or_else(|| invalid(POLICY, "deadLetterTargetArn is not a queue's ARN"))?;
    Ok(DeadLetters { target: target.into(), receives })
}

/// SQS reads `maxReceiveCount` back as a number, also if it was given as a string.
pub(crate) fn make_count_a_number(text: &mut String) {
    let Ok(mut policy) = serde_json::from_str::<Value>(text) else { return };
    if let Some(count) = policy.get_mut("maxReceiveCount")
        && let Some(number) = count.as_str().and_then(|digits| digits.parse::<u64>().ok())
    {
        *count = number.into();
        *text = policy.to_string();
    }
}

impl AllowPolicy {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let policy: Self = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let sources = policy.source_queue_arns.as_deref().unwrap_or_default();
        if !sources.is_empty() && policy.redrive_permission != Permission::ByQueue {
            return Err("sourceQueueArns goes with the redrivePermission byQueue".into());
        }
        if sources.len() > MAX_SOURCES || !sources.iter().all(|arn| name_in_arn(arn).is_some()) {
            return Err(format!("sourceQueueArns has the ARNs of up to {MAX_SOURCES} queues"));
        }
        Ok(policy)
    }

    pub(crate) fn allows(&self, source: &str) -> bool {
        self.sources().is_none_or(|names| names.contains(source))
    }

    /// The names of the queues that it allows. None if it allows all.
    pub(crate) fn sources(&self) -> Option<BTreeSet<String>> {
        let names = self.source_queue_arns.iter().flatten().filter_map(|arn| name_in_arn(arn));
        (self.redrive_permission != Permission::AllowAll).then(|| names.map(String::from).collect())
    }
}

/// Checks that the queue `source` may shed messages to the queue that these tags name.
pub(crate) async fn check_shed_target(
    broker: &Arc<Broker>,
    source: &str,
    tags: &BTreeMap<String, String>,
) -> Result<(), Error> {
    let Some(target) = tags.get(SHED_TO).map(|name| name.trim()) else { return Ok(()) };
    if target == source || is_fifo(target) != is_fifo(source) {
        return Err(invalid(SHED_TO, "it names another queue; both are FIFO, or neither"));
    }
    match broker.queues.get(target).await {
        Err(fairtail_broker::Error::NotFound) => {
            Err(invalid(SHED_TO, format!("the queue {target:?} does not exist")))
        }
        found => Ok(found.map(drop)?),
    }
}

/// Checks that the queue `source` may send its dead letters there.
pub(crate) async fn check_target(
    broker: &Arc<Broker>,
    source: &str,
    dead_letters: Option<&DeadLetters>,
) -> Result<(), Error> {
    let Some(target) = dead_letters.map(|to| to.target.as_str()).filter(|to| !to.is_empty()) else {
        return Ok(());
    };
    let described = match async { broker.queues.get(target).await?.describe().await }.await {
        Err(fairtail_broker::Error::NotFound) => {
            return Err(invalid(POLICY, format!("the queue {target} does not exist")));
        }
        described => described?,
    };
    if is_fifo(target) != is_fifo(source) {
        return Err(invalid(POLICY, "a queue and its dead-letter queue are both FIFO, or neither"));
    }
    if AllowPolicy::parse(described.settings.note(ALLOW_POLICY))
        .is_ok_and(|policy| !policy.allows(source))
    {
        return Err(invalid(
            POLICY,
            format!("the {ALLOW_POLICY} of {target} does not allow this queue"),
        ));
    }
    Ok(())
}
