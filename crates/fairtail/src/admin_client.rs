//! Makes one request of a node's admin API.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::header::HOST;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::TcpStream;

const PATIENCE: Duration = Duration::from_secs(20);
const LARGEST_ANSWER: usize = 16 << 20;

pub(crate) async fn request<T: DeserializeOwned>(
    admin: &str,
    method: Method,
    path: &str,
) -> Result<T, String> {
    let failed = |cause: &dyn std::fmt::Display| {
        format!(
            "cannot ask the node at {admin}: {cause}; give a running node's admin address in --admin"
        )
    };
    let exchanged = tokio::time::timeout(PATIENCE, exchange(admin, method, path)).await;
    let (status, body) = exchanged.map_err(|e| failed(&e))?.map_err(|e| failed(&e))?;
    if status.is_success() {
        return serde_json::from_slice(&body).map_err(|error| failed(&error));
    }
    let refusal: Value = serde_json::from_slice(&body).unwrap_or_default();
    Err(refusal["error"].as_str().map_or_else(|| failed(&status), String::from))
}

async fn exchange(
    admin: &str,
    method: Method,
    path: &str,
) -> Result<(StatusCode, Bytes), Box<dyn Error + Send + Sync>> {
    let socket = TokioIo::new(TcpStream::connect(admin).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
    tokio::spawn(connection);
    let request = Request::builder().method(method).uri(path).header(HOST, admin);
    let (head, body) =
        sender.send_request(request.body(Empty::<Bytes>::new())?).await?.into_parts();
    Ok((head.status, Limited::new(body, LARGEST_ANSWER).collect().await?.to_bytes()))
}
