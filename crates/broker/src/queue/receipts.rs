//! Receipt handles. A handle is signed for one log and generation, so it cannot be forged or used on
//! another queue. It is recognised after its message is gone, after a restart, and on any node.
//!
//! ```text
//! base64url of: version u8 | offset u64 | tenant u64 | receive_count u32 | received u64 |
//!               the tenant's name | 16 of HMAC
//! ```

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::{Buf, BufMut};
use fairtail_log::LogId;
use fairtail_queue::{MessageKey, Receipt};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

const VERSION: u8 = 1;
const FIXED_BYTES: usize = 29;
const SIGNATURE_BYTES: usize = 16;
const HANDLE_BYTES: usize = FIXED_BYTES + 128 + SIGNATURE_BYTES;

pub(crate) struct Receipts(Hmac<Sha256>);

impl Receipts {
    /// After a restore, an offset that was lost can name another message. So the generation is part
    /// of the key, and no earlier handle works.
    pub(crate) fn new(secret: &[u8], generation: u32) -> Self {
        let keyed = Hmac::<Sha256>::new_from_slice(secret).expect("HMAC takes a key of any length");
        Self(keyed.chain_update(generation.to_be_bytes()))
    }

    fn mac(&self, log: LogId, signed: &[u8]) -> Hmac<Sha256> {
        self.0.clone().chain_update(log.0.to_be_bytes()).chain_update(signed)
    }

    pub(crate) fn sign(&self, log: LogId, receipt: Receipt, tenant: &str) -> String {
        let mut handle = Vec::with_capacity(FIXED_BYTES + tenant.len() + SIGNATURE_BYTES);
        handle.put_u8(VERSION);
        handle.put_u64(receipt.message.offset);
        handle.put_u64(receipt.message.tenant);
        handle.put_u32(receipt.receive_count);
        handle.put_u64(receipt.received);
        handle.put_slice(tenant.as_bytes());
        handle.put_slice(&self.mac(log, &handle).finalize().into_bytes()[..SIGNATURE_BYTES]);
        URL_SAFE_NO_PAD.encode(handle)
    }

    /// With a `tenant`, only a handle of its messages passes.
    pub(crate) fn verify(&self, log: LogId, text: &str, tenant: Option<&str>) -> Option<Receipt> {
        let mut handle = [0; HANDLE_BYTES];
        let length = URL_SAFE_NO_PAD.decode_slice(text, &mut handle).ok()?;
        let (signed, signature) = handle[..length].split_last_chunk::<SIGNATURE_BYTES>()?;
        self.mac(log, signed).verify_truncated_left(signature).ok()?;
        let (mut fields, name) = signed.split_at_checked(FIXED_BYTES)?;
        if tenant.is_some_and(|tenant| tenant.as_bytes() != name) {
            return None;
        }
        (fields.get_u8() == VERSION).then(|| Receipt {
            message: MessageKey { offset: fields.get_u64(), tenant: fields.get_u64() },
            receive_count: fields.get_u32(),
            received: fields.get_u64(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_works_only_unchanged_and_on_its_own_log() {
        let receipts = Receipts::new(b"secret", 0);
        let message = MessageKey { offset: 9, tenant: 4 };
        let receipt = Receipt { message, receive_count: 2, received: 77 };
        let handle = receipts.sign(LogId(1), receipt, "acme");
        assert_eq!(receipts.verify(LogId(1), &handle, Some("acme")), Some(receipt));
        assert_eq!(receipts.verify(LogId(1), &handle, Some("acm")), None);
        let longest = receipts.sign(LogId(1), receipt, &"x".repeat(128));
        assert_eq!(receipts.verify(LogId(1), &longest, None), Some(receipt));
        assert_eq!(receipts.verify(LogId(1), &handle, None), Some(receipt));
        assert_eq!(receipts.verify(LogId(2), &handle, None), None);
        assert_eq!(Receipts::new(b"another", 0).verify(LogId(1), &handle, None), None);
        assert_eq!(Receipts::new(b"secret", 1).verify(LogId(1), &handle, None), None);
        assert_eq!(receipts.verify(LogId(1), &format!("{handle}AAAA"), None), None);
        for at in 0..handle.len() {
            assert_eq!(receipts.verify(LogId(1), &handle[..at], None), None);
            let mut changed = handle.clone();
            changed.replace_range(at..=at, if &handle[at..=at] == "A" { "B" } else { "A" });
            assert_eq!(receipts.verify(LogId(1), &changed, None), None);
        }
    }

    #[test]
    fn no_other_text_is_a_handle() {
        let (receipts, mut rng) = (Receipts::new(b"secret", 0), fastrand::Rng::with_seed(1));
        for _ in 0..20_000 {
            let bytes: Vec<u8> = (0..rng.usize(..2 * HANDLE_BYTES)).map(|_| rng.u8(..)).collect();
            let mut text = URL_SAFE_NO_PAD.encode(bytes);
            for _ in 0..rng.usize(..3) {
                let odd = rng.choice(['=', '\0', ' ', '+', 'é', '\u{10FFFF}']).unwrap();
                text.insert(text.floor_char_boundary(rng.usize(..=text.len())), odd);
            }
            assert_eq!(receipts.verify(LogId(1), &text, None), None);
        }
    }
}
