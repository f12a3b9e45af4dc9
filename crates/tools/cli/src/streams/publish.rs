//! `fairtail streams publish`.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStringExt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::Args;
use hyper::Method;
use serde_json::{Value, json};

use super::args::{MAX_MESSAGES, StreamArg};
use crate::client::AdminClient;
use crate::failure::{Failure, Outcome};
use crate::output;

/// These keep a request within the admin API's limit on a body.
const BATCH_BYTES: usize = 62 * 1024;
const MAX_MESSAGE_BYTES: usize = 45 * 1024;

#[derive(Args)]
pub(crate) struct Publish {
    #[command(flatten)]
    name: StreamArg,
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
        if body.len() > MAX_MESSAGE_BYTES {
            self.flush().await?;
            return Err(Failure::bad_input(format!(
                "message {} has over {MAX_MESSAGE_BYTES} bytes, which takes a stream client",
                self.confirmed + 1
            )));
        }
        let message = json!({ "body": STANDARD.encode(body), "encoding": "base64" });
        let bytes = message.to_string().len() + 1;
        if self.batch.len() == MAX_MESSAGES || self.batch_bytes + bytes > BATCH_BYTES {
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
        let mut input = BufReader::with_capacity(BATCH_BYTES, std::io::stdin());
        let mut line = vec![];
        loop {
            // Publish what has been read before blocking on more input.
            if !input.buffer().contains(&b'\n') {
                self.flush().await?;
            }
            line.clear();
            let read =
                input.by_ref().take(MAX_MESSAGE_BYTES as u64 + 2).read_until(b'\n', &mut line);
            if read.map_err(|error| format!("cannot read standard input: {error}"))? == 0 {
                return Ok(());
            }
            let body = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n"));
            self.add(body.unwrap_or(&line)).await?;
        }
    }
}

pub(crate) async fn run(admin: &AdminClient, Publish { name, messages, raw }: Publish) -> Outcome {
    let path = name.path("/messages");
    let batch = Vec::new();
    let mut publisher = Publisher { admin, path, is_raw: raw, batch, batch_bytes: 0, confirmed: 0 };
    let outcome = async {
        if messages.is_empty() {
            // Check that the stream exists before the user types anything.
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
    admin.done(
        &json!({ "published": confirmed }),
        format!("published {}", output::messages(confirmed)),
    )
}
