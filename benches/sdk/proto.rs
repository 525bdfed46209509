use bytes::BytesMut;
use criterion::{Criterion, Throughput};
use salt_proto::frame::{Decoded, tcp, zmtp};
use salt_proto::target::{Nodegroups, Subject};
use salt_proto::{Map, Target, Value, msgpack};

/// Like the return of a highstate.
fn states(count: usize) -> Value {
    let state = |number: usize| {
        let result = Map::new()
            .with("name", format!("/etc/app/{number}.conf"))
            .with("changes", Map::new())
            .with("result", true)
            .with("comment", "File is in the correct state")
            .with("duration", 1.5)
            .with("__run_num__", number);
        (format!("file_|-{number}_|-/etc/app/{number}.conf_|-managed"), result)
    };
    (0..count).map(state).collect::<Map>().into()
}

pub(crate) fn msgpack(criterion: &mut Criterion) {
    let value = states(200);
    let packed = msgpack::pack(&value).unwrap();
    let mut group = criterion.benchmark_group("msgpack");
    group.throughput(Throughput::Bytes(packed.len() as u64));
    group.bench_function("pack", |b| b.iter(|| msgpack::pack(&value).unwrap()));
    group.bench_function("unpack", |b| b.iter(|| msgpack::unpack(&packed).unwrap()));
}

pub(crate) fn frames(criterion: &mut Criterion) {
    let packed =
        msgpack::pack(&Map::new().with("load", Value::Bytes(vec![0xff; 600])).into()).unwrap();
    let (packed, mut group) = (bytes::Bytes::from(packed), criterion.benchmark_group("frames"));
    let mut decoder = tcp::Decoder::new(1 << 20);
    group.bench_function("tcp", |b| {
        b.iter(|| {
            let frame = tcp::encode(&tcp::request_route(1), &packed).unwrap().concat();
            assert!(matches!(decoder.decode(&mut frame[..].into()), Ok(Decoded::Message(..))));
        });
    });
    let mut decoder = zmtp::Decoder::new(1 << 20);
    for step in
        [zmtp::Control::Greeting { v3_1: true }, zmtp::Control::Ready(zmtp::SocketType::Req)]
    {
        decoder.decode(&mut step.encode().into()).unwrap();
    }
    group.bench_function("zmtp", |b| {
        b.iter(|| {
            let mut frame =
                BytesMut::from(zmtp::encode_prefix(&zmtp::request_route(), packed.len()));
            frame.extend_from_slice(&packed);
            assert!(matches!(decoder.decode(&mut frame), Ok(Decoded::Message(..))));
        });
    });
}

pub(crate) fn targets(criterion: &mut Criterion) {
    let minion = |number: usize| {
        let role = ["web", "db"][number % 2];
        (format!("{role}{number}.example.org"), Map::new().with("os", "Debian").with("role", role))
    };
    let fleet: Vec<_> = (0..10_000).map(minion).collect();
    let mut group = criterion.benchmark_group("match 10,000 minions");
    for target in [
        Target::glob("web*.example.org"),
        Target::list(fleet.iter().step_by(2).map(|(id, _)| id)),
        Target::pcre(r"web\d+\."),
        Target::grain("role:web"),
        Target::compound("G@os:Debian and not db*"),
    ] {
        group.bench_function(target.tgt_type(), |b| {
            b.iter(|| {
                let matcher = target.compile(&Nodegroups::default()).unwrap();
                let matched = fleet
                    .iter()
                    .filter(|(id, grains)| matcher.matches(&Subject::new(id).grains(grains)));
                assert_eq!(matched.count(), 5000);
            });
        });
    }
}
