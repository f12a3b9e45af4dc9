//! A stream's retention.

use fairtail_broker::stream::{Retention, Stream};
use fairtail_stream::VirtualHost;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Answer, Call, Refusal};

/// Spelt as a stream's arguments are. What is left out has no limit.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct Body {
    max_age: Option<String>,
    max_length_bytes: Option<u64>,
}

async fn find(call: &Call<'_>) -> Result<Stream, Refusal> {
    let host = call.parameter("virtual-host").unwrap_or("/".into());
    let found = VirtualHost { broker: &call.broker, name: &host }.stream(call.name).await;
    found.map_err(Refusal::about("stream"))
}

pub(super) async fn show_retention(call: Call<'_>) -> Answer {
    let retention = find(&call).await?.retention().await;
    let Retention { max_age, max_bytes } = retention.map_err(Refusal::about("stream"))?;
    let max_age = max_age.map(|millis| format!("{}s", millis / 1000));
    Ok(json!(Body { max_age, max_length_bytes: max_bytes }))
}

pub(super) async fn set_retention(call: Call<'_>) -> Answer {
    let stream = find(&call).await?;
    let body: Body =
        serde_json::from_slice(&call.body).map_err(|error| Refusal::bad(error.to_string()))?;
    let age = |text: String| {
        fairtail_stream::age(&text).ok_or_else(|| {
            Refusal::bad("max-age is a whole number and one of Y M D h m s, such as 7D")
        })
    };
    let retention =
        Retention { max_age: body.max_age.map(age).transpose()?, max_bytes: body.max_length_bytes };
    stream.retain(retention).await.map_err(Refusal::about("stream"))?;
    show_retention(call).await
}
