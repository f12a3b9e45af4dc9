//! Compares a queue's definition with the queue by meaning. Policies are stored as text, and two
//! SDKs, or two runs of one, write the same policy differently.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::attribute_names::{ACCESS_POLICY, KMS_REUSE, REDRIVE_ALLOW_POLICY, REDRIVE_POLICY};
use super::error::DefinitionError;
use super::redrive::{AllowPolicy, parse_redrive_policy};
use super::syntax::is_fifo;
use super::{access_policy, attributes};
use crate::queue::{Settings, SettingsChange};
use crate::{Broker, Error};

/// Whether the queue exists and has these attributes. It may have others too.
pub async fn exists_with(
    broker: &Arc<Broker>,
    name: &str,
    attributes: &BTreeMap<String, String>,
) -> Result<bool, DefinitionError> {
    Ok(exists_alike(broker, name, &attributes::parse(attributes, is_fifo(name))?).await?)
}

pub(super) async fn exists_alike(
    broker: &Arc<Broker>,
    name: &str,
    wanted: &SettingsChange,
) -> Result<bool, Error> {
    match broker.queues.get(name).await {
        Err(Error::NotFound) => Ok(false),
        queue => Ok(has_attributes(&queue?.describe().await?.settings, wanted)),
    }
}

pub(super) fn has_attributes(settings: &Settings, wanted: &SettingsChange) -> bool {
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
        REDRIVE_POLICY => same(texts, |text| parse_redrive_policy(text).ok()),
        REDRIVE_ALLOW_POLICY => same(texts, |text| match text {
            "" => Some(None),
            _ => AllowPolicy::parse(text).ok().map(|policy| policy.sources()),
        }),
        ACCESS_POLICY => same(texts, access_policy::canonical),
        KMS_REUSE => same(texts, |text| text.parse::<u32>().ok()),
        _ => one == other,
    }
}
