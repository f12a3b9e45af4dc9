//! A chunk's Bloom filter of its messages' filter values. Bit 0 says that some have no value, and
//! each value sets two of the other bits. A chunk in which no message has a value has no filter.

use bytes::Bytes;

pub use crate::proto::FilterQuery;

/// Stands for a value that is not known, such as an imported message's. It matches every query.
pub const ANY_FILTER_VALUE: &str = "fairtail:any";
/// A query with more values passes every chunk: nearly all would pass, and testing would be slow.
const MAX_TESTED_VALUES: usize = 256;

fn hash(value: &[u8]) -> u64 {
    // A checksum alone would set related bits for values that are alike.
    let mixed = (u64::from(crc32fast::hash(value)) + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mixed ^ (mixed >> 29)).wrapping_mul(0xBF58_476D_1CE4_E5B9)
}

/// The two bits of a value, each as a byte's index and a mask.
fn bits(hash: u64, filter_bytes: usize) -> [(usize, u8); 2] {
    [hash >> 40, (hash >> 16) & 0xFF_FFFF].map(|part| {
        let bit = 1 + part as usize % (8 * filter_bytes - 1);
        (bit / 8, 1 << (bit % 8))
    })
}

#[derive(Default)]
pub struct FilterBuilder {
    bits: Vec<u8>,
    has_unfiltered: bool,
}

impl FilterBuilder {
    /// An empty value stands for a message with no filter value.
    #[inline]
    pub fn add(&mut self, value: &[u8], filter_bytes: u8) {
        if value.is_empty() {
            self.has_unfiltered = true;
            return;
        }
        self.bits.resize(filter_bytes.max(1).into(), 0);
        if value == ANY_FILTER_VALUE.as_bytes() {
            self.bits.fill(0xFF);
        }
        for (byte, mask) in bits(hash(value), self.bits.len()) {
            self.bits[byte] |= mask;
        }
    }

    pub fn finish(mut self) -> Bytes {
        if let Some(first) = self.bits.first_mut() {
            *first |= u8::from(self.has_unfiltered);
        }
        self.bits.into()
    }
}

impl FilterQuery {
    pub fn new<'a>(values: impl Iterator<Item = &'a str>, wants_unfiltered: bool) -> Self {
        Self { hashes: values.map(|value| hash(value.as_bytes())).collect(), wants_unfiltered }
    }

    /// False only if the chunk with this filter surely has nothing that is wanted.
    pub fn passes(&self, filter: &[u8]) -> bool {
        let has =
            |&hash| bits(hash, filter.len()).iter().all(|&(byte, mask)| filter[byte] & mask != 0);
        match filter.first() {
            None => self.wants_unfiltered,
            Some(_) if self.hashes.len() > MAX_TESTED_VALUES => true,
            Some(first) => (self.wants_unfiltered && first & 1 == 1) || self.hashes.iter().any(has),
        }
    }
}

/// A filter that passes all that either does. Neither may be empty.
pub fn union(a: &[u8], b: &[u8]) -> Bytes {
    if a.len() == b.len() {
        a.iter().zip(b).map(|(a, b)| a | b).collect()
    } else {
        vec![0xFF].into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_is_there_always_passes_and_others_seldom_do() {
        let values: Vec<_> = (0..5000).map(|n| format!("region-{n}")).collect();
        let mut passed = 0;
        for chunk in values.chunks(10) {
            let mut filter = FilterBuilder::default();
            chunk.iter().for_each(|value| filter.add(value.as_bytes(), 16));
            let filter = filter.finish();
            let passes = |value: &str| FilterQuery::new([value].into_iter(), true).passes(&filter);
            assert!(chunk.iter().all(|value| passes(value)));
            passed += (0..100).filter(|n| passes(&format!("region-{}", 5000 + n))).count();
        }
        // Two of 127 bits for each of ten values let 2.1% through.
        assert!((500..1500).contains(&passed), "{passed} of 50,000 passed");
    }
}
