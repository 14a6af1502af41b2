//! Enough of Lua's syntax to tell its words from its strings and comments.

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub text: &'a str,
    pub start: usize,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// A name, a keyword, or a number's digits.
    pub fn is_word(&self) -> bool {
        self.text.starts_with(is_word_character)
    }
}

fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

pub fn tokens(source: &str) -> Vec<Token<'_>> {
    let (mut tokens, mut rest) = (Vec::new(), source.trim_start());
    while let Some(first) = rest.chars().next() {
        let comment = rest.strip_prefix("--");
        let length = match (comment, first) {
            (Some(text), _) => {
                2 + long_bracket(text).or_else(|| text.find(['\n', '\r'])).unwrap_or(text.len())
            }
            (_, '"' | '\'') => quoted(rest, first),
            (_, '[') => long_bracket(rest).unwrap_or(1),
            _ if is_word_character(first) => {
                let is_number = first.is_ascii_digit();
                let ends = |next| !(is_word_character(next) || (is_number && next == '.'));
                rest.find(ends).unwrap_or(rest.len())
            }
            _ if rest.starts_with("...") => 3,
            _ if rest.starts_with("::") => 2,
            _ => first.len_utf8(),
        };
        let (text, after) = rest.split_at(length);
        if comment.is_none() {
            tokens.push(Token { text, start: source.len() - rest.len() });
        }
        rest = after.trim_start();
    }
    tokens
}

/// The length of `[==[ … ]==]`, if `text` starts with one.
fn long_bracket(text: &str) -> Option<usize> {
    let inner = text.strip_prefix('[')?;
    let level = inner.len() - inner.trim_start_matches('=').len();
    inner[level..].starts_with('[').then(|| {
        let closing = format!("]{}]", &inner[..level]);
        text.find(&closing).map_or(text.len(), |at| at + closing.len())
    })
}

fn quoted(text: &str, quote: char) -> usize {
    let mut is_escaped = false;
    let closes = |character| {
        let closes = character == quote && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        closes
    };
    text[1..].find(closes).map_or(text.len(), |at| at + 2)
}

/// The index of the first token after the expression that `tokens` starts with.
pub fn expression_length(tokens: &[Token]) -> usize {
    let (mut depth, mut is_complete) = (0_u32, false);
    for (index, token) in tokens.iter().enumerate() {
        let is_operator = matches!(token.text, "and" | "or" | "not");
        let can_begin_statement = token.is_word() || matches!(token.text, ";" | "::");
        if depth == 0 && is_complete && can_begin_statement && !is_operator {
            return index;
        }
        match token.text {
            "(" | "[" | "{" | "function" | "if" | "do" => depth += 1,
            ")" | "]" | "}" | "end" => depth = depth.saturating_sub(1),
            _ => {}
        }
        is_complete = (token.is_word() && !is_operator)
            || token.text.ends_with([')', ']', '}', '"', '\''])
            || token.text == "...";
    }
    tokens.len()
}
