//! A subscription's attributes.

use fairtail_log::Millis;
use fairtail_queue::is_allowed_text;
use fairtail_routing::{Filter, Replay, ReplayStatus, Subscription, Topic};

use super::attributes::{MAX_ATTRIBUTE_BYTES, boolean, json_object};
use super::{TextMap, TopicError};
use crate::definition::queue::{is_fifo, name_in_arn};

const RAW: &str = "RawMessageDelivery";
const FILTER: &str = "FilterPolicy";
const SCOPE: &str = "FilterPolicyScope";
const REDRIVE: &str = "RedrivePolicy";
const REPLAY: &str = "ReplayPolicy";
pub const SUBSCRIPTION_ATTRIBUTES: [&str; 7] =
    [RAW, FILTER, SCOPE, REDRIVE, REPLAY, "DeliveryPolicy", "SubscriptionRoleArn"];
const SCOPES: [&str; 2] = ["MessageAttributes", "MessageBody"];

/// Turns a time of day into the cluster's monotonic time.
pub(super) type ToOwnTime<'a> = &'a (dyn Fn(Millis) -> Millis + Sync);

/// As clients read them back.
pub fn shown_attributes(subscription: &Subscription) -> TextMap {
    let mut shown = settings(subscription);
    if subscription.filter_policy.is_empty() {
        shown.remove(FILTER);
        shown.remove(SCOPE);
    }
    let status = subscription.replay.map(|replay| match replay.status() {
        ReplayStatus::Running => "In progress",
        ReplayStatus::Completed => "Completed",
        ReplayStatus::Failed => "Failed",
    });
    shown.extend(status.map(|status| ("ReplayStatus".into(), status.into())));
    shown
}

/// All that can be set, with the defaults.
pub(super) fn settings(subscription: &Subscription) -> TextMap {
    let mut all = subscription.attributes.clone();
    all.insert(RAW.into(), subscription.is_raw.to_string());
    all.insert(SCOPE.into(), SCOPES[usize::from(subscription.filters_body)].into());
    all.insert(FILTER.into(), subscription.filter_policy.clone());
    all
}

/// A policy with an empty value is removed. A replay policy begins a replay, even if it is the same.
pub(super) fn apply(
    topic: &Topic,
    before: &Subscription,
    attributes: &TextMap,
    own_time: ToOwnTime<'_>,
) -> Result<Subscription, TopicError> {
    let mut subscription = before.clone();
    for (name, value) in attributes {
        set(topic, &mut subscription, name, value, own_time)
            .map_err(|cause| TopicError::invalid(name, cause))?;
    }
    // Only now, since a policy may come before its scope.
    let filter = Filter::parse(&subscription.filter_policy, subscription.filters_body);
    if filter.map_err(|cause| TopicError::invalid(FILTER, cause))?.is_none() {
        subscription.filter_policy.clear();
    }
    Ok(subscription)
}

fn set(
    topic: &Topic,
    subscription: &mut Subscription,
    name: &str,
    value: &str,
    own_time: ToOwnTime<'_>,
) -> Result<(), String> {
    if name != FILTER && value.len() > MAX_ATTRIBUTE_BYTES || !is_allowed_text(value.as_bytes()) {
        return Err(format!("it is text of at most {MAX_ATTRIBUTE_BYTES} bytes"));
    }
    match name {
        RAW => subscription.is_raw = boolean(value)?,
        FILTER => subscription.filter_policy = value.into(),
        SCOPE if SCOPES.contains(&value) => subscription.filters_body = value == SCOPES[1],
        SCOPE => return Err(format!("it is {}", SCOPES.join(" or "))),
        _ if !SUBSCRIPTION_ATTRIBUTES.contains(&name) => {
            return Err("a subscription has no such attribute".into());
        }
        _ => {
            let given = Some(value).filter(|value| !matches!(value.trim(), "" | "{}"));
            if name == REDRIVE {
                let queue = given.map(|policy| dead_letter_queue(policy, &subscription.queue));
                subscription.dead_letter_queue = queue.transpose()?.unwrap_or_default();
            } else if name == REPLAY {
                subscription.replay =
                    given.map(|policy| replay(policy, topic, own_time)).transpose()?;
            }
            subscription.attributes.remove(name);
            subscription.attributes.extend(given.map(|value| (name.into(), value.into())));
        }
    }
    Ok(())
}

fn dead_letter_queue(policy: &str, queue: &str) -> Result<String, String> {
    let policy = json_object(policy)?;
    let name = policy.get("deadLetterTargetArn").and_then(|arn| name_in_arn(arn.as_str()?));
    let name = name.ok_or("its deadLetterTargetArn is not the ARN of a queue")?;
    if is_fifo(name) != is_fifo(queue) {
        return Err(
            "a dead-letter queue is a FIFO queue exactly when the subscribed queue is".into()
        );
    }
    Ok(name.into())
}

fn replay(policy: &str, topic: &Topic, own_time: ToOwnTime<'_>) -> Result<Replay, String> {
    let archive = topic.archive.ok_or("the topic has no ArchivePolicy")?;
    let mut policy = json_object(policy)?;
    let mut time = |key: &str| {
        let parse = |value: serde_json::Value| {
            let timestamp = value.as_str().and_then(parse_time).map(own_time);
            timestamp.ok_or_else(|| format!("its {key} is not a time such as 2026-01-31T09:00:00Z"))
        };
        policy.remove(key).map(parse).transpose()
    };
    let (from, until) =
        (time("StartingPoint")?.ok_or("it needs a StartingPoint")?, time("EndingPoint")?);
    if policy.remove("PointType").is_some_and(|kind| kind != "Timestamp") || !policy.is_empty() {
        return Err(
            "it has the PointType Timestamp, a StartingPoint, and perhaps an EndingPoint".into()
        );
    }
    if until.is_some_and(|until| until < from) {
        return Err("its EndingPoint is before its StartingPoint".into());
    }
    Ok(Replay { from: from.max(archive.since), until, ..Replay::default() })
}

/// A time with no offset is in UTC.
fn parse_time(text: &str) -> Option<Millis> {
    let in_utc = || jiff::tz::TimeZone::UTC.to_timestamp(text.parse().ok()?).ok();
    u64::try_from(text.parse::<jiff::Timestamp>().ok().or_else(in_utc)?.as_millisecond()).ok()
}
