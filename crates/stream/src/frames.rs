//! Cuts a byte stream into frames. The buffer grows with what arrives, never with what a length
//! field claims.

use std::io;

use bytes::Buf;
use fairtail_broker::{Account, Held, Lent, Purpose};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::code::{Code, Fault};

const SMALLEST_BUFFER: usize = 4 * 1024;
/// A busy connection's buffer grows to this, for fewer and larger reads.
const BUSY_BUFFER: usize = 512 * 1024;

pub(crate) struct Frames<R> {
    reader: R,
    buffer: Vec<u8>,
    /// Where the frames that have not been taken start.
    start: usize,
    account: Option<Account>,
    /// One of these covers a buffer that has grown.
    lent: Option<Lent>,
    held: Option<Held>,
}

impl<R: AsyncRead + Unpin> Frames<R> {
    pub(crate) fn new(reader: R) -> Self {
        let (start, account, lent, held) = Default::default();
        Self { reader, buffer: Vec::with_capacity(SMALLEST_BUFFER), start, account, lent, held }
    }

    pub(crate) fn charge_to(&mut self, account: Account) {
        self.account = Some(account);
    }

    /// The next frame without its length, if all of it has arrived.
    pub(crate) fn next(&mut self, limit: u32) -> Result<Option<&[u8]>, Fault> {
        let mut rest = &self.buffer[self.start..];
        let Ok(length) = rest.try_get_u32() else { return Ok(None) };
        if length > limit {
            return Err(Fault(
                Code::FrameTooLarge,
                "the frame is larger than the server's --max-stream-frame",
            ));
        }
        let frame = rest.get(..length as usize);
        self.start += frame.map_or(0, |frame| 4 + frame.len());
        Ok(frame)
    }

    pub(crate) fn unread_bytes(&self) -> usize {
        self.buffer.len() - self.start
    }

    /// Waits for more input, after [`Self::next`] has run out. It can be cancelled.
    pub(crate) async fn fill(&mut self) -> io::Result<()> {
        let capacity = self.buffer.capacity();
        let was_full = self.buffer.len() == capacity;
        let taken = self.buffer.drain(..std::mem::take(&mut self.start)).len();
        if was_full && (capacity < BUSY_BUFFER || self.buffer.len() > capacity / 2) {
            self.resize(2 * capacity);
        } else if taken > 0 && self.held.is_some() {
            self.resize(capacity);
        }
        match self.reader.read_buf(&mut self.buffer).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    /// On a node with no memory to spare, the buffer gets only what its one frame needs.
    fn resize(&mut self, mut capacity: usize) {
        if let Some(account) = &self.account {
            (self.lent, self.held) = (None, None);
            self.lent = account.borrow(Purpose::Input, capacity);
            if self.lent.is_none() {
                capacity = capacity.min(2 * self.buffer.len()).max(SMALLEST_BUFFER);
                self.held = (capacity > SMALLEST_BUFFER).then(|| account.hold(capacity));
            }
        }
        if capacity < self.buffer.capacity() {
            // An allocator need not give back what a vector shrinks by.
            self.buffer = self.buffer.clone();
        }
        self.buffer.reserve_exact(capacity - self.buffer.len());
    }

    /// Gives back the memory of a connection that has gone quiet.
    pub(crate) fn rest(&mut self) {
        if self.unread_bytes() == 0 {
            (self.buffer, self.start) = (Vec::with_capacity(SMALLEST_BUFFER), 0);
            (self.lent, self.held) = (None, None);
        } else if self.lent.take().is_some() {
            // A loan is never called in, and a frame that has stalled may never end.
            self.held = self.account.as_ref().map(|account| account.hold(self.buffer.capacity()));
        }
    }

    pub(crate) async fn discard_rest(&mut self) {
        let _ = tokio::io::copy(&mut self.reader, &mut tokio::io::sink()).await;
    }
}
