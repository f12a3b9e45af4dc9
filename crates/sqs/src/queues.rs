//! The actions on whole queues.

use std::collections::BTreeMap;

use fairtail_broker::queue::{MOST_TAGS, SettingsChange};
use serde::{Deserialize, Serialize};

use crate::caller::Caller;
use crate::error::{Error, Kind, in_range, invalid, required};
use crate::fields::{List, Map, Text, is_name};
use crate::{Nothing, queue_attributes};

const LONGEST_LIST: u32 = 1000;
/// More than there are names, so a longer map has an unknown one among those kept.
const MOST_ATTRIBUTES: usize = 64;

/// The request of any of these actions. Each reads the members that it has.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Request<'a> {
    #[serde(borrow)]
    queue_url: Option<Text<'a>>,
    queue_name: Option<Text<'a>>,
    attributes: Map<Text<'a>, Text<'a>, MOST_ATTRIBUTES>,
    attribute_names: List<Text<'a>, MOST_ATTRIBUTES>,
    /// CreateQueue alone spells it in lower case.
    #[serde(alias = "tags")]
    tags: Map<String, String, MOST_TAGS>,
    tag_keys: List<String, MOST_TAGS>,
    queue_name_prefix: Option<Text<'a>>,
    next_token: Option<Text<'a>>,
    max_results: Option<i64>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Found {
    queue_url: String,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Listed {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    queue_urls: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_token: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Described {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    attributes: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    tags: BTreeMap<String, String>,
}

pub(crate) async fn create(caller: &Caller<'_>, request: Request<'_>) -> Result<Found, Error> {
    let name = required(request.queue_name, "QueueName")?;
    let wanted =
        SettingsChange { tags: request.tags.0, ..queue_attributes::parse(&request.attributes.0)? };
    if !is_name(&name) {
        return Err(invalid("QueueName", "it is 1 to 80 letters, digits, hyphens or underscores"));
    }
    if !caller.server.broker.create_queue(&name, &wanted).await? {
        return Err(
            Kind::QueueNameExists.with("A queue of this name exists, with other attributes.")
        );
    }
    Ok(Found { queue_url: caller.queue_url(&name) })
}

pub(crate) async fn delete(caller: &Caller<'_>, request: Request<'_>) -> Result<Nothing, Error> {
    caller.server.broker.delete_queue(caller.queue_name(request.queue_url.as_ref())?).await?;
    Ok(Nothing {})
}

pub(crate) async fn find(caller: &Caller<'_>, request: Request<'_>) -> Result<Found, Error> {
    let name = required(request.queue_name, "QueueName")?;
    caller.server.broker.queue(&name).await?;
    Ok(Found { queue_url: caller.queue_url(&name) })
}

pub(crate) fn list(caller: &Caller<'_>, request: &Request<'_>) -> Result<Listed, Error> {
    let page = in_range(request.max_results, 1..=LONGEST_LIST, "MaxResults")?;
    let most = page.unwrap_or(LONGEST_LIST) as usize;
    let prefix = request.queue_name_prefix.as_deref().unwrap_or_default();
    // A token is the last name of the page before.
    let after = request.next_token.as_deref().unwrap_or_default();
    let mut names = caller.server.broker.list_queues(prefix, after, most + 1);
    let has_more = names.len() > most;
    names.truncate(most);
    let queue_urls = names.iter().map(|name| caller.queue_url(name)).collect();
    Ok(Listed { queue_urls, next_token: names.pop().filter(|_| has_more && page.is_some()) })
}

pub(crate) async fn purge(caller: &Caller<'_>, request: Request<'_>) -> Result<Nothing, Error> {
    caller.queue(request.queue_url.as_ref()).await?.purge().await?;
    Ok(Nothing {})
}

pub(crate) async fn get_attributes(
    caller: &Caller<'_>,
    request: Request<'_>,
) -> Result<Described, Error> {
    let (url, names) = (request.queue_url.as_ref(), &request.attribute_names.0);
    if names.len() > MOST_ATTRIBUTES {
        return Err(invalid("AttributeNames", format!("it has at most {MOST_ATTRIBUTES}")));
    }
    let description = caller.queue(url).await?.describe().await?;
    let arn = caller.queue_arn(caller.queue_name(url)?);
    Ok(Described {
        attributes: queue_attributes::select(description, arn, names)?,
        ..Described::default()
    })
}

pub(crate) async fn list_tags(
    caller: &Caller<'_>,
    request: Request<'_>,
) -> Result<Described, Error> {
    let description = caller.queue(request.queue_url.as_ref()).await?.describe().await?;
    Ok(Described { tags: description.settings.tags, ..Described::default() })
}

pub(crate) async fn set_attributes(
    caller: &Caller<'_>,
    request: Request<'_>,
) -> Result<Nothing, Error> {
    let attributes =
        required(Some(request.attributes.0).filter(|map| !map.is_empty()), "Attributes")?;
    configure(caller, request.queue_url, queue_attributes::parse(&attributes)?).await
}

pub(crate) async fn tag(caller: &Caller<'_>, request: Request<'_>) -> Result<Nothing, Error> {
    let tags = required(Some(request.tags.0).filter(|tags| !tags.is_empty()), "Tags")?;
    configure(caller, request.queue_url, SettingsChange { tags, ..SettingsChange::default() }).await
}

pub(crate) async fn untag(caller: &Caller<'_>, request: Request<'_>) -> Result<Nothing, Error> {
    let removed_tags =
        required(Some(request.tag_keys.0).filter(|keys| !keys.is_empty()), "TagKeys")?;
    configure(
        caller,
        request.queue_url,
        SettingsChange { removed_tags, ..SettingsChange::default() },
    )
    .await
}

async fn configure(
    caller: &Caller<'_>,
    url: Option<Text<'_>>,
    change: SettingsChange,
) -> Result<Nothing, Error> {
    caller.queue(url.as_ref()).await?.configure(change).await?;
    Ok(Nothing {})
}
