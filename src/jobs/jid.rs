use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use salt_proto::Jid;

/// Makes jids as Salt does, from the UTC time, but never the same one twice: a minion would take
/// the second job for a repeat.
#[derive(Debug, Default)]
pub(crate) struct JidSource(Mutex<Clock>);

#[derive(Debug, Default)]
struct Clock {
    last: Timestamp,
    /// This member's index, and the number of members. It uses only the microseconds for which
    /// `microsecond % count == index`.
    share: Option<(i64, i64)>,
}

impl JidSource {
    /// Avoids the jids of a cluster's other members, each of which has another `index`.
    #[cfg(feature = "nats")]
    pub(crate) fn share(&self, index: usize, count: usize) {
        self.0.lock().share = Some((index as i64, count.max(1) as i64));
    }

    pub(crate) fn next(&self) -> Jid {
        let Clock { last, share } = &mut *self.0.lock();
        let after_last = last.checked_add(SignedDuration::from_micros(1)).unwrap_or(*last);
        *last = Timestamp::now().max(after_last);
        if let Some((index, count)) = *share {
            let wait = (index - last.as_microsecond()).rem_euclid(count);
            *last = last.checked_add(SignedDuration::from_micros(wait)).unwrap_or(*last);
        }
        let utc = Offset::UTC.to_datetime(*last);
        let parts = [utc.month(), utc.day(), utc.hour(), utc.minute(), utc.second()];
        let year = u128::from(utc.year().unsigned_abs());
        let second =
            parts.iter().fold(year, |digits, part| digits * 100 + u128::from(part.unsigned_abs()));
        Jid::from(second * 1_000_000 + u128::from(utc.subsec_nanosecond().unsigned_abs() / 1000))
    }
}
