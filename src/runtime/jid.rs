//! Making jids, and reading their times.

use std::time::SystemTime;

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use salt_proto::Jid;
use salt_transport::lock::Mutex;

/// Ends the jid of a ping by which a master finds who is there. Salt's `unique_jid` puts a process
/// id here, which is never zero.
const ROLL_CALL_SUFFIX: &str = "_0";

/// Whether the job is such a ping. Neither it nor its returns are stored or announced.
pub(crate) fn is_roll_call(jid: &Jid) -> bool {
    jid.as_str().strip_suffix(ROLL_CALL_SUFFIX).is_some_and(|time| time.len() == 20)
}

/// When a jid was made, if it is one of Salt's usual ones.
pub(crate) fn time_of(jid: &Jid) -> Option<SystemTime> {
    let digits = jid.as_str().split('_').next().filter(|digits| digits.len() == 20)?;
    let number = |range: std::ops::Range<usize>| digits.get(range)?.parse::<i32>().ok();
    let two = |at| i8::try_from(number(at..at + 2)?).ok();
    let (year, nanos) = (i16::try_from(number(0..4)?).ok()?, number(14..20)? * 1000);
    let time = DateTime::new(year, two(4)?, two(6)?, two(8)?, two(10)?, two(12)?, nanos).ok()?;
    Offset::UTC.to_timestamp(time).ok()?.try_into().ok()
}

/// A job's start or end as Salt writes it, in UTC: `2026, Jan 31 23:59:59.000000`.
pub(crate) fn format_time(time: SystemTime) -> String {
    Timestamp::try_from(time).unwrap_or_default().strftime("%Y, %b %d %H:%M:%S%.6f").to_string()
}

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

    pub(crate) fn next_roll_call(&self) -> Jid {
        let jid = self.next();
        Jid::new(format!("{jid}{ROLL_CALL_SUFFIX}")).unwrap_or(jid)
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
