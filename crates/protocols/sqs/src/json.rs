//! Writes JSON. `serde_json` looks at a string one byte at a time, which for a body costs nearly as
//! much as its MD5. So a body is handed over as bytes, and is written here.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::ser::Formatter;

const BLOCK_BYTES: usize = 32;

pub(crate) struct LongText<'a> {
    pub text: Cow<'a, str>,
    /// Set only if [`write`] will serialize this. Other serializers would write an array of
    /// numbers.
    pub is_for_json: bool,
}

impl Serialize for LongText<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.is_for_json {
            serializer.serialize_bytes(self.text.as_bytes())
        } else {
            serializer.serialize_str(&self.text)
        }
    }
}

pub(crate) fn write(to: &mut Vec<u8>, value: &impl Serialize) -> serde_json::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(to, BytesAsText))
}

struct BytesAsText;

impl Formatter for BytesAsText {
    fn write_byte_array<W: ?Sized + Write>(&mut self, to: &mut W, text: &[u8]) -> io::Result<()> {
        // With no early exit, the compiler can vectorize the check of a block.
        let is_plain = |block: &&[u8; BLOCK_BYTES]| {
            block
                .iter()
                .fold(true, |all, &byte| all & (byte >= b' ') & (byte != b'"') & (byte != b'\\'))
        };
        let plain = BLOCK_BYTES * text.as_chunks().0.iter().take_while(is_plain).count();
        // Text that needs one escape is likely to need many, and then blocks gain nothing.
        let mut written = 0;
        to.write_all(b"\"")?;
        for (at, &byte) in text.iter().enumerate().skip(plain) {
            if byte < b' ' || byte == b'"' || byte == b'\\' {
                to.write_all(&text[written..at])?;
                written = at + 1;
                match byte {
                    b'"' | b'\\' => to.write_all(&[b'\\', byte])?,
                    b'\n' => to.write_all(b"\\n")?,
                    b'\r' => to.write_all(b"\\r")?,
                    b'\t' => to.write_all(b"\\t")?,
                    _ => write!(to, "\\u{byte:04x}")?,
                }
            }
        }
        to.write_all(&text[written..])?;
        to.write_all(b"\"")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_character_at_any_place_is_read_back() {
        for odd in ('\0'..='\u{80}').chain(['é', '\u{10FFFF}']) {
            for before in 0..2 * BLOCK_BYTES + 2 {
                let text = format!("{}{odd}{}{odd}", "a".repeat(before), "b".repeat(BLOCK_BYTES));
                let mut json = Vec::new();
                write(&mut json, &LongText { text: text.as_str().into(), is_for_json: true })
                    .unwrap();
                assert_eq!(serde_json::from_slice::<String>(&json).unwrap(), text);
            }
        }
    }
}
