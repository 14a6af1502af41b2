//! Cron schedules, each in its own time zone.

use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::{Timestamp, tz::TimeZone};

pub struct Schedule {
    text: String,
    cron: Cron,
    zone: TimeZone,
}

impl Schedule {
    /// The zone is UTC by default. The error says what is wrong.
    pub fn parse(text: &str, zone: Option<&str>) -> Result<Self, String> {
        let parser =
            CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
        let count = text.split_whitespace().count();
        if count > 5 {
            return Err(format!(
                "the schedule {text:?} has {count} fields; give five, from the minute to the day of the week"
            ));
        }
        let cron = parser.parse(&text.replace("@midnight", "@daily")).map_err(|error| {
            format!("the schedule {text:?} is invalid ({error}); give five cron fields, such as \"0 2 * * *\"")
        })?;
        let zone = zone.filter(|name| !name.is_empty()).unwrap_or("UTC");
        let zone = TimeZone::get(zone).map_err(|_| {
            format!("the time zone {zone:?} is unknown; give one like Europe/Berlin")
        })?;
        Ok(Self { text: text.into(), cron, zone })
    }

    /// The first time after `start`. A time of day that daylight saving leaves out comes when the
    /// gap ends, and one that it repeats comes only the first time.
    pub fn after(&self, start: Timestamp) -> Result<Timestamp, String> {
        let start = Timestamp::from_second(start.as_second()).unwrap_or(start);
        let next = self.cron.find_next_occurrence(&start.to_zoned(self.zone.clone()), false);
        next.map(|time| time.timestamp())
            .map_err(|_| format!("the schedule {:?} never comes", self.text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(text: &str, start: &str, count: usize) -> String {
        let schedule = Schedule::parse(text, Some("Europe/Berlin")).unwrap();
        let all = std::iter::successors(start.parse().ok(), |time| schedule.after(*time).ok());
        Vec::from_iter(all.skip(1).take(count).map(|time| time.strftime("%d %H:%M").to_string()))
            .join(", ")
    }

    /// In Berlin, 02:00 became 03:00 on 29 March 2026, and 03:00 became 02:00 on 25 October. Both were at 01:00 UTC.
    #[test]
    fn daylight_saving_neither_skips_nor_doubles_a_time() {
        for (text, start, expected) in [
            ("30 2 * * *", "2026-03-27T12:00:00Z", "28 01:30, 29 01:00, 30 00:30"),
            ("30 2 * * *", "2026-10-23T12:00:00Z", "24 00:30, 25 00:30, 26 01:30"),
            ("30 2 * * *", "2026-10-25T01:10:00Z", "26 01:30, 27 01:30, 28 01:30"),
            ("0 * * * *", "2026-03-28T23:30:00Z", "29 00:00, 29 01:00, 29 02:00"),
            ("0 * * * *", "2026-10-24T23:30:00Z", "25 00:00, 25 01:00, 25 02:00"),
            ("*/30 * * * *", "2026-10-25T00:10:00Z", "25 00:30, 25 01:00, 25 01:30"),
            ("@midnight", "2026-10-24T12:00:00.5Z", "24 22:00, 25 23:00, 26 23:00"),
        ] {
            assert_eq!(times(text, start, 3), expected, "{text} from {start}");
        }
    }
}
