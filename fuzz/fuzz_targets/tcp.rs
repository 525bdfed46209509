//! Any split of a TCP stream gives the same frames, and a reply echoes its request's head.
#![no_main]

use salt_fuzz::{MAX_MESSAGE, Transcript, feed};
use salt_proto::frame::Decoded;
use salt_proto::frame::tcp::{self, Decoder};
use salt_proto::msgpack;

fn read(stream: &[u8], chunk: usize, limit: usize) -> Transcript {
    let mut decoder = Decoder::new(limit);
    // The frame's own overhead, and a token that is cut short.
    feed(stream, chunk, limit + 512 + 9, |buffer| decoder.decode(buffer))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [chunk, stream @ ..] = input else { return };
    let whole = read(stream, usize::MAX, MAX_MESSAGE);
    assert_eq!(read(stream, usize::from(*chunk) + 1, MAX_MESSAGE), whole);

    let repack = |packed: &[u8]| msgpack::pack(&msgpack::unpack(packed)?);
    for item in whole.items {
        let Decoded::Message(route, body) = item else { continue };
        assert!(body.len() <= MAX_MESSAGE);
        let reply =
            read(&tcp::encode(&route, &body).unwrap().concat(), usize::MAX, 4 * MAX_MESSAGE);
        let [Decoded::Message(echoed, again)] = &reply.items[..] else { panic!("{reply:?}") };
        assert_eq!(repack(again), repack(&body));
        assert!(*echoed == route || route == Default::default());

        let publish = read(&tcp::encode_publish(&body).unwrap(), usize::MAX, 4 * MAX_MESSAGE);
        let [Decoded::Message(_, again)] = &publish.items[..] else { panic!("{publish:?}") };
        assert_eq!(tcp::publish_envelope(again.clone()), body);
    }
});
