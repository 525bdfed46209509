use std::collections::HashMap;

use bytes::Bytes;
use salt_proto::Value;
use salt_proto::msgpack::{self, Style};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::parts::{Parts, Unfinished};
use super::records::{self, Body, Datum, Entry, Event, Identity, MinionKeys, Secrets};
use super::seal::Sealer;
use super::{Action, Checkpoint, Decision, KeyDigest, KeyJournal, KeyRef};
use crate::config::ClusterConfig;
use crate::keys::{KeyRecord, KeyState, PrivateKey};

fn sealer(name: &str) -> Sealer {
    Sealer::new(&ClusterConfig::new(name, [""; 0], "5e".repeat(32).parse().unwrap()))
}

#[test]
fn a_record_opens_only_in_its_own_cluster_subject_and_version() {
    let own = sealer("prod").for_founding("first");
    let sealed = own.seal("key.a", 7, b"record").unwrap();
    assert_eq!(**own.open("key.a", 7, &sealed).unwrap(), *b"record");
    assert!(own.open("key.b", 7, &sealed).or(own.open("key.a", 8, &sealed)).is_none());
    for other in [sealer("test").for_founding("first"), sealer("prod").for_founding("second")] {
        assert!(other.open("key.a", 7, &sealed).is_none());
    }
    for index in 0..sealed.len() {
        let mut damaged = sealed.to_vec();
        damaged[index] ^= 1;
        assert!(
            own.open("key.a", 7, &damaged).or(own.open("key.a", 7, &sealed[..index])).is_none()
        );
    }
}

/// The parts of a record, in the order of their numbers.
fn split(text: &str) -> Vec<Bytes> {
    let parts = Parts::new(&text, 2).unwrap();
    let part = |number| {
        let mut part = Vec::new();
        parts.write(number, &mut part).unwrap();
        assert_eq!(part.len(), parts.size(number));
        part.into()
    };
    (0..parts.count).map(part).collect()
}

#[test]
fn the_parts_of_two_records_may_mix_and_repeat() {
    let (a, b, mut unfinished) = (split("four"), split("two"), Unfinished::default());
    let mut steps = Vec::new();
    for (sequence, part) in (1..).zip([&a[2], &b[1], &a[2], &a[1], &b[0], &a[0], &a[0]]) {
        let whole = unfinished.add(part.clone(), sequence, 0);
        let whole = whole.map(|(first, record)| (first, decode::<String>(&record)));
        steps.push((whole, unfinished.first_sequence()));
    }
    assert!(steps[..4].iter().all(|step| *step == (None, Some(1))));
    let [two, four] = [(2, "two"), (1, "four")].map(|(first, text)| Some((first, text.into())));
    assert_eq!(steps[4..], [(two, Some(1)), (four, None), (None, None)]);
}

#[test]
fn a_record_is_abandoned_by_the_times_in_the_stream() {
    let (parts, mut unfinished) = (split("two"), Unfinished::default());
    for (pause, is_whole) in [(299, true), (300, false)] {
        assert_eq!(unfinished.add(parts[1].clone(), 1, 1000), None);
        assert_eq!(unfinished.add(parts[0].clone(), 2, 1000 + pause).is_some(), is_whole);
    }
}

/// Decodes a record, and checks that it is written exactly as releases without `rmp-serde` write it.
fn decode<T: Serialize + DeserializeOwned>(encoded: &[u8]) -> T {
    let (record, mut earlier) = (records::decode::<T>(encoded).unwrap(), Vec::new());
    msgpack::pack_into(&mut earlier, &Value::encode(&record).unwrap(), Style::Bin).unwrap();
    assert_eq!(*records::encode(&record).unwrap(), earlier);
    record
}

/// The samples never change: a later format gets samples of its own.
#[test]
fn every_record_of_format_1_opens() {
    let root = sealer("prod");
    let (founded, mut opened) = (root.for_founding("f00d"), HashMap::new());
    for line in include_str!("samples/records-1").lines() {
        let [name, subject, sequence, sealed] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!()
        };
        let sealer = if name == "identity" { &root } else { &founded };
        let record = sealer.open(subject, sequence.parse().unwrap(), &hex::decode(sealed).unwrap());
        let record = match record.unwrap().to_vec() {
            record if subject.contains(".state.") => record,
            part => Unfinished::default().add(part.into(), 1, 0).unwrap().1.into(),
        };
        opened.insert(name, (subject, record));
    }

    let identity: Identity = decode(&opened["identity"].1);
    assert_eq!((&*identity.founding, &*identity.key_pair), ("f00d", "a PEM"));
    let secrets: Secrets = decode(&opened["secrets"].1);
    salt_crypto::SymmetricKey::import(&secrets.publish_key).unwrap();
    salt_crypto::EpochSecret::import(&secrets.epoch).unwrap();
    let keys: MinionKeys = decode(&opened["keys"].1);
    assert!(opened["keys"].0.ends_with(&founded.token("web1")));
    assert_eq!((keys.records()[0].state(), keys.revoked_at), (KeyState::Accepted, 2));
    let datum: Datum = decode(&opened["datum"].1);
    assert_eq!((&*datum.bank, datum.value.unpack::<Value>().unwrap()), ("minion", "data".into()));

    let body = |name: &str| decode::<Entry>(&opened[name].1).body;
    let (Body::Job(job), Body::Return(returned), Body::Heartbeat(heartbeat)) =
        (body("job"), body("return"), body("news"))
    else {
        panic!()
    };
    assert_eq!((job.serial, job.load.unpack::<Value>().unwrap()), (9, "load".into()));
    assert_eq!(returned.result.unpack::<Value>().unwrap(), "result".into());
    let [Event::SignIn { .. }, Event::Started { .. }, Event::Fired { .. }, Event::Delegated { .. }] =
        heartbeat.events[..]
    else {
        panic!()
    };
    assert!(heartbeat.presence[0].linked);

    let checkpoint = Checkpoint::parse(include_str!("samples/memo-1")).unwrap();
    assert_eq!(
        (&*checkpoint.name, &*checkpoint.founding, checkpoint.state, checkpoint.log),
        ("prod", "f00d", 3, 9)
    );
    assert_eq!((&*checkpoint.revocation.token, checkpoint.revocation.sequence), ("c0ffee", 2));
}

#[test]
fn a_checkpoint_of_format_2_opens() {
    let checkpoint = Checkpoint::parse(include_str!("samples/memo-2")).unwrap();
    let mut earlier = Checkpoint::parse(include_str!("samples/memo-1")).unwrap();
    assert_eq!(std::mem::replace(&mut earlier.revocation.nonce, 77), 0);
    assert_eq!(checkpoint, earlier);
}

#[test]
fn a_key_journal_of_format_1_opens() {
    let journal = KeyJournal::parse(include_bytes!("samples/key-journal-1")).unwrap();
    decode::<KeyJournal>(&include_bytes!("samples/key-journal-1")[1..]);
    let (known, unsent) = (&journal.minions["web1"], |id| &journal.unsent[id]);
    assert_eq!((journal.since, journal.folders.iter().flatten().count()), (5, 3));
    assert_eq!((known.files[0].key.state, known.files[0].modified), (KeyState::Accepted, 7));
    assert_eq!(unsent("gone").action, unsent("gone").before.clone().map(Action::Delete));
    assert!(unsent("gone").may_revoke() && unsent("gone").dropped_denied.is_some());
    let actions = ["accepted", "preseeded", "rejected"].map(|id| unsent(id).action.clone());
    let expected = [Action::Accept, Action::Preseed, Action::Reject];
    assert_eq!(actions, expected.map(|action| Some(action("a PEM".into()))));
}

fn two_keys() -> [KeyRecord; 2] {
    [(); 2].map(|()| {
        let key = PrivateKey::generate(2048).unwrap().public_key().clone();
        KeyRecord::new("web1".parse().unwrap(), KeyState::Accepted, key)
    })
}

#[test]
fn a_revoked_key_is_remembered_however_many_follow_it() {
    let [first, second] = two_keys();
    let mut keys = MinionKeys::new(first.id().clone(), 0);
    let mut version = 0..;
    let mut revoke = |keys: &mut MinionKeys, record: &KeyRecord| {
        for records in [vec![record.clone()], vec![]] {
            *keys = keys.replaced_by(&records, version.next().unwrap()).unwrap();
        }
    };
    revoke(&mut keys, &first);
    assert_eq!([&first, &second].map(|key| keys.was_revoked(&KeyDigest::of(key))), [true, false]);
    (0..1100).for_each(|_| revoke(&mut keys, &second));
    assert!(keys.was_revoked(&KeyDigest::of(&first)) && keys.revocations().count() == 1024);
}

#[test]
fn a_decision_that_is_sent_twice_changes_nothing_the_second_time() {
    let states = [KeyState::Pending, KeyState::Accepted, KeyState::Rejected];
    let held = two_keys().map(|key| states.map(|state| key.with_state(state))).concat();
    let held: Vec<_> = held.into_iter().map(Some).chain([None]).collect();
    let mut changes = 0;
    for (before, now) in held.iter().flat_map(|before| held.iter().map(move |now| (before, now))) {
        let empty = MinionKeys::new("web1".parse().unwrap(), 0);
        let keys = empty.replaced_by(now.as_slice(), 1).unwrap_or(empty);
        let (pem, before) = (held[0].as_ref().unwrap().to_pem(), before.as_ref().map(KeyRef::of));
        let moves = [Action::Accept, Action::Preseed, Action::Reject].map(|it| it(pem.clone()));
        for action in moves.into_iter().chain(before.clone().map(Action::Delete)) {
            let (before, action) = (before.clone(), Some(action));
            let decision = Decision { before, revoked_at: 0, action, dropped_denied: None };
            let Some(records) = decision.apply(&keys) else { continue };
            let Some(changed) = keys.replaced_by(&records, 2) else { continue };
            assert_eq!(decision.apply(&changed), Some(records), "{decision:?}");
            changes += 1;
        }
    }
    assert!(changes > 50, "{changes}");
}
