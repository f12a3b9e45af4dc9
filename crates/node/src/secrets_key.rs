//! The keys under which users' secrets are encrypted in the catalogue, and their file.
//!
//! ```text
//! an encrypted value: the key's id u64 | AES-256-GCM-SIV, with the user's name as associated data
//! ```
//!
//! The nonce is fixed, which that mode allows. Equal secrets of one user then stay equal, so the
//! catalogue can tell a repeated change from a new one without the key.

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, Nonce, UnboundKey};
use bytes::Bytes;
use sha2::{Digest, Sha256};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SecretsKey(pub(crate) [u8; 32]);

/// The id of the key that a value is encrypted under.
pub(crate) fn key_id_of(encrypted: &[u8]) -> Option<u64> {
    encrypted.first_chunk().copied().map(u64::from_be_bytes)
}

impl SecretsKey {
    /// Reads a file of keys, one a line. An error quotes none of it.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, String> {
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
        let parse = |(line, number): (&str, u32)| {
            let problem = |_| format!("line {number} is not a key of 64 hexadecimal digits");
            const_hex::decode_to_array(line).map(Self).map_err(problem)
        };
        let keys: Vec<_> =
            lines.filter(|(line, _)| !line.is_empty()).map(parse).collect::<Result<_, _>>()?;
        if keys.is_empty() { Err("it holds no key".into()) } else { Ok(keys) }
    }

    pub(crate) fn format_all(keys: &[Self]) -> String {
        keys.iter().map(|key| const_hex::encode(key.0) + "\n").collect()
    }

    /// Never zero, which stands for no key.
    pub(crate) fn id(&self) -> u64 {
        let hash = Sha256::new().chain_update("key id").chain_update(self.0).finalize();
        u64::from_be_bytes(hash.as_chunks().0[0]).max(1)
    }

    fn cipher(&self) -> (LessSafeKey, Nonce) {
        let key = UnboundKey::new(&AES_256_GCM_SIV, &self.0).expect("the key has 256 bits");
        (LessSafeKey::new(key), Nonce::assume_unique_for_key([0; 12]))
    }

    pub fn encrypt(&self, user: &str, plain: &[u8]) -> Bytes {
        let ((cipher, nonce), mut bytes) = (self.cipher(), plain.to_vec());
        let sealed = cipher.seal_in_place_append_tag(nonce, Aad::from(user), &mut bytes);
        sealed.expect("a secret is short");
        [&self.id().to_be_bytes()[..], &bytes].concat().into()
    }

    pub(crate) fn decrypt(&self, user: &str, encrypted: &[u8]) -> Option<Bytes> {
        let mut bytes = encrypted.strip_prefix(&self.id().to_be_bytes())?.to_vec();
        let (cipher, nonce) = self.cipher();
        let plain = cipher.open_in_place(nonce, Aad::from(user), &mut bytes).ok()?;
        Some(Bytes::copy_from_slice(plain))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_opens_only_with_its_key_and_for_its_user() {
        let (key, other) = (SecretsKey([1; 32]), SecretsKey([2; 32]));
        let encrypted = key.encrypt("ops", b"secret");
        assert_eq!(key.decrypt("ops", &encrypted).unwrap(), "secret");
        assert_eq!(key.encrypt("ops", b"secret"), encrypted);
        assert_eq!(key.decrypt("app", &encrypted), None);
        assert_eq!(other.decrypt("ops", &encrypted), None);
        assert!((0..encrypted.len()).all(|end| key.decrypt("ops", &encrypted[..end]).is_none()));
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let keys = [SecretsKey([0xab; 32]), SecretsKey([7; 32])];
        let clean = SecretsKey::format_all(&keys);
        let saved = format!("\u{feff}{}\r\n", clean.to_uppercase().replace('\n', " \r\n"));
        assert!(SecretsKey::parse_all(&saved).is_ok_and(|read| read == keys));
        let error = SecretsKey::parse_all(&format!("{clean}\nhush")).err().unwrap();
        assert_eq!(error, "line 4 is not a key of 64 hexadecimal digits");
    }
}
