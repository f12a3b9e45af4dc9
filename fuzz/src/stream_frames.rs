//! The stream protocol: what a client sends to a node, and what a server delivers to our client.

use fairtail_stream_codec::fields::{Field, List};
use fairtail_stream_codec::request::{Command, Request};
use fairtail_stream_codec::{Chunk, Code, DEFAULT_MAX_PUBLISH_FRAME, amqp, split_frame};

/// The input is tried as one frame, which is easy to mutate, and as a connection's bytes.
pub fn check(input: &[u8]) -> bool {
    let mut rest = input;
    while let Ok(Some(frame)) = split_frame(rest, DEFAULT_MAX_PUBLISH_FRAME) {
        rest = &rest[4 + frame.len()..];
        check_request(frame);
    }
    if let Some(chunk) = Chunk::parse(input) {
        assert!(chunk.next_offset() >= chunk.first_offset);
        assert!(chunk.entries().map(|(entry, _)| entry.len()).sum::<usize>() <= chunk.data.len());
    }
    if let Some(body) = amqp::unwrap(input) {
        assert_eq!(amqp::unwrap(&amqp::wrap(&body)), Some(body));
    }
    check_request(input)
}

fn check_request(frame: &[u8]) -> bool {
    match Request::decode(frame) {
        Ok(Request::Publish { entries, .. }) => {
            // The server stores these with no further check, so none may be lost or empty.
            let declared = u32::from_be_bytes(frame[5..9].try_into().expect("four bytes"));
            let whole = entries.filter(|entry| entry.messages > 0 && entry.bytes.len() >= 4);
            assert_eq!(whole.count(), declared as usize);
        }
        Ok(Request::Command(_, _, command)) => check_lists(&command),
        Ok(_) => {}
        Err(fault) => {
            assert_eq!(fault.code, Code::UnknownFrame);
            return false;
        }
    }
    true
}

/// Lists are decoded again when they are iterated, and must then yield what they declared.
fn check_lists(command: &Command<'_>) {
    fn assert_whole<'a, T: Field<'a>>(list: &List<'a, T>) {
        assert_eq!(list.iter().count(), list.len());
    }
    match command {
        Command::ExchangeVersions(versions) => assert_whole(versions),
        Command::Create { arguments, .. } => assert_whole(arguments),
        Command::Metadata { streams } => assert_whole(streams),
        Command::Subscribe(subscribe) => assert_whole(&subscribe.properties),
        Command::CreateSuper { partitions, keys, arguments, .. } => {
            assert_whole(partitions);
            assert_whole(keys);
            assert_whole(arguments);
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use fairtail_stream_codec::{Frame, key};

    #[test]
    fn the_check_reaches_the_decoder() {
        let publish = Frame::new(key::PUBLISH).u8(0).u32(1).u64(7).u32(2).bytes(b"hi");
        let create = Frame::new(key::CREATE).u32(1).string("s").properties(&[("max-age", "1D")]);
        for frame in [publish, create] {
            crate::assert_reaches_decoder(super::check, &frame.finish()[4..]);
        }
    }
}
