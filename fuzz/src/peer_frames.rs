//! The protocol between nodes: frames, their reassembly, and the messages in them.

use fairtail_rpc::{decode_frames, encode_frame};

/// The input is tried as a connection's bytes. A mutation would rarely pass the checksum that way,
/// so it is also read as a list of frames, which are then encoded with valid checksums:
///
/// ```text
/// kind u8 | tag u8 | length u8 | body
/// ```
pub fn check(input: &[u8]) -> bool {
    let _ = decode_frames(input);
    let mut connection = Vec::new();
    let mut rest = input;
    while let [kind, tag, length, tail @ ..] = rest {
        let body;
        (body, rest) = tail.split_at(tail.len().min((*length).into()));
        connection.extend(encode_frame(*kind, (*tag).into(), body));
    }
    decode_frames(&connection).is_ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_check_reaches_the_decoder() {
        // A Raft append to log 1, from replica 2 to replica 3 in term 1, and then a window update.
        let raft = [3, 0, 10, 0x08, 1, 0x10, 2, 0x18, 3, 0x20, 1, 0x28, 1];
        let window_update = [9, 1, 2, 0x08, 100];
        crate::assert_reaches_decoder(super::check, &[&raft[..], &window_update].concat());
    }
}
