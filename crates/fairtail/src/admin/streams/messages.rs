//! Reads and publishes a few messages. A program that moves many uses the stream protocol.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fairtail_stream_protocol::VirtualHost;
use fairtail_stream_protocol::messages::{self, Form, Message, Page, Place};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, Call, InHost, MAX_PAGE_SIZE, Refusal, USUAL_HOST, page_size};

const USUAL_PAGE: usize = 10;
const MAX_WAIT_SECONDS: u64 = 20;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(super) struct Reading {
    /// `/` if it is left out.
    virtual_host: Option<String>,
    /// `first`, `next`, an offset, or by default `last`, which is `limit` messages before the end.
    from: Option<String>,
    /// From 1 to 1000; 10 by default. A page also ends once its bodies come to 1 MiB.
    limit: Option<usize>,
    /// How many seconds to wait at the stream's end, up to 20.
    #[serde(default)]
    wait: u64,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) struct StreamPage {
    messages: Vec<StreamMessage>,
    /// The next page's `from`.
    next_offset: u64,
    /// Where the stream ended when this was read.
    end_offset: u64,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct StreamMessage {
    offset: u64,
    written_at_ms: u64,
    format: BodyFormat,
    encoding: BodyEncoding,
    body: String,
    /// Of the whole body.
    body_bytes: usize,
    /// Only the first 1 MiB of the body is here.
    cut: bool,
    /// How many a batch holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    messages: Option<u32>,
    /// A batch's codec.
    #[serde(skip_serializing_if = "Option::is_none")]
    compression: Option<&'static str>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum BodyFormat {
    /// The body is the data or the value of an AMQP 1.0 message.
    Amqp,
    /// The body is the whole message.
    Raw,
    /// A sub-entry batch that is compressed or malformed. Its body is empty.
    Batch,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum BodyEncoding {
    #[default]
    Text,
    Base64,
}

impl From<Message> for StreamMessage {
    fn from(Message { offset, time, form, body, body_bytes }: Message) -> Self {
        let (format, messages, compression) = match form {
            Form::Amqp => (BodyFormat::Amqp, None, None),
            Form::Raw => (BodyFormat::Raw, None, None),
            Form::Batch { messages, compression } => {
                (BodyFormat::Batch, Some(messages), compression)
            }
        };
        let cut = body.len() < body_bytes;
        let (encoding, body) = match String::from_utf8(body) {
            Ok(text) => (BodyEncoding::Text, text),
            Err(other) => (BodyEncoding::Base64, STANDARD.encode(other.as_bytes())),
        };
        Self {
            offset,
            written_at_ms: time,
            format,
            encoding,
            body,
            body_bytes,
            cut,
            messages,
            compression,
        }
    }
}

pub(super) async fn read(Call { broker, name, query, .. }: Call<Reading>) -> Answer<StreamPage> {
    let most = page_size(query.limit.unwrap_or(USUAL_PAGE), MAX_PAGE_SIZE)?;
    let from = match query.from.as_deref().unwrap_or("last") {
        "first" => Place::Offset(0),
        "last" => Place::Back(most as u64),
        "next" => Place::Back(0),
        offset => Place::Offset(
            offset.parse().map_err(|_| Refusal::bad("from is first, last, next or an offset"))?,
        ),
    };
    if query.wait > MAX_WAIT_SECONDS {
        return Err(Refusal::bad(format!("wait is from 0 to {MAX_WAIT_SECONDS} seconds")));
    }
    let host = query.virtual_host.as_deref().unwrap_or(USUAL_HOST);
    let read = async {
        let stream = VirtualHost { broker: &broker, name: host }.stream(&name).await?;
        messages::read(&stream, from, most, Duration::from_secs(query.wait)).await
    };
    let Page { messages, next_offset, end_offset } =
        read.await.map_err(Refusal::about("stream"))?;
    let messages = messages.into_iter().map(StreamMessage::from).collect();
    Ok(StreamPage { messages, next_offset, end_offset })
}

/// All are stored, one after the other, or none is.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Publication {
    /// From 1 to 1000.
    messages: Vec<NewStreamMessage>,
    /// Store each body as it is, and not as the data section of an AMQP 1.0 message.
    #[serde(default)]
    raw: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewStreamMessage {
    body: String,
    #[serde(default)]
    encoding: BodyEncoding,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Published {
    published: usize,
}

pub(super) async fn publish(call: Call<InHost, Publication>) -> Answer<Published> {
    let Publication { messages, raw } = &call.body;
    if !(1..=MAX_PAGE_SIZE).contains(&messages.len()) {
        return Err(Refusal::bad(format!("send from 1 to {MAX_PAGE_SIZE} messages")));
    }
    let decode = |(n, message): (usize, &NewStreamMessage)| match message.encoding {
        BodyEncoding::Text => Ok(message.body.clone().into_bytes()),
        BodyEncoding::Base64 => STANDARD
            .decode(&message.body)
            .map_err(|_| Refusal::bad(format!("messages[{n}].body is not base64"))),
    };
    let bodies = messages.iter().enumerate().map(decode).collect::<Answer<Vec<_>>>()?;
    let stored = messages::publish(&call.stream().await?, &bodies, *raw).await;
    stored.map(|()| Published { published: bodies.len() }).map_err(Refusal::about("stream"))
}
