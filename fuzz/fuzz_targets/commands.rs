//! Any load is refused or read as each of Salt's commands and replies. A return that is kept packed
//! survives storing, and its value can be read as states and written as JSON.
#![no_main]

use bytes::Bytes;
use salt_proto::commands::*;
use salt_proto::{Command, Map, PackedMap, StateReport, Value, msgpack};

fn read<C: Command>(load: &PackedMap, reply: &Value) -> Option<C> {
    _ = C::LAYOUT.decode_reply::<C::Reply>(reply.clone());
    C::decode(load.clone()).ok()
}

fn check_return(returned: &PackedReturn) {
    let stored = returned.to_bytes().unwrap();
    let again = PackedReturn::from_bytes(stored).unwrap();
    assert_eq!((&again.jid, again.is_success()), (&returned.jid, returned.is_success()));
    assert_eq!(msgpack::pack(&again.unpack().value), msgpack::pack(&returned.unpack().value));
}

fn check_load(bytes: &Bytes, reply: &Value) {
    let Ok(load) = &unpack_load(bytes) else { return };
    if let Some(returned) = read::<PackedReturn>(load, reply) {
        check_return(&returned);
    }
    if let Some(batch) = read::<SyndicReturn>(load, reply) {
        batch.into_returns().flatten().for_each(|(_, returned)| check_return(&returned));
    }
    if let Some(request) = read::<MineGet>(load, reply) {
        _ = (request.target(), request.functions().count());
    }
    macro_rules! read_each {
        ($($command:ty)*) => { $(read::<$command>(load, reply);)* };
    }
    read_each! {
        JobReturn FireEvents PillarRequest RegisterResources MineUpdate MineDelete
        PeerPublish PeerRun GetPeerReturns RevokeKey
        ServeFile FileHash FileHashAndStat FileFind FileList SymlinkList FileRecv MasterTops
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(value) = msgpack::unpack(input) else { return };
    serde_json::from_str::<serde::de::IgnoredAny>(&value.to_json()).unwrap();
    _ = MineEntry::from_wire(value.clone());
    if let Ok(report) = StateReport::from_value(&value) {
        assert!(report.failed().count() == 0 || !report.is_success());
    }
    check_load(&Bytes::copy_from_slice(input), &value);

    // Any value also serves as the content of a good return and a good batch, which are hard to guess.
    let returned = Map::new().with("jid", "1").with("return", value.clone());
    let job =
        Map::new().with("__jid__", "1").with("return", Map::new().with("web1", value.clone()));
    for load in [
        returned.with("cmd", "_return"),
        Map::new().with("cmd", "_syndic_return").with("load", vec![job]),
    ] {
        if let Ok(packed) = msgpack::pack(&load.into()) {
            check_load(&packed.into(), &value);
        }
    }
});
