//! The actions on whole queues.

use std::collections::BTreeMap;

use fairtail_broker::queue::MAX_TAGS;
use fairtail_broker::users::Verb;
use serde::{Deserialize, Serialize};

use crate::caller::Caller;
use crate::definition::{Definition, configure, retag};
use crate::error::{Error, in_range, invalid, required};
use crate::fields::{List, Map, Text, is_fifo};
use crate::{equivalence, lane_url, queue_attributes, redrive};

const MAX_LIST_LEN: u32 = 1000;
/// More than there are names, so a longer map has an unknown one among those kept.
const MAX_ATTRIBUTES: usize = 64;

/// The request of any of these actions. Each reads the members that it has.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Request<'a> {
    #[serde(borrow)]
    queue_url: Option<Text<'a>>,
    queue_name: Option<Text<'a>>,
    attributes: Map<String, String, MAX_ATTRIBUTES>,
    attribute_names: List<Text<'a>, MAX_ATTRIBUTES>,
    /// CreateQueue alone spells it in lower case.
    #[serde(alias = "tags")]
    tags: Map<String, String, MAX_TAGS>,
    tag_keys: List<String, MAX_TAGS>,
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

/// This one result spells its list in lower case, and has it even when it is empty.
#[derive(Serialize)]
pub(crate) struct Sources {
    #[serde(rename = "queueUrls")]
    queue_urls: Vec<String>,
    #[serde(rename = "NextToken", skip_serializing_if = "Option::is_none")]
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
    let (attributes, tags) = (request.attributes.0, request.tags.0);
    let leave = (caller.check(&name))
        .and_then(|()| caller.check_attributes(&attributes))
        .and_then(|()| caller.check_tags(&tags));
    match leave {
        Ok(()) => Definition::new(&name, &attributes, tags)?.create(&caller.server.broker).await?,
        // Many clients find their queue by creating it.
        Err(_) if exists_alike(caller, &name, &attributes).await? => {}
        Err(denial) => return Err(denial),
    }
    Ok(Found { queue_url: caller.queue_url(&name) })
}

async fn exists_alike(
    caller: &Caller<'_>,
    name: &str,
    attributes: &BTreeMap<String, String>,
) -> Result<bool, Error> {
    if !caller.access.allows_queue(Verb::Look, name) {
        return Ok(false);
    }
    let wanted = queue_attributes::parse(attributes, is_fifo(name))?;
    equivalence::exists_alike(&caller.server.broker, name, &wanted).await
}

pub(crate) async fn delete(caller: &Caller<'_>, request: Request<'_>) -> Result<(), Error> {
    Ok(caller.server.broker.queues.delete(caller.queue_name(request.queue_url.as_ref())?).await?)
}

pub(crate) async fn find(caller: &Caller<'_>, request: Request<'_>) -> Result<Found, Error> {
    let name = required(request.queue_name, "QueueName")?;
    let (name, lane) = lane_url::split(&name);
    let lane = caller.check_lane(name, lane)?;
    caller.server.broker.queues.get(name).await?;
    let url = caller.queue_url(name);
    Ok(Found { queue_url: lane.map(|lane| lane_url::join(&url, &lane)).unwrap_or(url) })
}

impl Request<'_> {
    /// The name to start after, which is the last of the page before, and how many to ask for.
    fn page(&self) -> Result<(&str, usize), Error> {
        let most =
            in_range(self.max_results, 1..=MAX_LIST_LEN, "MaxResults")?.unwrap_or(MAX_LIST_LEN);
        Ok((self.next_token.as_deref().unwrap_or_default(), most as usize + 1))
    }

    fn listed(&self, caller: &Caller<'_>, mut names: Vec<String>, asked: usize) -> Listed {
        let has_more = names.len() == asked && self.max_results.is_some();
        names.truncate(asked - 1);
        let queue_urls = names.iter().map(|name| caller.queue_url(name)).collect();
        Listed { queue_urls, next_token: names.pop().filter(|_| has_more) }
    }
}

pub(crate) fn list(caller: &Caller<'_>, request: &Request<'_>) -> Result<Listed, Error> {
    let ((after, most), prefix) =
        (request.page()?, request.queue_name_prefix.as_deref().unwrap_or_default());
    let names = caller.server.broker.queues.list(&caller.access, prefix, after, most);
    Ok(request.listed(caller, names, most))
}

pub(crate) async fn list_sources(
    caller: &Caller<'_>,
    request: Request<'_>,
) -> Result<Sources, Error> {
    let ((after, most), url) = (request.page()?, request.queue_url.as_ref());
    let (target, _) = caller.named_queue(url).await?;
    let is_allowed = |name: &str| caller.check(name).is_ok();
    let names =
        caller.server.broker.queues.dead_letter_sources(target, after, most, is_allowed).await?;
    let Listed { queue_urls, next_token } = request.listed(caller, names, most);
    Ok(Sources { queue_urls, next_token })
}

pub(crate) async fn purge(caller: &Caller<'_>, request: Request<'_>) -> Result<(), Error> {
    Ok(caller.queue(request.queue_url.as_ref()).await?.purge().await?)
}

pub(crate) async fn get_attributes(
    caller: &Caller<'_>,
    request: Request<'_>,
) -> Result<Described, Error> {
    let (url, names) = (request.queue_url.as_ref(), &request.attribute_names.0);
    if names.len() > MAX_ATTRIBUTES {
        return Err(invalid("AttributeNames", format!("it has at most {MAX_ATTRIBUTES}")));
    }
    let (name, queue) = caller.named_queue(url).await?;
    let (description, arn) = (queue.describe().await?, caller.queue_arn(name));
    Ok(Described {
        attributes: queue_attributes::select(description, arn, names)?,
        ..Described::default()
    })
}

pub(crate) async fn list_tags(
    caller: &Caller<'_>,
    request: Request<'_>,
) -> Result<Described, Error> {
    let mut tags = caller.queue(request.queue_url.as_ref()).await?.describe().await?.settings.tags;
    caller.hide_other_tenants(&mut tags);
    Ok(Described { tags, ..Described::default() })
}

pub(crate) async fn set_attributes(caller: &Caller<'_>, request: Request<'_>) -> Result<(), Error> {
    let attributes =
        required(Some(request.attributes.0).filter(|map| !map.is_empty()), "Attributes")?;
    let (name, queue) = caller.named_queue(request.queue_url.as_ref()).await?;
    caller.check_attributes(&attributes)?;
    let change = queue_attributes::parse(&attributes, is_fifo(name))?;
    redrive::check_target(&caller.server.broker, name, change.dead_letters.as_ref()).await?;
    configure(&queue, change).await
}

pub(crate) async fn tag(caller: &Caller<'_>, request: Request<'_>) -> Result<(), Error> {
    let tags = required(Some(request.tags.0).filter(|tags| !tags.is_empty()), "Tags")?;
    let name = caller.queue_name(request.queue_url.as_ref())?;
    caller.check_tags(&tags)?;
    retag(&caller.server.broker, name, tags, Vec::new()).await
}

pub(crate) async fn untag(caller: &Caller<'_>, request: Request<'_>) -> Result<(), Error> {
    let removed_tags =
        required(Some(request.tag_keys.0).filter(|keys| !keys.is_empty()), "TagKeys")?;
    let name = caller.queue_name(request.queue_url.as_ref())?;
    retag(&caller.server.broker, name, BTreeMap::new(), removed_tags).await
}
