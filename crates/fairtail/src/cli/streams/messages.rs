//! `fairtail streams tail` and `publish`.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::Args;
use hyper::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Name;
use crate::cli::client::AdminClient;
use crate::cli::output::{cell, instant_cell, note, print, print_raw, safe_json};
use crate::cli::{Exit, Failure, Outcome};

const USUAL_COUNT: u64 = 10;
/// Of one request, either way.
const MOST_MESSAGES: usize = 1000;
const WAIT_SECONDS: u64 = 5;
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// With the rest of a request, these stay within what the admin API takes.
const BATCH_BYTES: usize = 62 * 1024;
const LARGEST_MESSAGE: usize = 45 * 1024;

#[derive(Args)]
pub(super) struct Tail {
    #[command(flatten)]
    name: Name,
    /// How many messages [default: the last 10, or all after --from]
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    /// Start at first, at next or at an offset
    #[arg(long, value_name = "PLACE", value_parser = place)]
    from: Option<String>,
    /// Go on with new messages, until Ctrl-C or the --count after --from
    #[arg(short, long)]
    follow: bool,
}

fn place(text: &str) -> Result<String, &'static str> {
    match text {
        "first" | "next" => Ok(text.into()),
        _ => text
            .parse()
            .map(|offset: u64| offset.to_string())
            .or(Err("write first, next or an offset")),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Page {
    messages: Vec<Value>,
    next_offset: u64,
    end_offset: u64,
}

pub(super) async fn tail(admin: &AdminClient, Tail { name, count, from, follow }: Tail) -> Outcome {
    let path = name.path("/messages");
    let read = async |from: &str, limit: u64, wait: u64| {
        let limit = limit.min(MOST_MESSAGES as u64);
        admin.get::<Page>(&format!("{path}&from={from}&limit={limit}&wait={wait}")).await
    };
    let mut end = read("next", 1, 0).await?.end_offset;
    let (mut from, mut left) = match from {
        Some(from) if from == "next" => (end.to_string(), count.unwrap_or(u64::MAX)),
        Some(from) => (from, count.unwrap_or(u64::MAX)),
        None => (end.saturating_sub(count.unwrap_or(USUAL_COUNT)).to_string(), u64::MAX),
    };
    let mut wait = 0;
    if follow {
        (end, wait) = (u64::MAX, WAIT_SECONDS);
    }
    let mut is_waiting_for_node = false;
    while left > 0 {
        let page = match read(&from, left, wait).await {
            Err(failure) if follow && failure.exit == Exit::Unavailable => {
                if !std::mem::replace(&mut is_waiting_for_node, true) {
                    note(format!("warning: {}; trying again", failure.cause));
                }
                tokio::time::sleep(RETRY_AFTER).await;
                continue;
            }
            page => page?,
        };
        is_waiting_for_node = false;
        for message in page.messages.iter().filter(|message| message["offset"].as_u64() < Some(end))
        {
            if admin.json {
                print_raw(safe_json(&format!("{message}\n")))
            } else {
                print(line(message))
            }?;
        }
        left = left.saturating_sub(page.messages.len() as u64);
        if !follow && page.next_offset >= end.min(page.end_offset) {
            break;
        }
        from = page.next_offset.to_string();
    }
    Ok(())
}

fn line(message: &Value) -> String {
    let time = instant_cell(&message["written-at-ms"]);
    let (body, count) = (message["body"].as_str().unwrap_or_default(), &message["messages"]);
    let mut text = match (message["format"].as_str(), message["compression"].as_str()) {
        (Some("batch"), Some(codec)) => format!("[{count} messages, compressed with {codec}]"),
        (Some("batch"), None) => format!("[{count} messages, in a malformed batch]"),
        _ if message["encoding"] == "base64" => {
            STANDARD.decode(body).unwrap_or_default().escape_ascii().to_string()
        }
        _ => body.into(),
    };
    if message["cut"] == true {
        text += &format!(" [cut; {} bytes in all]", message["body-bytes"]);
    }
    format!("{}  {time}  {text}", cell(&message["offset"]))
}

#[derive(Args)]
pub(super) struct Publish {
    #[command(flatten)]
    name: Name,
    /// Of up to 45 KiB each
    #[arg(value_name = "MESSAGE")]
    messages: Vec<OsString>,
    /// Store the bytes as they are, and not as the body of an AMQP 1.0 message
    #[arg(long)]
    raw: bool,
}

struct Publisher<'a> {
    admin: &'a AdminClient,
    path: String,
    is_raw: bool,
    batch: Vec<Value>,
    batch_bytes: usize,
    confirmed: usize,
}

impl Publisher<'_> {
    async fn add(&mut self, body: &[u8]) -> Outcome {
        if body.len() > LARGEST_MESSAGE {
            self.flush().await?;
            return Err(Failure::bad_input(format!(
                "message {} has over {LARGEST_MESSAGE} bytes, which takes a stream client",
                self.confirmed + 1
            )));
        }
        let message = json!({ "body": STANDARD.encode(body), "encoding": "base64" });
        let bytes = message.to_string().len() + 1;
        if self.batch.len() == MOST_MESSAGES || self.batch_bytes + bytes > BATCH_BYTES {
            self.flush().await?;
        }
        self.batch.push(message);
        self.batch_bytes += bytes;
        Ok(())
    }

    async fn flush(&mut self) -> Outcome {
        if self.batch.is_empty() {
            return Ok(());
        }
        let body = json!({ "messages": self.batch, "raw": self.is_raw });
        self.admin.send::<Value>(Method::POST, &self.path, Some(body)).await?;
        self.confirmed += std::mem::take(&mut self.batch).len();
        self.batch_bytes = 0;
        Ok(())
    }

    async fn add_lines(&mut self) -> Outcome {
        let (mut input, mut line) =
            (BufReader::with_capacity(BATCH_BYTES, std::io::stdin()), vec![]);
        loop {
            // What has come so far does not wait for a writer that has paused.
            if !input.buffer().contains(&b'\n') {
                self.flush().await?;
            }
            line.clear();
            let read = input.by_ref().take(LARGEST_MESSAGE as u64 + 2).read_until(b'\n', &mut line);
            if read.map_err(|error| format!("cannot read standard input: {error}"))? == 0 {
                return Ok(());
            }
            let body = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n"));
            self.add(body.unwrap_or(&line)).await?;
        }
    }
}

pub(super) async fn publish(
    admin: &AdminClient,
    Publish { name, messages, raw }: Publish,
) -> Outcome {
    let (path, batch) = (name.path("/messages"), Vec::new());
    let mut publisher = Publisher { admin, path, is_raw: raw, batch, batch_bytes: 0, confirmed: 0 };
    let outcome = async {
        if messages.is_empty() {
            // A wrong name is better known before anything is typed.
            admin.get::<Value>(&name.path("/retention")).await?;
            publisher.add_lines().await?;
        }
        for message in messages {
            publisher.add(&message.into_vec()).await?;
        }
        publisher.flush().await
    }
    .await;
    let Publisher { confirmed, batch, .. } = publisher;
    outcome.map_err(|mut failure| {
        if confirmed > 0 {
            failure.cause += &format!("; the first {confirmed} were published");
        }
        if failure.may_have_acted && !batch.is_empty() {
            failure.cause += &format!("; the next {} may have been published", batch.len());
        }
        failure
    })?;
    let noun = if confirmed == 1 { "message" } else { "messages" };
    admin.done(&json!({ "published": confirmed }), format!("published {confirmed} {noun}"))
}
