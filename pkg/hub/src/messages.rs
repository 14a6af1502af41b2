//! Phrases that conditions and events share.

use flotilla_planner::RenderError;

const NAMES_SHOWN: usize = 5;

/// The reason and the message for the first of `errors`.
pub fn error_message(errors: &[RenderError]) -> Option<(&'static str, String)> {
    let (first, others) = errors.split_first()?;
    let message = match others.len() {
        0 => first.to_string(),
        count => format!("{first}; clusters with a fault: {}", count + 1),
    };
    Some((first.reason, message))
}

pub fn first_few<T: AsRef<str>>(names: &[T]) -> String {
    flotilla_insight::phrases::first_few(names, NAMES_SHOWN)
}

/// A member's words, as a part of one line.
pub fn shortened(text: &str) -> String {
    flotilla_link::message::abridge(&flotilla_link::one_line(text), 300)
}
