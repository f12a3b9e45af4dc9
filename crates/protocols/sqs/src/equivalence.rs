//! Compares a queue's declaration with the queue by meaning. Policies are stored as text, and two
//! SDKs, or two runs of one, write the same policy differently.

use std::sync::Arc;

use fairtail_broker::Broker;
use fairtail_broker::queue::{Settings, SettingsChange};
use serde_json::Value;

use crate::error::Error;
use crate::queue_attributes::{KMS_REUSE, POLICY};
use crate::redrive::{self, ALLOW_POLICY, AllowPolicy};

/// What a `Policy` with no `Version` has.
const DEFAULT_POLICY_VERSION: &str = "2008-10-17";

/// Whether the queue exists, with the attributes that `wanted` names.
pub(crate) async fn exists_alike(
    broker: &Arc<Broker>,
    name: &str,
    wanted: &SettingsChange,
) -> Result<bool, Error> {
    match broker.queues.get(name).await {
        Err(fairtail_broker::Error::NotFound) => Ok(false),
        queue => Ok(has_attributes(&queue?.describe().await?.settings, wanted)),
    }
}

pub(crate) fn has_attributes(settings: &Settings, wanted: &SettingsChange) -> bool {
    let mut rest = wanted.clone();
    rest.notes.retain(|name, text| !means_the_same(name, text, settings.note(name)));
    settings.has_attributes_of(&rest)
}

/// An empty text stands for an attribute that is left out.
fn means_the_same(name: &str, one: &str, other: &str) -> bool {
    fn same<T: PartialEq>(texts: [&str; 2], read: impl Fn(&str) -> Option<T>) -> bool {
        matches!(texts.map(read), [Some(one), Some(other)] if one == other)
    }
    let texts = [one, other];
    match name {
        redrive::POLICY => same(texts, |text| redrive::parse_policy(text).ok()),
        ALLOW_POLICY => same(texts, |text| match text {
            "" => Some(None),
            _ => AllowPolicy::parse(text).ok().map(|policy| policy.sources()),
        }),
        POLICY => same(texts, access_policy),
        KMS_REUSE => same(texts, |text| text.parse::<u32>().ok()),
        _ => one == other,
    }
}

fn access_policy(text: &str) -> Option<Value> {
    let mut policy: serde_json::Map<String, Value> = serde_json::from_str(text).ok()?;
    policy.entry("Version").or_insert_with(|| DEFAULT_POLICY_VERSION.into());
    Some(normalized(policy.into()))
}

/// Every list in a policy is a set, and a set of one can be written as its item.
fn normalized(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.into_iter().map(|(key, value)| (key, normalized(value))).collect()
        }
        Value::Array(items) => {
            let mut items: Vec<_> = items.into_iter().map(normalized).collect();
            items.sort_by_cached_key(Value::to_string);
            items.dedup();
            if items.len() == 1 { items.remove(0) } else { items.into() }
        }
        other => other,
    }
}
