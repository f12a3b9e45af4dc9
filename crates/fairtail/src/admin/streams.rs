//! A stream's retention.

use fairtail_broker::stream::{Retention, Stream};
use fairtail_stream::VirtualHost;
use hyper::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, Call, Refusal, Route};

pub(super) fn routes() -> Vec<Route> {
    let retention = "/api/v1/streams/{stream}/retention";
    vec![
        Route::new(Method::GET, retention, "Show a stream's retention", show_retention),
        Route::new(Method::PUT, retention, "Set a stream's retention", set_retention),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct InHost {
    /// `/` if it is left out.
    virtual_host: Option<String>,
}

/// Spelt as a stream's arguments are. What is left out has no limit.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct Limits {
    max_age: Option<String>,
    max_length_bytes: Option<u64>,
}

async fn find<Body>(call: &Call<InHost, Body>) -> Answer<Stream> {
    let host = call.query.virtual_host.as_deref().unwrap_or("/");
    let found = VirtualHost { broker: &call.broker, name: host }.stream(&call.name).await;
    found.map_err(Refusal::about("stream"))
}

async fn show_retention(call: Call<InHost>) -> Answer<Limits> {
    limits(&find(&call).await?).await
}

async fn limits(stream: &Stream) -> Answer<Limits> {
    let retention = stream.retention().await;
    let Retention { max_age, max_bytes } = retention.map_err(Refusal::about("stream"))?;
    let max_age = max_age.map(|millis| format!("{}s", millis / 1000));
    Ok(Limits { max_age, max_length_bytes: max_bytes })
}

async fn set_retention(call: Call<InHost, Limits>) -> Answer<Limits> {
    let stream = find(&call).await?;
    let age = |text: String| {
        fairtail_stream::age(&text).ok_or_else(|| {
            Refusal::bad("max-age is a whole number and one of Y M D h m s, such as 7D")
        })
    };
    let Limits { max_age, max_length_bytes } = call.body;
    let retention =
        Retention { max_age: max_age.map(age).transpose()?, max_bytes: max_length_bytes };
    stream.retain(retention).await.map_err(Refusal::about("stream"))?;
    limits(&stream).await
}
