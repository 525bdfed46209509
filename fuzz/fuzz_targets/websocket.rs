//! Any split of a WebSocket stream gives the same items, within the size limit.
#![no_main]

use salt_fuzz::{MAX_MESSAGE, feed};
use salt_proto::frame::{Decoded, Error};

/// A whole message but for its end, and a control frame with the longest header.
const MAX_BUFFERED: usize = MAX_MESSAGE + 125 + 14;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [side, chunk, stream @ ..] = input else { return };
    let read = |chunk| {
        let mut decode = salt_transport::websocket_decoder(side % 2 == 0, MAX_MESSAGE);
        feed(stream, chunk, MAX_BUFFERED, |buffer| decode(buffer).map_err(|_| Error::Malformed("")))
    };
    let whole = read(usize::MAX);
    assert_eq!(read(usize::from(*chunk) + 1), whole);
    for item in whole.items {
        assert!(!matches!(item, Decoded::Message(_, payload) if payload.len() > MAX_MESSAGE));
    }
});
