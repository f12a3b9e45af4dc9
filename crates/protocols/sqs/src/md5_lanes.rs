//! MD5 of a batch's bodies at once, as RFC 1321 defines it.
//!
//! Each step of MD5 waits for the one before, so one body leaves most of a core idle. Here each body
//! is a lane of a SIMD vector, which takes about a third of the time for a batch of ten.

use std::array;
use std::sync::LazyLock;

use wide::u32x4;

const VECTORS: usize = 3;
const LANES: usize = 4 * VECTORS;
/// With fewer lanes in use, on average, one body after another is as fast.
const MIN_BUSY_LANES: usize = 4;
const BLOCK_BYTES: usize = 64;
const INITIAL_STATE: [u32; 4] = [0x6745_2301, 0xefcd_ab89, 0x98ba_dcfe, 0x1032_5476];

static SINES: LazyLock<[u32; 64]> =
    LazyLock::new(|| array::from_fn(|i| ((i as f64 + 1.0).sin().abs() * 2f64.powi(32)) as u32));

/// One word of each lane.
type Words = [u32x4; VECTORS];

/// Returns a digest for each body, in order, or None if there is nothing to gain.
pub(crate) fn digests(bodies: &[&[u8]]) -> Option<Vec<[u8; 16]>> {
    let counts = bodies.iter().map(|body| block_count(body));
    let longest = counts.clone().max()?;
    if bodies.len() > LANES || counts.sum::<usize>() < MIN_BUSY_LANES * longest {
        return None;
    }
    let mut digests = vec![[0; 16]; bodies.len()];
    let mut state = INITIAL_STATE.map(|word| [u32x4::splat(word); VECTORS]);
    let mut blocks = [[0; LANES]; 16];
    for number in 0..longest {
        for (lane, body) in bodies.iter().enumerate() {
            for (words, bytes) in blocks.iter_mut().zip(block(body, number).as_chunks().0) {
                words[lane] = u32::from_le_bytes(*bytes);
            }
        }
        compress(&mut state, &blocks);
        for (lane, body) in bodies.iter().enumerate() {
            if block_count(body) == number + 1 {
                let words = state.map(|words| words[lane / 4].to_array()[lane % 4].to_le_bytes());
                digests[lane].copy_from_slice(words.as_flattened());
            }
        }
    }
    Some(digests)
}

/// The padding is a byte of 0x80, zeros, and the length in bits as eight bytes.
fn block_count(body: &[u8]) -> usize {
    (body.len() + 1 + 8).div_ceil(BLOCK_BYTES)
}

#[inline]
fn block(body: &[u8], number: usize) -> [u8; BLOCK_BYTES] {
    let mut block = [0; BLOCK_BYTES];
    if let Some(rest) = body.get(number * BLOCK_BYTES..) {
        if let Some(whole) = rest.first_chunk() {
            return *whole;
        }
        block[..rest.len()].copy_from_slice(rest);
        block[rest.len()] = 0x80;
    }
    if number + 1 == block_count(body) {
        block[BLOCK_BYTES - 8..].copy_from_slice(&(8 * body.len() as u64).to_le_bytes());
    }
    block
}

fn compress(state: &mut [Words; 4], blocks: &[[u32; LANES]; 16]) {
    let before = *state;
    round(state, blocks, 0, [7, 12, 17, 22], |i| i, |b, c, d| d ^ (b & (c ^ d)));
    round(state, blocks, 1, [5, 9, 14, 20], |i| 5 * i + 1, |b, c, d| c ^ (d & (b ^ c)));
    round(state, blocks, 2, [4, 11, 16, 23], |i| 3 * i + 5, |b, c, d| b ^ (c ^ d));
    round(state, blocks, 3, [6, 10, 15, 21], |i| 7 * i, |b, c, d| c ^ (b | !d));
    for (words, before) in state.as_flattened_mut().iter_mut().zip(before.as_flattened()) {
        *words += *before;
    }
}

/// Inlined, so that the rotations are constants.
#[inline(always)]
fn round(
    [a, b, c, d]: &mut [Words; 4],
    blocks: &[[u32; LANES]; 16],
    number: usize,
    rotations: [u32; 4],
    word_of_step: impl Fn(usize) -> usize,
    mix: impl Fn(u32x4, u32x4, u32x4) -> u32x4,
) {
    let sines = &SINES[16 * number..][..16];
    let step = |i: usize, rotation: u32, a: &mut Words, [b, c, d]: [&Words; 3]| {
        let (input, sine) = (blocks[word_of_step(i) % 16].as_chunks().0, u32x4::splat(sines[i]));
        for v in 0..VECTORS {
            let sum = a[v] + sine + u32x4::from_array(input[v]) + mix(b[v], c[v], d[v]);
            a[v] = b[v] + ((sum << rotation) | (sum >> (32 - rotation)));
        }
    };
    for i in [0, 4, 8, 12] {
        step(i, rotations[0], a, [b, c, d]);
        step(i + 1, rotations[1], d, [a, b, c]);
        step(i + 2, rotations[2], c, [d, a, b]);
        step(i + 3, rotations[3], b, [c, d, a]);
    }
}

#[cfg(test)]
mod tests {
    use md5::{Digest, Md5};

    use super::*;

    #[test]
    fn every_lane_agrees_with_plain_md5_at_every_length_around_a_block() {
        let text: Vec<u8> = (0..1000u32).map(|n| (n * n % 251) as u8).collect();
        for shortest in 0..300 {
            for count in [10, LANES] {
                let bodies: Vec<_> = (0..count).map(|n| &text[n..][..shortest + 7 * n]).collect();
                let plain: Vec<[u8; 16]> = bodies.iter().map(|b| Md5::digest(b).into()).collect();
                assert_eq!(digests(&bodies), Some(plain), "from {shortest} bytes");
            }
        }
    }

    #[test]
    fn too_few_too_many_or_uneven_bodies_are_left_to_plain_md5() {
        let (short, long) = (&[0; 10][..], &[0; 1000][..]);
        for bodies in [&[][..], &[short; 3], &[short; LANES + 1], &[short, short, short, long]] {
            assert_eq!(digests(bodies), None);
        }
    }
}
