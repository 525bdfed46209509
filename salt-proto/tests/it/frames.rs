//! The TCP and ZeroMQ codecs, on seeded streams that are split anywhere.

use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use salt_proto::frame::zmtp::{Control, SocketType};
use salt_proto::frame::{Decoded, Error, Route, tcp, zmtp};
use salt_proto::msgpack::{self, Style};
use salt_proto::{Map, Value};

const LIMIT: usize = 2000;
const SEEDS: u64 = 400;
/// The most that a decoder may hold beyond its limit: a TCP frame's head.
const SLACK: usize = 512;

type Decode = Box<dyn FnMut(&mut BytesMut) -> Result<Decoded, Error>>;

fn tcp_decoder() -> Decode {
    let mut decoder = tcp::Decoder::new(LIMIT);
    Box::new(move |input| decoder.decode(input))
}

fn zmtp_decoder() -> Decode {
    let mut decoder = zmtp::Decoder::new(LIMIT);
    Box::new(move |input| decoder.decode(input))
}

/// Feeds the stream in random pieces, checking that the decoder never holds or asks for too much.
fn feed(mut decode: Decode, mut stream: &[u8], random: &mut Rng) -> Result<Vec<Decoded>, Error> {
    let (mut input, mut found) = (BytesMut::new(), Vec::new());
    let longest = 1 << random.usize(0..13);
    while !stream.is_empty() {
        let piece = stream.split_off(..random.usize(1..=longest).min(stream.len())).unwrap();
        input.extend_from_slice(piece);
        loop {
            match decode(&mut input)? {
                Decoded::Incomplete(wanted) => {
                    break assert!(wanted.max(input.len()) <= LIMIT + SLACK + 64);
                }
                decoded => found.push(decoded),
            }
        }
    }
    Ok(found)
}

fn bytes(random: &mut Rng) -> Vec<u8> {
    let edges = [0, 31, 32, 255, 256, LIMIT - 3, LIMIT - 2, LIMIT, LIMIT + 1, LIMIT * 3];
    let len = if random.bool() { random.usize(..300) } else { random.choice(edges).unwrap() };
    (0..len).map(|_| random.u8(0xf8..)).collect()
}

fn value(random: &mut Rng, depth: usize) -> Value {
    match random.u8(..if depth < 3 { 6 } else { 4 }) {
        0 => Value::Nil,
        1 => (random.i64(..) >> random.u8(..64)).into(),
        2 => "ž".repeat(random.usize(..20)).into(),
        3 => Value::Ext(78, vec![b'1'; random.usize(..20)]),
        4 => Value::List((0..random.usize(..6)).map(|_| value(random, depth + 1)).collect()),
        _ => Map::new().with("a", value(random, depth + 1)).with("b", random.f64()).into(),
    }
}

fn tcp_stream(random: &mut Rng) -> (Vec<u8>, Vec<(u64, Option<Bytes>)>) {
    let (mut stream, mut expected) = (Vec::new(), Vec::new());
    for _ in 0..6 {
        let body = if random.bool() { Value::Bytes(bytes(random)) } else { value(random, 0) };
        let (id, mut packed) = (random.u64(..), Vec::new());
        msgpack::pack_into(&mut packed, &body, Style::Bin).unwrap();
        stream
            .extend(tcp::encode(&tcp::request_route(id), &packed.clone().into()).unwrap().concat());
        expected.push((id, (packed.len() <= LIMIT).then(|| packed.into())));
    }
    (stream, expected)
}

fn zmtp_stream(random: &mut Rng) -> (Vec<u8>, Vec<Decoded>) {
    let opening = [Control::Greeting { v3_1: random.bool() }, Control::Ready(SocketType::Req)];
    let mut stream: Vec<_> = opening.iter().flat_map(Control::encode).collect();
    let mut expected = opening.map(Decoded::Control).to_vec();
    for _ in 0..6 {
        let topic = Bytes::from(vec![7; random.usize(..300)]);
        let commands = [Control::Ping("ctx".into()), Control::Subscribe(topic.clone())];
        let command = random.choice(commands).unwrap();
        stream.extend(command.encode());
        expected.push(Decoded::Control(command));

        let routes = [Route::default(), zmtp::request_route(), zmtp::topic_route(&topic)];
        let (route, payload) = (random.choice(routes).unwrap(), bytes(random));
        stream.extend(zmtp::encode_prefix(&route, payload.len()));
        stream.extend(&payload);
        expected.push(match payload.len() {
            len if len > LIMIT => Decoded::Oversized(route, len as u64),
            _ => Decoded::Message(route, payload.into()),
        });
    }
    (stream, expected)
}

#[test]
fn tcp_frames_decode_however_the_bytes_are_split() {
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        let (stream, expected) = tcp_stream(random);
        let found =
            feed(tcp_decoder(), &stream, random).unwrap().into_iter().map(
                |decoded| match decoded {
                    Decoded::Message(route, body) => (tcp::request_id(&route).unwrap(), Some(body)),
                    Decoded::Oversized(route, _) => (tcp::request_id(&route).unwrap(), None),
                    other => panic!("seed {seed}: {other:?}"),
                },
            );
        assert_eq!(found.collect::<Vec<_>>(), expected, "seed {seed}");
    }
}

#[test]
fn zmtp_frames_decode_however_the_bytes_are_split() {
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        let (stream, expected) = zmtp_stream(random);
        assert_eq!(feed(zmtp_decoder(), &stream, random).unwrap(), expected, "seed {seed}");
    }
}

#[test]
fn damaged_streams_stay_within_the_limit_and_never_panic() {
    let mut refused = [0, 0];
    for seed in 0..SEEDS * 3 {
        let random = &mut Rng::with_seed(seed);
        let cases =
            [(tcp_decoder(), tcp_stream(random).0), (zmtp_decoder(), zmtp_stream(random).0)];
        for ((decoder, mut stream), refused) in cases.into_iter().zip(&mut refused) {
            for _ in 0..random.usize(1..8) {
                let at = random.usize(..stream.len().min(400));
                stream[at] = random.u8(..);
            }
            *refused += u64::from(feed(decoder, &stream, random).is_err());
        }
    }
    assert!(refused.iter().all(|count| *count > SEEDS / 2), "{refused:?}");
}

fn after_handshake(frames: &[u8]) -> Result<Vec<Decoded>, Error> {
    let opening = [Control::Greeting { v3_1: true }, Control::Ready(SocketType::Sub)];
    let stream = [&opening[0].encode(), &opening[1].encode(), frames].concat();
    Ok(feed(zmtp_decoder(), &stream, &mut Rng::with_seed(0))?.split_off(2))
}

#[test]
fn a_huge_length_is_refused_from_its_header_alone() {
    let tcp = |frame: &[u8]| feed(tcp_decoder(), frame, &mut Rng::with_seed(0));
    for outcome in [
        tcp(b"\x82\xa4head\x80\xa4body\xc6\xff\xff\xff\xff"),
        tcp(b"\x82\xa4head\x80\xa4body\xdd\xff\xff\xff\xff"),
        after_handshake(b"\x02\0\0\0\x01\0\0\0\0"),
        after_handshake(b"\x02\xff\xff\xff\xff\xff\xff\xff\xff"),
    ] {
        assert!(matches!(outcome, Err(Error::TooLarge { limit: LIMIT, .. })), "{outcome:?}");
    }
}

#[test]
fn endless_leading_frames_and_huge_commands_are_refused() {
    for frames in
        [&b"\x01\0".repeat(2000)[..], b"\x03\0\0\0\0\0\x01\0\0", b"\x06\0\0\0\0\0\x01\0\0"]
    {
        assert!(matches!(after_handshake(frames), Err(Error::Malformed(_))));
    }
}

#[test]
fn a_heartbeat_may_come_between_the_frames_of_a_message() {
    assert_eq!(
        after_handshake(b"\x01\0\x04\x07\x04PING\0\0\0\x02hi").unwrap(),
        [
            Decoded::Control(Control::Ping(Bytes::new())),
            Decoded::Message(zmtp::request_route(), "hi".into())
        ]
    );
}

#[test]
fn ciphertext_becomes_bin_on_tcp_and_text_stays_text() {
    let frame =
        |packed: &'static [u8]| tcp::encode(&Route::default(), &packed.into()).unwrap().concat();
    assert_eq!(
        frame(b"\x92\xa2ok\xa2\xff\xfe"),
        b"\x82\xa4head\x80\xa4body\x92\xa2ok\xc4\x02\xff\xfe"
    );
    assert_eq!(frame(b"\xa2\xff\xfe"), b"\x82\xa4head\x80\xa4body\xc4\x02\xff\xfe");
    assert_eq!(frame(b"\xa2ok"), b"\x82\xa4head\x80\xa4body\xa2ok");
}

#[test]
fn only_one_whole_value_is_framed_for_tcp() {
    for packed in [&b""[..], b"\x92\x01", b"\x01\x02", b"\xa5abc"] {
        assert!(tcp::encode(&Route::default(), &packed.into()).is_err(), "{packed:?}");
    }
}

#[test]
fn notices_survive_the_wire_and_bad_ones_are_refused() {
    use salt_proto::frame::notice::{Notice, Proof, Ticket};
    let proof = Proof::new("žluť".parse().unwrap(), vec![0xff; 32].into(), "text".into());
    for notice in [
        Notice::Challenge(Bytes::new()),
        Notice::Prove(Ticket(u64::MAX), proof),
        Notice::Verdict(Ticket(0), true),
        Notice::Withdraw(Ticket(7)),
        Notice::Address { tickets: vec![Ticket(1), Ticket(1 << 40)], anonymous: true },
    ] {
        let packed = notice.pack();
        assert!(Notice::is_notice(&packed));
        assert!((0..packed.len()).all(|len| Notice::unpack(&packed[..len]).is_err()));
        assert_eq!(Notice::unpack(&packed), Ok(Some(notice)));
    }
    let read = |fields: Vec<Value>| Notice::unpack(&msgpack::pack(&fields.into()).unwrap());
    assert_eq!(read(vec!["later".into(), 1.into()]), Ok(None));
    for fields in [
        vec!["challenge".into(), "x".repeat(257).into()],
        vec!["prove".into(), 1.into(), "../id".into(), "".into(), "".into()],
        vec!["address".into(), "odd".into(), true.into()],
        vec!["withdraw".into(), (-1).into()],
    ] {
        read(fields).unwrap_err();
    }
}
