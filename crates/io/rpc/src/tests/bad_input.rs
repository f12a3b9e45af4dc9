//! A peer that breaks the protocol loses its connection, with the cause.

use std::future::pending;

use prost::Message;
use tokio::io::AsyncWriteExt;

use super::test_network::MIB;
use crate::proto::{CallHeader, FragmentHeader, FrameKind};
use crate::{IncomingCall, call, decode_frames, encode_frame};

fn frame(kind: FrameKind, call: u64, body: &[u8]) -> Vec<u8> {
    encode_frame(kind as u8, call, body)
}

fn open(call: u64) -> Vec<u8> {
    let header = CallHeader { method: 1, log: 1, window: 100 };
    frame(FrameKind::Open, call, &header.encode_length_delimited_to_vec())
}

fn announce(call: u64, length: usize) -> Vec<u8> {
    let header = FragmentHeader { kind: FrameKind::Response.into(), length: length as u64 };
    frame(FrameKind::FragmentHeader, call, &header.encode_to_vec())
}

#[tokio::test(start_paused = true)]
async fn a_callee_closes_the_connection_of_a_caller_that_breaks_a_rule() {
    let message = frame(FrameKind::Message, 1, &[0; 100]);
    let fragment = frame(FrameKind::Fragment, 1, &[0; 200_000]);
    for (frames, cause) in [
        (vec![open(1), message.clone(), message], "overrun its window"),
        (vec![open(1), open(1)], "id is in use"),
        (vec![fragment.clone()], "belongs to no message"),
        (vec![announce(1, 300_000), fragment.clone(), fragment], "longer than was announced"),
        (vec![announce(1, MIB), announce(1, MIB)], "before it finished the last"),
        (vec![announce(1, usize::MAX)], "too small or too large"),
        ((1..=3).map(|call| announce(call, 100 * MIB)).collect(), "too many large messages"),
        (vec![frame(FrameKind::Request, 1, &vec![0; MIB])], "a frame is too large"),
        (vec![frame(FrameKind::Response, 1, &[])], "does not belong on this connection"),
        (vec![encode_frame(200, 1, &[])], "does not belong on this connection"),
    ] {
        let (mut caller, callee) = tokio::io::duplex(2 * MIB);
        caller.write_all(&frames.concat()).await.unwrap();
        let hold = async |_call: IncomingCall| pending().await;
        let error = call::serve(Box::new(callee), hold).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}, and not: {cause}");
    }
}

#[test]
fn every_truncation_and_every_flipped_bit_of_a_frame_is_an_error() {
    let valid = open(1);
    decode_frames(&valid).unwrap();
    for length in 1..valid.len() {
        assert!(decode_frames(&valid[..length]).is_err(), "{length} bytes");
    }
    for bit in 0..8 * valid.len() {
        let mut damaged = valid.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(decode_frames(&damaged).is_err(), "bit {bit}");
    }
}
