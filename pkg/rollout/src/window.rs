//! When a stage's clusters may begin to change.

use flotilla_api::rollout::Window;
use flotilla_policy::schedule::Schedule;
use jiff::Timestamp;

use crate::policy::duration;

/// When the window next opens, or `None` if it is open now. The error says what is wrong with it.
pub fn next_opening(window: &Window, now: Timestamp) -> Result<Option<Timestamp>, String> {
    let schedule = Schedule::parse(&window.schedule, window.time_zone.as_deref())?;
    let earliest = now.as_second().saturating_sub(duration(&window.duration).as_secs()).max(0);
    let opening = schedule.after(Timestamp::from_second(earliest).unwrap_or(now))?;
    Ok(Some(opening).filter(|opening| *opening > now))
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
            ("0 0 2 * * *", "UTC", "has 6 fields; give five"),
            ("0 25 * * *", "UTC", "give five cron fields"),
            ("0 2 30 2 *", "UTC", "never comes"),
            ("0 2 * * *", "Berlin", "the time zone \"Berlin\" is unknown"),
        ] {
            let error = opening(schedule, zone, "2026-01-10T00:00:00Z");
            assert!(error.contains(expected), "{error}");
        }
    }
}
