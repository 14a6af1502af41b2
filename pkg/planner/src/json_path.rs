//! JSONPath as kubectl writes it, such as `.status.conditions[0].type`.

use jsonpath_rust::JsonPath;
use serde_json::Value;

/// The values at a path, or `None` if the path is malformed.
pub fn query<'a>(object: &'a Value, path: &str) -> Option<Vec<&'a Value>> {
    object.query(&standard(path.trim())?).ok()
}

/// kubectl's path as RFC 9535 writes it, where a name with a dash or a dot needs brackets.
fn standard(path: &str) -> Option<String> {
    // The parser's time grows steeply with the depth of brackets.
    const MAX_DEPTH: u32 = 3;
    let (mut standard, mut name, mut depth) = (String::from("$"), String::new(), 0u32);
    let mut characters = path.trim_start_matches('$').chars().chain(['.']);
    while let Some(character) = characters.next() {
        match character {
            '.' | '[' if depth == 0 && !name.is_empty() => match std::mem::take(&mut name) {
                any if any == "*" => standard += "[*]",
                name => standard += &format!("['{name}']"),
            },
            '\\' if depth == 0 => name.push(characters.next()?),
            '.' | '[' if depth == 0 => {}
            _ if depth == 0 => name.push(character),
            _ => {}
        }
        if depth > 0 || character == '[' {
            standard.push(character);
            depth += u32::from("[(".contains(character));
            depth = Some(depth - u32::from("])".contains(character)))
                .filter(|depth| *depth <= MAX_DEPTH)?;
        }
    }
    Some(standard)
}
