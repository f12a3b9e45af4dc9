//! Receipt handles. One is signed for one log and generation, so it cannot be forged or used on another queue,
//! and it is recognised after its message is gone, after a restart, and on any node.
//!
//! ```text
//! base64url of: version u8 | offset u64 | tenant u64 | attempt u32 | received u64 | 16 of HMAC
//! ```

use std::sync::OnceLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::{Buf, BufMut};
use fairtail_log::LogId;
use fairtail_queue::{MessageKey, Receipt};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

const VERSION: u8 = 1;
const SIGNED_BYTES: usize = 29;
const HANDLE_BYTES: usize = SIGNED_BYTES + 16;

/// A node that joins learns the key with the catalogue.
#[derive(Default)]
pub(crate) struct Receipts(OnceLock<Hmac<Sha256>>);

impl Receipts {
    /// After a restore, an offset that was lost can name another message. So no earlier handle works.
    pub(crate) fn set_key(&self, secret: &[u8], generation: u32) {
        let keyed = Hmac::<Sha256>::new_from_slice(secret).expect("HMAC takes a key of any length");
        let _ = self.0.set(keyed.chain_update(generation.to_be_bytes()));
    }

    fn mac(&self, log: LogId, signed: &[u8]) -> Hmac<Sha256> {
        let keyed = self.0.get().expect("a node serves no queue before it has the key");
        keyed.clone().chain_update(log.0.to_be_bytes()).chain_update(signed)
    }

    pub(crate) fn sign(&self, log: LogId, receipt: Receipt) -> String {
        let mut handle = [0; HANDLE_BYTES];
        let (signed, signature) = handle.split_at_mut(SIGNED_BYTES);
        let mut fields = &mut *signed;
        fields.put_u8(VERSION);
        fields.put_u64(receipt.message.offset);
        fields.put_u64(receipt.message.tenant);
        fields.put_u32(receipt.attempt);
        fields.put_u64(receipt.received);
        signature.copy_from_slice(&self.mac(log, signed).finalize().into_bytes()[..16]);
        URL_SAFE_NO_PAD.encode(handle)
    }

    pub(crate) fn verify(&self, log: LogId, text: &str) -> Option<Receipt> {
        let mut handle = [0; HANDLE_BYTES];
        URL_SAFE_NO_PAD.decode_slice(text, &mut handle).ok().filter(|&n| n == HANDLE_BYTES)?;
        let (mut fields, signature) = handle.split_at(SIGNED_BYTES);
        self.mac(log, fields).verify_truncated_left(signature).ok()?;
        (fields.get_u8() == VERSION).then(|| Receipt {
            message: MessageKey { offset: fields.get_u64(), tenant: fields.get_u64() },
            attempt: fields.get_u32(),
            received: fields.get_u64(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keyed(secret: &[u8], generation: u32) -> Receipts {
        let receipts = Receipts::default();
        receipts.set_key(secret, generation);
        receipts
    }

    #[test]
    fn a_handle_works_only_unchanged_and_on_its_own_log() {
        let receipts = keyed(b"secret", 0);
        let message = MessageKey { offset: 9, tenant: 4 };
        let receipt = Receipt { message, attempt: 2, received: 77 };
        let handle = receipts.sign(LogId(1), receipt);
        assert_eq!(receipts.verify(LogId(1), &handle), Some(receipt));
        assert_eq!(receipts.verify(LogId(2), &handle), None);
        assert_eq!(keyed(b"another", 0).verify(LogId(1), &handle), None);
        assert_eq!(keyed(b"secret", 1).verify(LogId(1), &handle), None);
        assert_eq!(receipts.verify(LogId(1), &format!("{handle}AAAA")), None);
        for at in 0..handle.len() {
            assert_eq!(receipts.verify(LogId(1), &handle[..at]), None);
            let mut changed = handle.clone();
            changed.replace_range(at..=at, if &handle[at..=at] == "A" { "B" } else { "A" });
            assert_eq!(receipts.verify(LogId(1), &changed), None);
        }
    }

    #[test]
    fn no_other_text_is_a_handle() {
        let (receipts, mut rng) = (keyed(b"secret", 0), fastrand::Rng::with_seed(1));
        for _ in 0..20_000 {
            let bytes: Vec<u8> = (0..rng.usize(..2 * HANDLE_BYTES)).map(|_| rng.u8(..)).collect();
            let mut text = URL_SAFE_NO_PAD.encode(bytes);
            for _ in 0..rng.usize(..3) {
                let odd = rng.choice(['=', '\0', ' ', '+', 'é', '\u{10FFFF}']).unwrap();
                text.insert(text.floor_char_boundary(rng.usize(..=text.len())), odd);
            }
            assert_eq!(receipts.verify(LogId(1), &text), None);
        }
    }
}
