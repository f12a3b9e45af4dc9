//! Lists, creates and deletes streams.

mod detail;
mod messages;
mod retention;

use std::collections::BTreeMap;

use fairtail_broker::stream::{Created, Stream};
use fairtail_broker::{Error, StreamRow};
use fairtail_stream_protocol::{VirtualHost, unqualify};
use hyper::{Method, StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, Call, MAX_PAGE_SIZE, Nothing, Refusal, Route, page_size};

const USUAL_HOST: &str = "/";

pub(super) fn routes() -> Vec<Route> {
    let (all, one) = ("/api/v1/streams", "/api/v1/streams/{stream}");
    let retention = "/api/v1/streams/{stream}/retention";
    let messages = "/api/v1/streams/{stream}/messages";
    vec![
        Route::new(Method::GET, all, "List the streams, with their figures", list)
            .open_to_monitors(),
        Route::new(Method::POST, all, "Create a stream", create),
        Route::new(Method::GET, one, "Show a stream and its consumers", detail::show)
            .open_to_monitors(),
        Route::new(Method::DELETE, one, "Delete a stream", delete),
        Route::new(Method::GET, retention, "Show a stream's retention", retention::show)
            .open_to_monitors(),
        Route::new(Method::PUT, retention, "Set a stream's retention", retention::set),
        Route::new(Method::GET, messages, "Read a stream's messages", messages::read),
        Route::new(Method::POST, messages, "Publish to a stream", messages::publish),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct InHost {
    /// `/` if it is left out.
    virtual_host: Option<String>,
}

impl<Body> Call<InHost, Body> {
    fn host(&self) -> VirtualHost<'_> {
        let name = self.query.virtual_host.as_deref().unwrap_or(USUAL_HOST);
        VirtualHost { broker: &self.broker, name }
    }

    async fn stream(&self) -> Answer<Stream> {
        self.host().stream(&self.name).await.map_err(Refusal::about("stream"))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct Selection {
    /// All of them if it is left out.
    virtual_host: Option<String>,
    #[serde(default)]
    prefix: String,
    /// From 1 to 1000, the default.
    limit: Option<usize>,
    /// The `next` of the page before.
    #[serde(default)]
    after: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct StreamList {
    streams: Vec<StreamSummary>,
    /// How many match, on all pages.
    total: usize,
    /// Null on the last page.
    next: Option<String>,
    has_store: bool,
    unreached_nodes: Vec<u64>,
}

/// Its figures are null while no node answers for it.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct StreamSummary {
    name: String,
    virtual_host: String,
    messages: Option<u64>,
    first_offset: Option<u64>,
    next_offset: Option<u64>,
    /// On its leader's disk. What is in the store too counts in both.
    local_bytes: Option<u64>,
    stored_bytes: Option<u64>,
    /// How long the oldest sealed segment has waited for the store.
    upload_lag_ms: Option<u64>,
    upload_backlog_bytes: Option<u64>,
}

impl StreamSummary {
    fn new(virtual_host: &str, name: &str, row: Option<&StreamRow>) -> Self {
        Self {
            name: name.into(),
            virtual_host: virtual_host.into(),
            messages: row.map(|row| row.messages_from(0)),
            first_offset: row.map(|row| row.first_offset),
            next_offset: row.map(|row| row.next_offset),
            local_bytes: row.map(|row| row.local_bytes),
            stored_bytes: row.map(|row| row.stored_bytes),
            upload_lag_ms: row.map(|row| row.upload_lag),
            upload_backlog_bytes: row.map(|row| row.upload_bytes),
        }
    }
}

async fn list(Call { broker, query, .. }: Call<Selection>) -> Answer<StreamList> {
    let Selection { virtual_host, prefix, limit, after } = query;
    let most = page_size(limit.unwrap_or(MAX_PAGE_SIZE), MAX_PAGE_SIZE)?;
    let table = match &virtual_host {
        Some(name) => VirtualHost { broker: &broker, name }.table(&prefix, &after, most).await,
        None => {
            broker.streams.table(|name| unqualify(name).1.starts_with(&prefix), &after, most).await
        }
    };
    let describe = |(qualified, row): &(String, Option<StreamRow>)| {
        let (host, name) = unqualify(qualified);
        StreamSummary::new(host, name, row.as_ref())
    };
    Ok(StreamList {
        streams: table.rows.iter().map(describe).collect(),
        total: table.total,
        next: table.next,
        has_store: broker.has_store(),
        unreached_nodes: table.unreached,
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewStream {
    name: String,
    /// As the stream protocol has them, such as `"max-age": "7D"`.
    #[serde(default)]
    arguments: BTreeMap<String, Argument>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "an argument is a string or a whole number")]
#[schemars(inline)]
enum Argument {
    Text(String),
    Number(u64),
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct StreamCreation {
    name: String,
    virtual_host: String,
    /// False if it was there already, with the same arguments.
    created: bool,
}

async fn create(call: Call<InHost, NewStream>) -> Answer<StreamCreation> {
    let (host, NewStream { name, arguments }) = (call.host(), &call.body);
    if !call.broker.streams.virtual_hosts().iter().any(|known| known == host.name) {
        return Err(Refusal::bad("no client could open that virtual host: see --virtual-hosts"));
    }
    let in_words = |argument: &Argument| match argument {
        Argument::Text(text) => text.clone(),
        Argument::Number(number) => number.to_string(),
    };
    let values: Vec<_> = arguments.values().map(in_words).collect();
    let pairs: Vec<_> = arguments.keys().zip(&values).map(|(k, v)| (&**k, &**v)).collect();
    let conflict = |cause: String| Refusal(StatusCode::CONFLICT, cause);
    let created = match host.declare(name, &pairs).await {
        Ok(Created::New) => true,
        Ok(Created::ExistsAlike) => false,
        Ok(Created::ExistsOtherwise) => {
            return Err(conflict("the stream exists with other arguments".into()));
        }
        Err(Error::Invalid(cause)) => return Err(Refusal::bad(cause)),
        Err(Error::OverLimit(cause)) => return Err(conflict(cause)),
        Err(error) => return Err(Refusal::about("stream")(error)),
    };
    Ok(StreamCreation { name: name.clone(), virtual_host: host.name.into(), created })
}

async fn delete(call: Call<InHost>) -> Answer {
    call.host().delete(&call.name).await.map(|()| Nothing {}).map_err(Refusal::about("stream"))
}
