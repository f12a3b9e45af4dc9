//! A stream's retention.

use fairtail_broker::stream::{Retention, Stream};
use fairtail_stream_protocol::{AGE_RULE, VirtualHost};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, Call, InHost, Refusal, USUAL_HOST};
use crate::admin::dry_run::Changed;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub(super) struct Options {
    /// `/` if it is left out.
    virtual_host: Option<String>,
    /// Only check the limits, and count the messages that are past them.
    dry_run: bool,
}

/// Spelt as a stream's arguments are. What is left out has no limit.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(super) struct Limits {
    max_age: Option<String>,
    max_length_bytes: Option<u64>,
}

impl From<Retention> for Limits {
    fn from(Retention { max_age, max_bytes }: Retention) -> Self {
        let max_age = max_age.map(|millis| format!("{}s", millis / 1000));
        Self { max_age, max_length_bytes: max_bytes }
    }
}

pub(super) async fn show(call: Call<InHost>) -> Answer<Limits> {
    limits(&call.stream().await?).await
}

async fn limits(stream: &Stream) -> Answer<Limits> {
    stream.retention().await.map(Limits::from).map_err(Refusal::about("stream"))
}

pub(super) async fn set(call: Call<Options, Limits>) -> Answer<Changed<Limits>> {
    let name = call.query.virtual_host.as_deref().unwrap_or(USUAL_HOST);
    let stream = VirtualHost { broker: &call.broker, name }.stream(&call.name).await;
    let stream = stream.map_err(Refusal::about("stream"))?;
    let age = |text: String| {
        fairtail_stream_protocol::age(&text)
            .ok_or_else(|| Refusal::bad(format!("max-age is {AGE_RULE}")))
    };
    let Limits { max_age, max_length_bytes } = call.body;
    let retention =
        Retention { max_age: max_age.map(age).transpose()?, max_bytes: max_length_bytes };
    if call.query.dry_run {
        let dropped = stream.dropped_by(retention).await;
        return Ok(Changed::Tried { would_drop: dropped.map_err(Refusal::about("stream"))? });
    }
    stream.retain(retention).await.map_err(Refusal::about("stream"))?;
    limits(&stream).await.map(Changed::Made)
}
