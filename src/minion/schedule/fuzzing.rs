//! What the fuzz target `schedule` runs.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use salt_proto::Value;

use super::entry::Entry;

/// Reads an entry, and works out when it is due in a zone whose clocks are about to go back.
pub fn fuzz_schedule(written: &Value) {
    let Ok(entry) = Entry::parse("job", written, &[]) else { return };
    let (Ok(zone), Ok(now)) = (
        TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3"),
        "2026-10-25T00:30:00Z".parse::<Timestamp>(),
    ) else {
        unreachable!("both are valid")
    };
    let now = now.to_zoned_datetime(zone);
    entry.draw_splay();
    for due in entry.triggers.iter().filter_map(|trigger| trigger.next_after(&now)) {
        assert!(due > now);
        entry.windows.verdict(due.datetime(), true);
    }
}
