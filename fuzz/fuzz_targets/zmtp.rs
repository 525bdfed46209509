//! Any split of a ZeroMQ stream gives the same items, and each can be sent on unchanged.
#![no_main]

use salt_fuzz::{MAX_MESSAGE, Transcript, feed};
use salt_proto::frame::Decoded;
use salt_proto::frame::zmtp::{self, Control, Decoder, SocketType};

/// The longest route, in one frame.
const MAX_BUFFERED: usize = 2048 + 9;

fn read(stream: &[u8], chunk: usize) -> Transcript {
    let mut decoder = Decoder::new(MAX_MESSAGE);
    feed(stream, chunk, MAX_BUFFERED, |buffer| decoder.decode(buffer))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [steps, chunk, rest @ ..] = input else { return };
    // Most inputs start past the handshake, which is hard to guess.
    let handshake = [Control::Greeting { v3_1: true }, Control::Ready(SocketType::Req)];
    let mut stream: Vec<u8> =
        handshake.iter().take(usize::from(steps % 4)).flat_map(Control::encode).collect();
    stream.extend(rest);
    let whole = read(&stream, usize::MAX);
    assert_eq!(read(&stream, usize::from(*chunk) + 1), whole);

    let (mut again, mut kept) = (Vec::new(), Vec::new());
    for item in whole.items {
        match &item {
            Decoded::Control(command) => again.extend(command.encode()),
            Decoded::Message(route, payload) => {
                assert!(payload.len() <= MAX_MESSAGE);
                again.extend(zmtp::encode_prefix(route, payload.len()));
                again.extend(payload);
            }
            _ => continue,
        }
        kept.push(item);
    }
    assert_eq!(read(&again, usize::MAX), Transcript { items: kept, broken: false });
});
