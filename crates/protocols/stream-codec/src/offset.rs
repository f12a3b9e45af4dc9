//! Where a subscription starts.

use crate::code::Fault;
use crate::fields::{Field, FieldReader, MALFORMED};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OffsetSpec {
    First,
    /// The newest chunk.
    Last,
    Next,
    Offset(u64),
    /// In milliseconds since 1970.
    Timestamp(u64),
}

/// Type 0 reads as None. Only the response to a ConsumerUpdate may have it.
impl Field<'_> for Option<OffsetSpec> {
    fn read(fields: &mut FieldReader<'_>) -> Result<Self, Fault> {
        Ok(Some(match fields.read::<u16>()? {
            0 => return Ok(None),
            1 => OffsetSpec::First,
            2 => OffsetSpec::Last,
            3 => OffsetSpec::Next,
            4 => OffsetSpec::Offset(fields.read()?),
            5 => OffsetSpec::Timestamp(fields.read::<i64>()?.try_into().unwrap_or(0)),
            _ => return Err(MALFORMED),
        }))
    }
}
