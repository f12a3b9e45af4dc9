//! Reads and publishes a few messages. A program that moves many uses the stream protocol.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::entries::{self, DecodedMessage, MessageFormat, MessagePage, ReadFrom};
use super::host::{InHost, host_or_default};
use crate::api::paging::{MAX_PAGE_SIZE, page_size};
use crate::error::{ApiError, ApiResult};
use crate::request::ApiRequest;

const DEFAULT_PAGE_SIZE: usize = 10;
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

impl From<DecodedMessage> for StreamMessage {
    fn from(DecodedMessage { offset, time, form, body, body_bytes }: DecodedMessage) -> Self {
        let (format, messages, compression) = match form {
            MessageFormat::Amqp => (BodyFormat::Amqp, None, None),
            MessageFormat::Raw => (BodyFormat::Raw, None, None),
            MessageFormat::Batch { messages, compression } => {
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

pub(super) async fn read(
    ApiRequest { broker, name, query, .. }: ApiRequest<Reading>,
) -> ApiResult<StreamPage> {
    let limit = page_size(query.limit.unwrap_or(DEFAULT_PAGE_SIZE), MAX_PAGE_SIZE)?;
    let from = match query.from.as_deref().unwrap_or("last") {
        "first" => ReadFrom::Offset(0),
        "last" => ReadFrom::BeforeEnd(limit as u64),
        "next" => ReadFrom::BeforeEnd(0),
        offset => ReadFrom::Offset(
            offset
                .parse()
                .map_err(|_| ApiError::bad_request("from is first, last, next or an offset"))?,
        ),
    };
    if query.wait > MAX_WAIT_SECONDS {
        return Err(ApiError::bad_request(format!("wait is from 0 to {MAX_WAIT_SECONDS} seconds")));
    }
    let host = host_or_default(&broker, query.virtual_host.as_deref());
    let read = async {
        let stream = host.stream(&name).await?;
        entries::read(&stream, from, limit, Duration::from_secs(query.wait)).await
    };
    let MessagePage { messages, next_offset, end_offset } =
        read.await.map_err(ApiError::about("stream"))?;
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

pub(super) async fn publish(request: ApiRequest<InHost, Publication>) -> ApiResult<Published> {
    let Publication { messages, raw } = &request.body;
    if !(1..=MAX_PAGE_SIZE).contains(&messages.len()) {
        return Err(ApiError::bad_request(format!("send from 1 to {MAX_PAGE_SIZE} messages")));
    }
    let decode = |(n, message): (usize, &NewStreamMessage)| match message.encoding {
        BodyEncoding::Text => Ok(message.body.clone().into_bytes()),
        BodyEncoding::Base64 => STANDARD
            .decode(&message.body)
            .map_err(|_| ApiError::bad_request(format!("messages[{n}].body is not base64"))),
    };
    let bodies = messages.iter().enumerate().map(decode).collect::<ApiResult<Vec<_>>>()?;
    let stored = entries::publish(&request.stream().await?, &bodies, *raw).await;
    stored.map(|()| Published { published: bodies.len() }).map_err(ApiError::about("stream"))
}
