//! When a scheduled job is due.

use std::time::Duration;

use croner::Cron;
use croner::parser::CronParser;
use jiff::ZonedDateTime;
use jiff::civil::DateTime;
use salt_proto::Excerpt;
use tokio::time::sleep;

use super::moment::Moment;
use crate::Failure;
use crate::runtime::tasks::FOREVER;

/// Salt looks at its schedule no more often.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// How often a long wait looks at the clock, which may be set, and runs on while the host sleeps.
const CLOCK_CHECK: Duration = Duration::from_mins(1);

pub(super) enum Trigger {
    Every(Duration),
    Cron(Box<Cron>),
    At(Vec<Moment>),
}

impl Trigger {
    pub(super) fn every(interval: Duration) -> Self {
        Self::Every(interval.clamp(MIN_INTERVAL, FOREVER))
    }

    pub(super) fn cron(expression: &str) -> Result<Self, Failure> {
        let mut fields: Vec<_> = expression.split_whitespace().collect();
        // Salt has the seconds in a sixth field, and the parser in the first.
        if let Some(fields) = fields.get_mut(..6) {
            fields.rotate_right(1);
        }
        let cron = CronParser::builder().sloppy_ranges(true).build().parse(&fields.join(" "));
        Ok(Self::Cron(
            cron.map_err(|error| format!("invalid `cron` {}: {error}", Excerpt::of(expression)))?
                .into(),
        ))
    }

    /// Waits until the job is next due, and gives that local time. `None` if it never is.
    pub(super) async fn next(&self) -> Option<DateTime> {
        if let Self::Every(interval) = self {
            sleep(*interval).await;
            return Some(ZonedDateTime::now().datetime());
        }
        let mut due = self.next_after(&ZonedDateTime::now())?;
        loop {
            let now = ZonedDateTime::now();
            match Duration::try_from(now.duration_until(&due)) {
                Ok(left) if !left.is_zero() => {
                    // If the clock was set back, an earlier time may now lie ahead.
                    due = self.next_after(&now)?.min(due);
                    sleep(left.min(CLOCK_CHECK)).await;
                }
                _ => return Some(due.datetime()),
            }
        }
    }

    pub(super) fn next_after(&self, now: &ZonedDateTime) -> Option<ZonedDateTime> {
        match self {
            Self::Every(interval) => now.checked_add(*interval).ok(),
            Self::Cron(cron) => {
                let whole_second = now.with().subsec_nanosecond(0).build().ok()?;
                cron.find_next_occurrence(&whole_second, false).ok()
            }
            Self::At(moments) => {
                let zoned = |time: DateTime| time.to_zoned_datetime(now.time_zone().clone()).ok();
                let next = |moment: &Moment| {
                    // In the hour that is repeated in autumn, the next local time may have passed.
                    let times = std::iter::successors(moment.next_after(now.datetime()), |it| {
                        moment.next_after(*it)
                    });
                    times.filter_map(zoned).find(|time| time > now)
                };
                moments.iter().filter_map(next).min()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    fn times(trigger: &Trigger, from: &str) -> Vec<String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let start = from.parse::<DateTime>().unwrap().to_zoned_datetime(zone).unwrap();
        let times = std::iter::successors(Some(start), |now| trigger.next_after(now));
        times.skip(1).take(2).map(|time| time.strftime("%m-%d %T").to_string()).collect()
    }

    #[test]
    fn cron_is_read_as_salt_reads_it() {
        for (expression, expected) in [
            ("*/15 * * * *", ["01-02 12:15:00", "01-02 12:30:00"]),
            ("5/20 * * * *", ["01-02 12:05:00", "01-02 12:25:00"]),
            ("0 3 * * sun", ["01-06 03:00:00", "01-13 03:00:00"]),
            ("0 3 4 * 7", ["01-04 03:00:00", "01-06 03:00:00"]),
            ("* * * * * */20", ["01-02 12:00:20", "01-02 12:00:40"]),
            ("@daily", ["01-03 00:00:00", "01-04 00:00:00"]),
        ] {
            let trigger = Trigger::cron(expression).unwrap();
            assert_eq!(times(&trigger, "2030-01-02T12:00:00.5"), expected, "{expression}");
        }
    }

    #[test]
    fn a_daily_job_runs_once_on_the_days_when_the_clocks_change() {
        let at = Trigger::At(vec!["2:30am".to_owned().try_into().unwrap()]);
        for trigger in [Trigger::cron("30 2 * * *").unwrap(), at] {
            assert_eq!(times(&trigger, "2030-10-27T00:00"), ["10-27 02:30:00", "10-28 02:30:00"]);
            let spring = times(&trigger, "2030-03-31T00:00");
            assert!(
                spring[0].starts_with("03-31 03:") && spring[1] == "04-01 02:30:00",
                "{spring:?}"
            );
        }
    }
}
