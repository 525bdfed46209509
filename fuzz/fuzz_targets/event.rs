//! Any split of an event stream gives the same frames, and an event survives both framings.
#![no_main]

use salt_fuzz::{MAX_MESSAGE, Transcript, feed};
use salt_proto::frame::Decoded;
use salt_proto::frame::event::{self, Decoder};

fn read(stream: &[u8], chunk: usize, limit: usize) -> Transcript {
    let mut decoder = Decoder::new(limit);
    // The frame's own overhead, and a token that is cut short.
    feed(stream, chunk, limit + 512 + 9, |buffer| decoder.decode(buffer))
}

fn check_body(body: &[u8]) {
    let mixed = [true, false, true].map(|prefix| event::encode(body, prefix).unwrap()).concat();
    let Transcript { items, broken } = read(&mixed, 7, body.len() + 5);
    assert!(!broken && items.len() == 3);
    assert!(items.iter().all(|item| matches!(item, Decoded::Message(_, again) if again == body)));

    // Compared when packed, because NaN does not equal itself.
    let repack =
        |body: &[u8]| event::unpack(body).map(|event| event::pack(&event.tag, &event.data));
    if let Ok(packed) = repack(body) {
        let packed = packed.unwrap();
        assert_eq!(repack(&packed), Ok(Ok(packed)));
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [chunk, stream @ ..] = input else { return };
    let whole = read(stream, usize::MAX, MAX_MESSAGE);
    assert_eq!(read(stream, usize::from(*chunk) + 1, MAX_MESSAGE), whole);
    check_body(stream);
});
