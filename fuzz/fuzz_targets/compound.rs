//! A compound target selects the same minions after travelling, never the ones that its negation
//! selects, and reads no data that it does not ask for.
#![no_main]

use salt_proto::target::{Nodegroups, Subject};
use salt_proto::{Map, Target};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(text) = str::from_utf8(input) else { return };
    let (expression, id) = text.split_once('\n').unwrap_or((text, "web1"));
    let groups = Nodegroups::default().with("a", "web1 db1").with("b", "( N@a or G@os:D* )");
    let target = Target::compound(expression);
    let matcher = match target.compile(&groups) {
        Ok(matcher) => matcher,
        Err(error) => return assert!(!error.to_string().contains(char::is_control)),
    };
    let data = Map::new().with("os", "Debian").with("ipv4", vec!["10.0.0.1"]);
    let data = data.with("a", vec![Map::new().with("b", id).with(1, 1.5).with("c", true)]);
    let subject = Subject::new(id).grains(&data).pillar(&data);
    let selected = matcher.matches(&subject);

    if !matcher.needs_grains() {
        assert_eq!(matcher.matches(&Subject::new(id).pillar(&data)), selected);
    }
    if !matcher.needs_pillar() {
        assert_eq!(matcher.matches(&Subject::new(id).grains(&data)), selected);
    }

    let sent = target.expand(&groups).unwrap();
    let received = Target::from_wire(&sent.tgt(), sent.tgt_type(), sent.delimiter()).unwrap();
    assert_eq!(received.compile(&Nodegroups::default()).unwrap().matches(&subject), selected);

    if let Ok(negation) = Target::compound(format!("not ( {expression} )")).compile(&groups) {
        assert!(!(selected && negation.matches(&subject)));
    }
});
