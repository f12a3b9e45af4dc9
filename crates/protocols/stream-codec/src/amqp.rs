//! Enough of the AMQP 1.0 message format to wrap a body, and to find one or a property. The stream protocol treats
//! a message as opaque bytes, but its clients use this format.
//!
//! ```text
//! a section:  0x00 | descriptor | value
//! a value:    format code u8 | size u8 or u32, if the code's high half asks for one | bytes
//! ```

use bytes::{Buf, BufMut};

const DESCRIBED: u8 = 0x00;
const SMALL_ULONG: u8 = 0x53;
const ULONG: u8 = 0x80;
const BINARY_8: u8 = 0xA0;
const BINARY_32: u8 = 0xB0;
/// The codes of strings and of symbols, each with an 8-bit and a 32-bit size.
const TEXTS: [u8; 4] = [0xA1, 0xB1, 0xA3, 0xB3];

const MAP_8: u8 = 0xC1;
const MAP_32: u8 = 0xD1;
const HEADER: u8 = 0x70;
const MESSAGE_ANNOTATIONS: u8 = 0x72;
const APPLICATION_PROPERTIES: u8 = 0x74;
const DATA: u8 = 0x75;
const VALUE: u8 = 0x77;
const FOOTER: u8 = 0x78;

/// Makes a message with one data section.
pub fn wrap(body: &[u8]) -> Vec<u8> {
    let mut message = vec![DESCRIBED, SMALL_ULONG, DATA];
    match u8::try_from(body.len()) {
        Ok(size) => message.put_slice(&[BINARY_8, size]),
        Err(_) => {
            message.put_u8(BINARY_32);
            message.put_u32(body.len() as u32);
        }
    }
    message.put_slice(body);
    message
}

/// Returns the body, if the input is exactly one message whose body is data sections, or a value of
/// text or bytes.
pub fn unwrap(mut message: &[u8]) -> Option<Vec<u8>> {
    let mut body = None::<Vec<u8>>;
    while !message.is_empty() {
        let section = take_descriptor(&mut message)?;
        let (code, bytes) = take_value(&mut message)?;
        let is_binary = matches!(code, BINARY_8 | BINARY_32);
        match section {
            HEADER..=APPLICATION_PROPERTIES | FOOTER => {}
            DATA if is_binary => body.get_or_insert_default().put_slice(bytes),
            VALUE if body.is_none() && (is_binary || TEXTS.contains(&code)) => {
                body = Some(bytes.into());
            }
            _ => return None,
        }
    }
    body
}

#[derive(Debug, PartialEq)]
pub enum Property<'a> {
    Text(&'a str),
    Absent,
    /// It is not text, or the message cannot be read.
    Unknown,
}

/// Finds an application property, or a message annotation.
pub fn property<'a>(mut message: &'a [u8], name: &str) -> Property<'a> {
    let mut find = || {
        while !message.is_empty() {
            let section = take_descriptor(&mut message)?;
            let (code, bytes) = take_value(&mut message)?;
            // A map starts with its count of keys and values.
            let mut pairs = match (section, code) {
                (MESSAGE_ANNOTATIONS | APPLICATION_PROPERTIES, MAP_8) => bytes.get(1..)?,
                (MESSAGE_ANNOTATIONS | APPLICATION_PROPERTIES, MAP_32) => bytes.get(4..)?,
                _ => continue,
            };
            while !pairs.is_empty() {
                let ((_, key), (code, value)) = (take_value(&mut pairs)?, take_value(&mut pairs)?);
                if key == name.as_bytes() {
                    return str::from_utf8(value)
                        .ok()
                        .filter(|_| TEXTS.contains(&code))
                        .map(Property::Text);
                }
            }
        }
        Some(Property::Absent)
    };
    find().unwrap_or(Property::Unknown)
}

fn take_descriptor(rest: &mut &[u8]) -> Option<u8> {
    rest.try_get_u8().ok().filter(|&byte| byte == DESCRIBED)?;
    match take_value(rest)? {
        (SMALL_ULONG, &[section]) | (ULONG, &[0, 0, 0, 0, 0, 0, 0, section]) => Some(section),
        _ => None,
    }
}

fn take_value<'a>(rest: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let code = rest.try_get_u8().ok()?;
    let size = match code >> 4 {
        0x4 => 0,
        width @ 0x5..=0x9 => 1 << (width - 0x5),
        0xA | 0xC | 0xE => rest.try_get_u8().ok()?.into(),
        0xB | 0xD | 0xF => rest.try_get_u32().ok()? as usize,
        _ => return None,
    };
    Some((code, rest.split_off(..size)?))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_body_is_found_among_other_sections() {
        let header = b"\x00\x53\x70\x45".as_slice();
        let properties = b"\x00\x53\x73\xC0\x03\x01\x53\x07".as_slice();
        let long_data = b"\x00\x80\0\0\0\0\0\0\0\x75\xB0\0\0\0\x02cd".as_slice();
        let message = [header, properties, &wrap(b"ab"), long_data].concat();
        assert_eq!(unwrap(&message).unwrap(), b"abcd");
        assert_eq!(unwrap(b"\x00\x53\x77\xA1\x02hi").unwrap(), b"hi");
        for other in [b"", b"plain".as_slice(), header, b"\x00\x53\x77\x53\x07"] {
            assert_eq!(unwrap(other), None);
        }
    }

    proptest! {
        #[test]
        fn only_a_whole_message_gives_its_body(body in vec(any::<u8>(), 0..600), cut: usize) {
            let message = wrap(&body);
            prop_assert_eq!(unwrap(&message[..cut % message.len()]), None);
            prop_assert_eq!(unwrap(&message), Some(body));
        }

        #[test]
        fn no_bytes_cause_a_panic(section in 0x70..0x79_u8, rest in vec(any::<u8>(), 0..40)) {
            unwrap(&[&[DESCRIBED, SMALL_ULONG, section], &rest[..]].concat());
        }
    }
}
