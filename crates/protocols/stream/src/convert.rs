//! Converts between the protocol's types and the broker's.

use fairtail_broker::Error;
use fairtail_broker::stream::Start;
use fairtail_stream_codec::{Code, OffsetSpec};

pub(crate) fn to_code(error: Error) -> Code {
    match error {
        Error::NotFound => Code::NoSuchStream,
        Error::OverLimit(_) | Error::Invalid(_) => Code::PreconditionFailed,
        Error::Unavailable(_) => Code::StreamUnavailable,
    }
}

pub(crate) fn to_start(spec: OffsetSpec) -> Start {
    match spec {
        OffsetSpec::First => Start::First,
        OffsetSpec::Last => Start::Last,
        OffsetSpec::Next => Start::Next,
        OffsetSpec::Offset(offset) => Start::Offset(offset),
        OffsetSpec::Timestamp(millis) => Start::Time(millis),
    }
}
