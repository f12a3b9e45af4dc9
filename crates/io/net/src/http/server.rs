//! Serves HTTP/1.1 on one connection, and closes it if the client stalls.
//!
//! Hyper's own header timeout also runs between requests, so it would close the connection of every
//! worker whose job takes longer. Here the timeout starts with a request's first byte.

use std::convert::Infallible;
use std::error::Error;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::memory::{HeldMemory, MemoryAccount};
use crate::tls::{Accepted, Socket};

const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_HEAD_BYTES: usize = 64 * 1024;
/// How long a client has to finish sending a request that was refused early.
const LINGER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
enum Stage {
    Idle { since: Instant },
    Head { since: Instant },
    Handling,
}

/// `handle` returns each response with a callback, which runs once the kernel has taken the whole
/// response. If the connection ends first, the callback is dropped without being called.
pub async fn serve<Reply, Content, OnSent>(
    Accepted { mut socket, connected_at }: Accepted,
    head_timeout: Duration,
    stopping: &CancellationToken,
    account: &MemoryAccount,
    handle: impl Fn(Request<Incoming>) -> Reply,
) where
    Reply: Future<Output = (Response<Content>, OnSent)>,
    Content: Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + 'static,
    OnSent: FnOnce(),
{
    let stage = &Mutex::new(Stage::Head { since: connected_at });
    let unsent = &Mutex::new(Vec::new());
    let service = service_fn(|request| {
        *stage.lock() = Stage::Handling;
        let handle = &handle;
        async move {
            let (response, on_sent) = handle(request).await;
            unsent.lock().push(on_sent);
            *stage.lock() = Stage::Idle { since: Instant::now() };
            Ok::<_, Infallible>(response)
        }
    });
    {
        let io = TokioIo::new(WatchedSocket {
            socket: &mut socket,
            stage,
            unsent,
            account,
            written: 0,
            held: None,
        });
        let mut connection = pin!(
            http1::Builder::new()
                .max_header_size(MAX_HEAD_BYTES)
                .max_buf_size(MAX_HEAD_BYTES)
                .serve_connection(io, service)
        );
        tokio::select! {
            biased;
            _ = &mut connection => {}
            () = stalled(stage, head_timeout) => return,
            () = account.evicted() => return,
            () = stopping.cancelled() => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
                return;
            }
        }
    }
    unsent.lock().clear();
    // Those responses now count as not sent, so what TLS still buffers of them must not leave.
    let mut socket = socket.into_tcp();
    // Closing with input unread would reset the connection before the client reads the refusal.
    let _ = socket.shutdown().await;
    let _ =
        tokio::time::timeout(LINGER, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await;
}

/// Returns once the client has timed out. It polls, so that no request has to reset a timer.
async fn stalled(stage: &Mutex<Stage>, head_timeout: Duration) {
    loop {
        let now = Instant::now();
        let deadline = match *stage.lock() {
            Stage::Idle { since } => since + IDLE_TIMEOUT,
            Stage::Head { since } => since + head_timeout,
            Stage::Handling => now + head_timeout,
        };
        if deadline <= now {
            return;
        }
        tokio::time::sleep_until(deadline.min(now + head_timeout)).await;
    }
}

/// Notes when the first byte of a request arrives, and when the last of a response leaves.
struct WatchedSocket<'a, F> {
    socket: &'a mut Socket,
    stage: &'a Mutex<Stage>,
    unsent: &'a Mutex<Vec<F>>,
    account: &'a MemoryAccount,
    /// Bytes written of responses that are not flushed yet. Those responses are still in memory.
    written: usize,
    /// The memory of those responses, which is charged once the socket is full.
    held: Option<HeldMemory>,
}

impl<F> AsyncRead for WatchedSocket<'_, F> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
        let mut stage = self.stage.lock();
        if let Stage::Idle { .. } = *stage {
            *stage = Stage::Head { since: Instant::now() };
        }
        Poll::Ready(Ok(()))
    }
}

impl<F: FnOnce()> AsyncWrite for WatchedSocket<'_, F> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.socket).poll_write_vectored(cx, parts);
        match outcome {
            Poll::Ready(Ok(bytes)) => {
                self.written += bytes;
                self.held.as_ref().inspect(|_| self.account.note_progress());
            }
            Poll::Pending if self.held.is_none() => {
                let left: usize = parts.iter().map(|part| part.len()).sum();
                self.held = Some(self.account.hold(self.written + left));
            }
            _ => {}
        }
        outcome
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Hyper flushes only when it has written all that it holds, but TLS may hold the end.
        ready!(Pin::new(&mut self.socket).poll_flush(cx))?;
        self.unsent.lock().drain(..).for_each(|on_sent| on_sent());
        (self.written, self.held) = (0, None);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
