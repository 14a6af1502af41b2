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
    let shown: Vec<_> = names.iter().take(NAMES_SHOWN).map(T::as_ref).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        others => format!("{} and {others} more", shown.join(", ")),
    }
}
