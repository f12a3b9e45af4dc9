//! The wrapping of every small file, index and object: what it is, its format version and
//! a checksum.
//!
//! ```text
//! magic [4] | version u32 | Protocol Buffers fields | CRC-32 of all before it, u32
//! ```

use bytes::{Buf, BufMut, Bytes};

use crate::Damage;

pub const FORMAT_VERSION: u32 = 1;

pub trait Stored: prost::Message + Default {
    const MAGIC: [u8; 4];
    /// The version that is written. Fields are only added, so every earlier one is read as well.
    const VERSION: u32 = FORMAT_VERSION;
}

pub fn wrap<T: Stored>(value: &T) -> Bytes {
    let mut bytes = Vec::with_capacity(value.encoded_len() + 12);
    bytes.put_slice(&T::MAGIC);
    bytes.put_u32(T::VERSION);
    value.encode(&mut bytes).expect("a vector grows");
    bytes.put_u32(crc32fast::hash(&bytes));
    bytes.into()
}

pub fn open<T: Stored>(mut bytes: Bytes) -> Result<T, Damage> {
    if bytes.len() < 12 {
        return Err(Damage::Truncated);
    }
    let checksum = bytes.split_off(bytes.len() - 4).get_u32();
    if checksum != crc32fast::hash(&bytes) {
        return Err(Damage::Checksum);
    }
    if bytes.split_to(4) != T::MAGIC[..] {
        return Err(Damage::Invalid("it is another kind of file"));
    }
    match bytes.get_u32() {
        version if (FORMAT_VERSION..=T::VERSION).contains(&version) => Ok(T::decode(bytes)?),
        version => Err(Damage::Version(version)),
    }
}
