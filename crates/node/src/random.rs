//! The node's one source of randomness, for ids, nonces and keys.

pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    #[cfg(feature = "simulation")]
    if crate::simulation::fill_if_seeded(&mut bytes) {
        return bytes;
    }
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

pub fn random_u64() -> u64 {
    u64::from_le_bytes(random_bytes())
}
