//! A script's blocks, and the labels, locals and jumps in each. Positions are indices of tokens.

use std::ops::Range;

use super::tokens::{Token, expression_length};

/// As many as Lua itself allows.
const MAX_DEPTH: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Function,
    /// The body of a `for`, `while` or `repeat`.
    Loop,
    Plain,
}

pub struct Block {
    pub kind: Kind,
    pub parent: Option<usize>,
    /// The statement that it is part of. For a branch of an `if`, only the start is of use.
    pub statement: Range<usize>,
    pub body: Range<usize>,
    pub labels: Vec<usize>,
    pub locals: Vec<usize>,
    /// Each `goto` and `break`.
    pub jumps: Vec<usize>,
}

/// The whole script comes first. `None` if Lua will refuse it anyway.
pub fn blocks(tokens: &[Token]) -> Option<Vec<Block>> {
    let open = |kind, parent, statement: usize, body: usize| Block {
        kind,
        parent,
        statement: statement..tokens.len(),
        body: body..tokens.len(),
        labels: Vec::new(),
        locals: Vec::new(),
        jumps: Vec::new(),
    };
    let text = |index: usize| tokens.get(index).map_or("", |token| token.text);
    let (mut blocks, mut stack, mut index) = (vec![open(Kind::Function, None, 0, 0)], vec![0], 0);
    // Each `if`, `for` and `while` whose body has not begun, and the block that it is in.
    let mut heads: Vec<(usize, usize)> = Vec::new();
    while index < tokens.len() && stack.len() <= MAX_DEPTH {
        let (word, current) = (text(index), *stack.last()?);
        if matches!(word, "end" | "until" | "else" | "elseif") {
            let condition =
                if word == "until" { expression_length(&tokens[index + 1..]) } else { 0 };
            blocks[current].body.end = index;
            blocks[current].statement.end = index + 1 + condition;
            stack.pop();
        }
        let (parent, statement) = (*stack.last()?, blocks[current].statement.start);
        let has_head = heads.last().is_some_and(|(_, block)| *block == current);
        let opened = match word {
            "function" => {
                index += tokens[index..].iter().position(|token| token.text == ")")?;
                Some((Kind::Function, index))
            }
            "do" if has_head => Some((Kind::Loop, heads.pop()?.0)),
            "do" => Some((Kind::Plain, index)),
            "repeat" => Some((Kind::Loop, index)),
            "then" => Some((Kind::Plain, heads.pop()?.0)),
            "else" => Some((Kind::Plain, statement)),
            _ => None,
        };
        match word {
            "if" | "for" | "while" => heads.push((index, current)),
            "elseif" => heads.push((statement, parent)),
            "local" => blocks[current].locals.push(index),
            "break" | "goto" => blocks[current].jumps.push(index),
            "::" if text(index + 2) == "::" => {
                blocks[current].labels.push(index);
                index += 2;
            }
            _ => {}
        }
        index += 1;
        if let Some((kind, statement)) = opened {
            stack.push(blocks.len());
            blocks.push(open(kind, Some(parent), statement, index));
        }
    }
    (stack.len() == 1).then_some(blocks)
}
