//! When a stage's clusters may begin to change.

use croner::parser::{CronParser, Seconds, Year};
use flotilla_api::rollout::Window;
use jiff::{Timestamp, tz::TimeZone};

use crate::policy::duration;

/// When the window next opens, or `None` if it is open now. The error says what is wrong with it.
pub fn next_opening(window: &Window, now: Timestamp) -> Result<Option<Timestamp>, String> {
    let (schedule, zone) = (&window.schedule, window.time_zone.as_deref().unwrap_or("UTC"));
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
    let cron = parser.parse(schedule).map_err(|error| {
        format!("the schedule {schedule:?} is invalid ({error}); give five cron fields, such as \"0 2 * * *\"")
    })?;
    let zone = TimeZone::get(zone)
        .map_err(|_| format!("the time zone {zone:?} is unknown; give one like Europe/Berlin"))?;
    let earliest = now.as_second().saturating_sub(duration(&window.duration).as_secs()).max(0);
    let earliest = Timestamp::from_second(earliest).unwrap_or(now).to_zoned(zone);
    let opening = cron.find_next_occurrence(&earliest, false);
    let opening = opening.map_err(|_| format!("the schedule {schedule:?} never comes"))?;
    Ok(Some(opening.timestamp()).filter(|opening| *opening > now))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opening(schedule: &str, zone: &str, now: &str) -> String {
        let window = Window {
            schedule: schedule.into(),
            duration: "2h".into(),
            time_zone: Some(zone.into()),
        };
        match next_opening(&window, now.parse().unwrap()) {
            Ok(opening) => opening.map_or("open".into(), |at| at.to_string()),
            Err(error) => error,
        }
    }

    #[test]
    fn a_window_follows_its_time_zone_through_daylight_saving() {
        for (schedule, now, expected) in [
            ("0 2 * * *", "2026-01-10T00:59:59.9Z", "2026-01-10T01:00:00Z"),
            ("0 2 * * *", "2026-01-10T01:00:00Z", "open"),
            ("0 2 * * *", "2026-01-10T02:59:59Z", "open"),
            ("0 2 * * *", "2026-01-10T03:00:00Z", "2026-01-11T01:00:00Z"),
            ("0 2 * * *", "2026-07-10T12:00:00Z", "2026-07-11T00:00:00Z"),
            // That night has no 02:00.
            ("0 2 * * *", "2026-03-28T12:00:00Z", "2026-03-29T01:00:00Z"),
            // As in a CronJob, 0 is Sunday.
            ("0 2 * * 0", "2026-01-07T12:00:00Z", "2026-01-11T01:00:00Z"),
        ] {
            assert_eq!(opening(schedule, "Europe/Berlin", now), expected, "{schedule} at {now}");
        }
    }

    #[test]
    fn a_window_that_cannot_open_says_why() {
        for (schedule, zone, expected) in [
            ("nightly", "UTC", "give five cron fields"),
            ("0 0 2 * * *", "UTC", "give five cron fields"),
            ("0 25 * * *", "UTC", "give five cron fields"),
            ("0 2 30 2 *", "UTC", "never comes"),
            ("0 2 * * *", "Berlin", "the time zone \"Berlin\" is unknown"),
        ] {
            let error = opening(schedule, zone, "2026-01-10T00:00:00Z");
            assert!(error.contains(expected), "{error}");
        }
    }
}
