//! The times at which a scheduled job may run.

use jiff::civil::DateTime;
use serde::Deserialize;

use super::moment::Moment;

#[derive(Default)]
pub(super) struct Windows {
    pub(super) range: Option<Range>,
    pub(super) skipped: Option<Range>,
    pub(super) runs_after_skip: bool,
    pub(super) after: Option<Moment>,
    pub(super) until: Option<Moment>,
}

#[derive(Deserialize)]
pub(super) struct Range {
    start: Moment,
    end: Moment,
    #[serde(default)]
    invert: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Run,
    /// It runs as soon as it may.
    Wait,
    Skip,
    /// It is before `after`, or after `until`.
    Inactive,
}

impl Windows {
    pub(super) fn verdict(&self, now: DateTime, is_interval: bool) -> Verdict {
        let postponed_if = |waits| if waits { Verdict::Wait } else { Verdict::Skip };
        let today = |moment: Moment| moment.on(now.date());
        if self.after.is_some_and(|it| now <= today(it))
            || self.until.is_some_and(|it| now >= today(it))
        {
            Verdict::Inactive
        } else if self.range.as_ref().is_some_and(|range| !range.contains(now)) {
            postponed_if(is_interval)
        } else if self.skipped.as_ref().is_some_and(|range| range.contains(now)) {
            postponed_if(self.runs_after_skip)
        } else {
            Verdict::Run
        }
    }
}

impl Range {
    /// One that ends before it starts goes on past midnight, or past the end of the week.
    fn contains(&self, now: DateTime) -> bool {
        let is_inside = match (self.start.next_after(now), self.end.next_after(now)) {
            (Some(start), Some(end)) => end < start,
            (start, end) => start.is_none() && end.is_some(),
        };
        is_inside != self.invert
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;
    use crate::config::parse_yaml;

    fn range(yaml: &str) -> Option<Range> {
        parse_yaml(yaml).unwrap().decode().unwrap()
    }

    /// At 3:00, 12:00 and 23:00 on a Wednesday.
    fn verdicts(windows: &Windows, is_interval: bool) -> [Verdict; 3] {
        [3, 12, 23].map(|hour| {
            windows.verdict(jiff::civil::date(2030, 1, 2).at(hour, 0, 0, 0), is_interval)
        })
    }

    #[test]
    fn a_job_keeps_to_its_windows() {
        let within = |yaml| Windows { range: range(yaml), ..Windows::default() };
        assert_eq!(verdicts(&within("{start: 8am, end: 5pm}"), false), [Skip, Run, Skip]);
        assert_eq!(
            verdicts(&within("{start: 8am, end: 5pm, invert: true}"), true),
            [Run, Wait, Run]
        );
        assert_eq!(verdicts(&within("{start: 10pm, end: 4am}"), false), [Run, Skip, Run]);
        assert_eq!(
            verdicts(&within("{start: Monday 8am, end: Wednesday 5pm}"), false),
            [Run, Run, Skip]
        );
        assert_eq!(
            verdicts(&within("{start: 1/2/2030 8am, end: 1/2/2030 5pm}"), false),
            [Skip, Run, Skip]
        );

        let mut windows =
            Windows { skipped: range("{start: 11am, end: 1pm}"), ..Windows::default() };
        assert_eq!(verdicts(&windows, true), [Run, Skip, Run]);
        windows.runs_after_skip = true;
        [windows.after, windows.until] =
            ["1/2/2030 4am", "10pm"].map(|it| it.to_owned().try_into().ok());
        assert_eq!(verdicts(&windows, true), [Inactive, Wait, Inactive]);
    }
}
