//! Decodes a client's frames.

use fairtail_log::Payload;

use crate::IMPORT_VERSION;
use crate::code::{Code, CorrelationId, Fault, key};
use crate::fields::{FieldReader, List, MALFORMED};
use crate::offset::OffsetSpec;

pub type Properties<'a> = List<'a, (&'a str, &'a str)>;

pub enum Request<'a> {
    /// A command that gets a response, with its key and its correlation id.
    Command(u16, CorrelationId, Command<'a>),
    Publish {
        publisher: u8,
        /// Set by an import: a timestamp, and the first entry's offset.
        origin: Option<(u64, u64)>,
        entries: PublishEntries<'a>,
    },
    Credit {
        subscription: u8,
        credit: u16,
    },
    StoreOffset {
        consumer: &'a str,
        stream: &'a str,
        offset: u64,
    },
    Tune {
        max_frame: u32,
        heartbeat: u32,
    },
    ConsumerUpdateResponse(ConsumerUpdateResponse),
    Heartbeat,
}

pub enum Command<'a> {
    PeerProperties(Properties<'a>),
    SaslHandshake,
    SaslAuthenticate {
        mechanism: &'a str,
        data: &'a [u8],
    },
    Open {
        virtual_host: &'a str,
    },
    Close,
    /// Each command's key, with its lowest and highest version.
    ExchangeVersions(List<'a, (u16, (u16, u16))>),
    Create {
        stream: &'a str,
        arguments: Properties<'a>,
    },
    Delete {
        stream: &'a str,
    },
    Metadata {
        streams: List<'a, &'a str>,
    },
    DeclarePublisher {
        publisher: u8,
        name: &'a str,
        stream: &'a str,
    },
    DeletePublisher {
        publisher: u8,
    },
    QuerySequence {
        publisher: &'a str,
        stream: &'a str,
    },
    Subscribe(Subscribe<'a>),
    Stats {
        stream: &'a str,
    },
    CreateSuper {
        name: &'a str,
        partitions: List<'a, &'a str>,
        keys: List<'a, &'a str>,
        arguments: Properties<'a>,
    },
    DeleteSuper {
        name: &'a str,
    },
    /// Partitions, or Route if it has a routing key.
    Partitions {
        key: Option<&'a str>,
        super_stream: &'a str,
    },
    Unsubscribe {
        subscription: u8,
    },
    QueryOffset {
        consumer: &'a str,
        stream: &'a str,
    },
    ResolveOffsetSpec {
        stream: &'a str,
        start: OffsetSpec,
    },
    RaiseSequence {
        publisher: &'a str,
        stream: &'a str,
        sequence: u64,
    },
}

/// A client's response to ConsumerUpdate.
pub struct ConsumerUpdateResponse {
    pub correlation: CorrelationId,
    pub start: Option<OffsetSpec>,
}

pub struct Subscribe<'a> {
    pub subscription: u8,
    pub stream: &'a str,
    pub start: OffsetSpec,
    pub credit: u16,
    pub properties: Properties<'a>,
}

impl<'a> Request<'a> {
    pub fn decode(frame: &'a [u8]) -> Result<Self, Fault> {
        let mut fields = FieldReader(frame);
        let (key, version): (u16, u16) = fields.read()?;
        let request = match (key, version) {
            (key::PUBLISH, 1 | 2 | IMPORT_VERSION) => {
                let publisher = fields.read()?;
                let origin = (version == IMPORT_VERSION).then(|| fields.read()).transpose()?;
                let entries =
                    PublishEntries { count: fields.read()?, fields, has_filters: version > 1 };
                return entries.check().map(|()| Self::Publish { publisher, origin, entries });
            }
            (key::CREDIT, 1) => {
                Self::Credit { subscription: fields.read()?, credit: fields.read()? }
            }
            (key::STORE_OFFSET, 1) => Self::StoreOffset {
                consumer: fields.read()?,
                stream: fields.read()?,
                offset: fields.read()?,
            },
            (_, 1) if key & !key::RESPONSE == key::TUNE => {
                let (max_frame, heartbeat) = fields.read()?;
                Self::Tune { max_frame, heartbeat }
            }
            (_, 1) if key == key::CONSUMER_UPDATE | key::RESPONSE => {
                let (correlation, (_code, start)) = fields.read::<(_, (u16, _))>()?;
                // Some clients send an offset whatever the type.
                let _ = fields.read::<u64>();
                Self::ConsumerUpdateResponse(ConsumerUpdateResponse { correlation, start })
            }
            (key::HEARTBEAT, 1) => Self::Heartbeat,
            (_, 1) => Self::Command(key, fields.read()?, Command::decode(key, &mut fields)?),
            _ => return Err(Fault::new(Code::UnknownFrame, "the command's version is unknown")),
        };
        if fields.0.is_empty() { Ok(request) } else { Err(MALFORMED) }
    }
}

impl<'a> Command<'a> {
    fn decode(key: u16, fields: &mut FieldReader<'a>) -> Result<Self, Fault> {
        Ok(match key {
            key::PEER_PROPERTIES => Self::PeerProperties(fields.read()?),
            key::SASL_HANDSHAKE => Self::SaslHandshake,
            key::SASL_AUTHENTICATE => {
                Self::SaslAuthenticate { mechanism: fields.read()?, data: fields.read()? }
            }
            key::OPEN => Self::Open { virtual_host: fields.read()? },
            key::CLOSE => fields.read::<(u16, &str)>().map(|_| Self::Close)?,
            key::EXCHANGE_VERSIONS => Self::ExchangeVersions(fields.read()?),
            key::CREATE => Self::Create { stream: fields.read()?, arguments: fields.read()? },
            key::DELETE => Self::Delete { stream: fields.read()? },
            key::METADATA => Self::Metadata { streams: fields.read()? },
            key::DECLARE_PUBLISHER => Self::DeclarePublisher {
                publisher: fields.read()?,
                name: fields.read()?,
                stream: fields.read()?,
            },
            key::DELETE_PUBLISHER => Self::DeletePublisher { publisher: fields.read()? },
            key::QUERY_SEQUENCE => {
                Self::QuerySequence { publisher: fields.read()?, stream: fields.read()? }
            }
            key::SUBSCRIBE => Self::Subscribe(Subscribe {
                subscription: fields.read()?,
                stream: fields.read()?,
                start: fields.read::<Option<_>>()?.ok_or(MALFORMED)?,
                credit: fields.read()?,
                // Some clients leave an empty list out.
                properties: if fields.0.is_empty() {
                    FieldReader(&[0; 4]).read()?
                } else {
                    fields.read()?
                },
            }),
            key::STREAM_STATS => Self::Stats { stream: fields.read()? },
            key::CREATE_SUPER => Self::CreateSuper {
                name: fields.read()?,
                partitions: fields.read()?,
                keys: fields.read()?,
                arguments: fields.read()?,
            },
            key::DELETE_SUPER => Self::DeleteSuper { name: fields.read()? },
            key::ROUTE => {
                Self::Partitions { key: Some(fields.read()?), super_stream: fields.read()? }
            }
            key::PARTITIONS => Self::Partitions { key: None, super_stream: fields.read()? },
            key::UNSUBSCRIBE => Self::Unsubscribe { subscription: fields.read()? },
            key::QUERY_OFFSET => {
                Self::QueryOffset { consumer: fields.read()?, stream: fields.read()? }
            }
            key::RESOLVE_OFFSET_SPEC => {
                let stream = fields.read()?;
                let start = fields.read::<Option<_>>()?.ok_or(MALFORMED)?;
                fields.read::<Properties>()?;
                Self::ResolveOffsetSpec { stream, start }
            }
            key::RAISE_SEQUENCE => Self::RaiseSequence {
                publisher: fields.read()?,
                stream: fields.read()?,
                sequence: fields.read()?,
            },
            _ => return Err(Fault::new(Code::UnknownFrame, "the command is unknown")),
        })
    }
}

/// The messages and sub-batches of a Publish.
#[derive(Clone, Copy)]
pub struct PublishEntries<'a> {
    fields: FieldReader<'a>,
    count: u32,
    has_filters: bool,
}

pub struct PublishEntry<'a> {
    pub id: u64,
    /// The entry as a chunk stores it, with its size before it.
    pub bytes: &'a [u8],
    pub messages: u32,
    /// Empty if the message has no filter value.
    pub filter_value: &'a [u8],
}

impl PublishEntries<'_> {
    /// A malformed frame must store nothing, so it is walked once before it is used.
    fn check(mut self) -> Result<(), Fault> {
        while self.next().is_some() {}
        if self.count == 0 && self.fields.0.is_empty() { Ok(()) } else { Err(MALFORMED) }
    }
}

impl<'a> Iterator for PublishEntries<'a> {
    type Item = PublishEntry<'a>;

    #[inline]
    fn next(&mut self) -> Option<PublishEntry<'a>> {
        let left = self.count.checked_sub(1)?;
        let id = self.fields.read().ok()?;
        let mut filter_value = &[][..];
        if self.has_filters {
            let length: i16 = self.fields.read().ok()?;
            filter_value = self.fields.take_nullable(length.into()).ok()?;
        }
        let (size, messages) = Payload::measure_entry(self.fields.0).filter(|&(_, n)| n > 0)?;
        self.count = left;
        Some(PublishEntry { id, bytes: self.fields.take(size).ok()?, messages, filter_value })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_publish_is_refused_unless_it_is_exactly_whole() {
        let mut frame = vec![0, 2, 0, 1, 7, 0, 0, 0, 2];
        frame.extend([0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 2, b'h', b'i']);
        frame.extend([0, 0, 0, 0, 0, 0, 0, 2, 0x80, 0, 3, 0, 0, 0, 9, 0, 0, 0, 1, b'z']);
        let Ok(Request::Publish { publisher: 7, origin: None, entries }) = Request::decode(&frame)
        else {
            panic!("not a publish");
        };
        let entries: Vec<_> = entries.map(|e| (e.id, e.bytes.len(), e.messages)).collect();
        assert_eq!(entries, [(1, 6, 1), (2, 12, 3)]);
        assert!((0..frame.len()).all(|length| Request::decode(&frame[..length]).is_err()));
        frame.push(0);
        assert!(Request::decode(&frame).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 20_000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_frame_is_decoded_or_refused_as_unknown(
            response in prop::sample::select(&[0, 0, 0, 0x80u8]),
            key in 0..0x20u8,
            version in 1..3u8,
            rest in prop::collection::vec(prop_oneof![4 => Just(0u8), 2 => 0..4u8, 1 => any::<u8>()], 0..40),
        ) {
            if let Err(Fault { code, .. }) = Request::decode(&[&[response, key, 0, version], &rest[..]].concat()) {
                prop_assert_eq!(code, Code::UnknownFrame);
            }
        }
    }
}
