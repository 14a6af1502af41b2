//! Makes a server's messages safe to store and to show.

const MAX_MESSAGE_CHARS: usize = 2000;
const GAP: &str = " … ";

/// A message as one line of bounded length.
pub fn one_line(message: &str) -> String {
    let words = message.split(|c: char| c.is_whitespace() || c.is_control());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    abridge(&escape(&words.join(" "), is_bidi_control), MAX_MESSAGE_CHARS)
}

/// Leaves out the middle of a long message, since an apiserver gives the cause after the value that it quotes.
pub fn abridge(message: &str, max_chars: usize) -> String {
    let length = message.chars().count();
    if length <= max_chars {
        return message.into();
    }
    let kept = max_chars.saturating_sub(GAP.chars().count()) / 2;
    let (head, tail) = (message.chars().take(kept), message.chars().skip(length - kept));
    head.chain(GAP.chars()).chain(tail).collect()
}

/// Whether a character makes a terminal show the text around it in another order.
pub fn is_bidi_control(c: char) -> bool {
    matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Writes the chosen characters as JSON would: `\u202e`.
pub fn escape(text: &str, is_chosen: fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match is_chosen(c) {
            true => escaped += &format!("\\u{:04x}", u32::from(c)),
            false => escaped.push(c),
        }
    }
    escaped
}

/// Such as `edge, ship and 3 more`.
pub fn first_few(names: &[impl AsRef<str>], limit: usize) -> String {
    let shown = Vec::from_iter(names.iter().take(limit).map(AsRef::as_ref));
    match names.len() - shown.len() {
        0 => shown.join(", "),
        others => format!("{} and {others} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_keeps_its_order_and_both_of_its_ends() {
        assert_eq!(one_line("a\u{1b}\n b\u{202e}c שלום"), "a b\\u202ec שלום");
        let line = one_line(&format!("spec.template: {}: field is immutable", "é".repeat(5000)));
        assert!(line.starts_with("spec.template: ") && line.ends_with(": field is immutable"));
        assert!(line.chars().count() <= MAX_MESSAGE_CHARS);
        assert_eq!(one_line(&line), line);
    }
}
