//! Cuts frames out of a byte stream. Each is a 32-bit length, and then that many bytes.

use bytes::Buf;

use crate::code::{Code, Fault};

/// What Tune offers by default, as RabbitMQ does.
pub const DEFAULT_OFFERED_FRAME: u32 = 1 << 20;
/// Some clients put a whole batch in one Publish, whatever size they agreed to.
pub const DEFAULT_MAX_PUBLISH_FRAME: u32 = 16 << 20;

/// Returns the first frame of `input` without its length, or None until all of it has arrived.
#[inline]
pub fn split_frame(mut input: &[u8], max_bytes: u32) -> Result<Option<&[u8]>, Fault> {
    let Ok(length) = input.try_get_u32() else { return Ok(None) };
    if length > max_bytes {
        let reason = "the frame is larger than the server's --max-stream-frame";
        return Err(Fault::new(Code::FrameTooLarge, reason));
    }
    Ok(input.get(..length as usize))
}
