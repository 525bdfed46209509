//! The local times in a schedule, such as `5:00pm`, `Monday 8am` or `2030-01-31T14:00:00`.

use jiff::civil::{Date, DateTime, Time, Weekday};
use jiff::fmt::strtime;
use salt_proto::Excerpt;
use serde::Deserialize;

const DATES: [&str; 7] =
    ["%Y-%m-%d", "%m/%d/%Y", "%Y/%m/%d", "%B %d %Y", "%b %d %Y", "%d %B %Y", "%d %b %Y"];
const TIMES: [&str; 5] = ["%I:%M:%S%p", "%I:%M%p", "%I%p", "%H:%M:%S", "%H:%M"];

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Moment {
    day: Day,
    time: Time,
}

#[derive(Clone, Copy)]
enum Day {
    Each,
    Weekly(Weekday),
    Once(Date),
}

impl Moment {
    /// What it means on this day: a day of the week is the next such day, or this one.
    pub(super) fn on(self, today: Date) -> DateTime {
        let date = match self.day {
            Day::Each => today,
            Day::Weekly(weekday) => {
                today.saturating_add(jiff::Span::new().days(weekday.since(today.weekday())))
            }
            Day::Once(date) => date,
        };
        date.to_datetime(self.time)
    }

    pub(super) fn next_after(self, now: DateTime) -> Option<DateTime> {
        [now.date(), now.date().tomorrow().ok()?]
            .into_iter()
            .map(|day| self.on(day))
            .find(|it| *it > now)
    }
}

impl From<DateTime> for Moment {
    fn from(time: DateTime) -> Self {
        Self { day: Day::Once(time.date()), time: time.time() }
    }
}

impl TryFrom<String> for Moment {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // Parsing would drop an offset, and so give another time.
        let has_offset = text.split(['T', ' ']).skip(1).any(|it| it.contains(['+', '-']));
        let words: Vec<_> = text
            .split(|c: char| c.is_whitespace() || c == ',')
            .filter(|word| !word.is_empty())
            .collect();
        let split_at = |at| {
            let (day, time) = words.split_at_checked(at)?;
            Some(Self { day: parse_day(&day.join(" "))?, time: parse_time(&time.concat())? })
        };
        let iso = text.parse::<DateTime>().ok().filter(|_| !has_offset).map(Self::from);
        let moment = iso
            .or_else(|| (0..=words.len().min(3)).find_map(split_at))
            .filter(|_| !words.is_empty());
        moment.ok_or_else(|| format!("cannot read {} as a time", Excerpt::of(&text)))
    }
}

fn parse_day(text: &str) -> Option<Day> {
    let weekday =
        || ["%A", "%a"].iter().find_map(|format| strtime::parse(format, text).ok()?.weekday());
    let date = || {
        DATES
            .iter()
            .find_map(|format| Date::strptime(format, text).ok().filter(|it| it.year() > 1000))
    };
    if text.is_empty() {
        Some(Day::Each)
    } else {
        weekday().map(Day::Weekly).or_else(|| date().map(Day::Once))
    }
}

fn parse_time(text: &str) -> Option<Time> {
    let time = || TIMES.iter().find_map(|format| Time::strptime(format, text).ok());
    if text.is_empty() { Some(Time::MIN) } else { time() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_write_them() {
        // A Wednesday.
        let now: DateTime = "2030-01-02T12:00".parse().unwrap();
        for (text, next) in [
            ("5:00pm", Some("2030-01-02T17:00")),
            ("5 PM", Some("2030-01-02T17:00")),
            ("Wednesday\u{a0}5:00\u{202f}PM", Some("2030-01-02T17:00")),
            ("08:30", Some("2030-01-03T08:30")),
            ("12:00am", Some("2030-01-03T00:00")),
            ("Monday 5:00pm", Some("2030-01-07T17:00")),
            ("wed 1pm", Some("2030-01-02T13:00")),
            ("Wednesday 12:00", Some("2030-01-09T12:00")),
            ("Friday", Some("2030-01-04T00:00")),
            ("12/31/2030 11:59pm", Some("2030-12-31T23:59")),
            ("March 3, 2031 14:00:05", Some("2031-03-03T14:00:05")),
            ("2030-02-01 9:00am", Some("2030-02-01T09:00")),
            ("2030-02-01T09:00:00", Some("2030-02-01T09:00")),
            ("2029-02-01T09:00:00", None),
        ] {
            let found = Moment::try_from(text.to_owned()).unwrap().next_after(now);
            assert_eq!(found, next.map(|it| it.parse().unwrap()), "{text}");
        }
        for text in ["", "noon", "25:00", "2030-02-01T09:00:00+02:00", "5pm UTC"] {
            assert!(Moment::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
