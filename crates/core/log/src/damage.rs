//! What can be wrong with stored bytes.

/// Why some bytes cannot be used. The caller knows which file or object they came from.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("it ends early")]
    Truncated,
    #[error("a checksum does not match")]
    Checksum,
    #[error("it has format version {0}, which needs a newer fairtail")]
    Version(u32),
    #[error("{0}")]
    Invalid(&'static str),
}

impl From<prost::DecodeError> for Damage {
    fn from(_: prost::DecodeError) -> Self {
        Self::Invalid("its fields cannot be decoded")
    }
}
