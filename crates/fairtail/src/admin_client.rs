//! Makes requests of a node's admin API.

use std::error::Error;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use clap::Args;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{AUTHORIZATION, HOST};
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::TcpStream;

use crate::flags::admin_address;

const PATIENCE: Duration = Duration::from_secs(20);
const LARGEST_ANSWER: usize = 16 << 20;
/// It has no flag, since other users of a machine can read a command line.
const SECRET: &str = "FAIRTAIL_SECRET";

#[derive(Args)]
pub(crate) struct AdminClient {
    /// Any member's admin address
    #[arg(long, global = true, value_name = "ADDR", default_value = "127.0.0.1:9325", value_parser = admin_address)]
    pub admin: String,
    /// A user with the permission admin, whose secret is in FAIRTAIL_SECRET
    #[arg(long, global = true, value_name = "NAME")]
    pub user: Option<String>,
}

impl AdminClient {
    pub(crate) async fn request<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
    ) -> Result<T, String> {
        self.send(method, path, None).await
    }

    pub(crate) async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T, String> {
        let admin = &self.admin;
        let failed = |cause: &dyn std::fmt::Display| {
            format!(
                "cannot ask the node at {admin}: {cause}; give a running node's admin address in --admin"
            )
        };
        let exchanged = tokio::time::timeout(PATIENCE, self.exchange(method, path, body)).await;
        let (status, body) = exchanged.map_err(|e| failed(&e))?.map_err(|e| failed(&e))?;
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(|error| failed(&error));
        }
        let refusal: Value = serde_json::from_slice(&body).unwrap_or_default();
        let cause = refusal["error"].as_str().map_or_else(|| failed(&status), String::from);
        if status == StatusCode::UNAUTHORIZED {
            return Err(format!(
                "{cause}; give an admin's name in --user or FAIRTAIL_USER, and its secret in {SECRET}"
            ));
        }
        Err(cause)
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<(StatusCode, Bytes), Box<dyn Error + Send + Sync>> {
        let socket = TokioIo::new(TcpStream::connect(&self.admin).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
        tokio::spawn(connection);
        let mut request = Request::builder().method(method).uri(path).header(HOST, &self.admin);
        if let Some(user) = &self.user {
            let pair = format!("{user}:{}", std::env::var(SECRET).unwrap_or_default());
            request = request.header(AUTHORIZATION, format!("Basic {}", STANDARD.encode(pair)));
        }
        let body = Full::<Bytes>::from(body.map(|body| body.to_string()).unwrap_or_default());
        let (head, body) = sender.send_request(request.body(body)?).await?.into_parts();
        Ok((head.status, Limited::new(body, LARGEST_ANSWER).collect().await?.to_bytes()))
    }
}
