//! Encodes frames.

use bytes::{BufMut, Bytes};

use crate::code::{Code, CorrelationId, Fault, key};
use crate::offset::OffsetSpec;

/// Builds one frame, field by field. [`Self::finish`] fills in its length.
pub struct Frame(Vec<u8>);

impl Frame {
    pub fn new(key: u16) -> Self {
        Self::with_capacity(key, 32)
    }

    pub fn with_capacity(key: u16, content_bytes: usize) -> Self {
        Self(Vec::with_capacity(8 + content_bytes)).u32(0).u16(key).u16(1)
    }

    pub fn response(key: u16, correlation: CorrelationId, code: Code) -> Self {
        Self::new(key | key::RESPONSE).u32(correlation).code(code)
    }

    pub fn close(Fault { code, reason }: Fault) -> Self {
        Self::new(key::CLOSE).u32(1).code(code).string(reason)
    }

    pub fn version(mut self, version: u16) -> Self {
        self.0[6..8].copy_from_slice(&version.to_be_bytes());
        self
    }

    #[inline]
    pub fn u8(mut self, value: u8) -> Self {
        self.0.put_u8(value);
        self
    }

    #[inline]
    pub fn u16(mut self, value: u16) -> Self {
        self.0.put_u16(value);
        self
    }

    #[inline]
    pub fn u32(mut self, value: u32) -> Self {
        self.0.put_u32(value);
        self
    }

    #[inline]
    pub fn u64(mut self, value: u64) -> Self {
        self.0.extend_from_slice(&value.to_be_bytes());
        self
    }

    #[inline]
    pub fn code(self, code: Code) -> Self {
        self.u16(code as u16)
    }

    pub fn offset_spec(self, start: OffsetSpec) -> Self {
        match start {
            OffsetSpec::First => self.u16(1),
            OffsetSpec::Last => self.u16(2),
            OffsetSpec::Next => self.u16(3),
            OffsetSpec::Offset(offset) => self.u16(4).u64(offset),
            OffsetSpec::Timestamp(millis) => self.u16(5).u64(millis),
        }
    }

    pub fn string(self, text: &str) -> Self {
        self.u16(text.len() as u16).bytes(text.as_bytes())
    }

    #[inline]
    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.put_slice(bytes);
        self
    }

    pub fn list<T>(self, items: &[T], put: impl FnMut(Self, &T) -> Self) -> Self {
        items.iter().fold(self.u32(items.len() as u32), put)
    }

    pub fn properties(self, pairs: &[(&str, &str)]) -> Self {
        self.list(pairs, |frame, (key, value)| frame.string(key).string(value))
    }

    pub fn finish(mut self) -> Bytes {
        let length = self.0.len() as u32 - 4;
        self.0[..4].copy_from_slice(&length.to_be_bytes());
        self.0.into()
    }
}
