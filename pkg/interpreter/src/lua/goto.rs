//! Karmada's Lua is 5.1 with `goto`. Stock 5.1 has none, so each becomes a `break` out of a loop that
//! is put around the statements which it skips or repeats. No line moves.
//!
//! ```text
//!        if x then goto next end f() ::next::
//! repeat if x then do __goto = 0 break end end f() until true if __goto == 0 then __goto = nil end
//! ```

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use super::{
    blocks::{Block, Kind, blocks},
    tokens::{Token, tokens},
};

/// Of labels, jumps and loops together. Each costs a search through the others.
const MAX_ELEMENTS: usize = 3000;
const LABEL_TOKENS: usize = 3;

/// What a `break` can leave.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Loop {
    /// It ends at the label.
    Skip { label: usize },
    /// It starts at the label.
    Repeat { label: usize },
    /// The script's own.
    Own { block: usize },
}

/// The index of the offending token, and the message.
type TokenError = (usize, &'static str);
/// A loop, and the tokens inside it.
type Span = (Loop, Range<usize>);

/// `None` for a script without labels, in which `goto` is a name like any other.
pub fn rewrite(source: &str) -> Result<Option<String>, String> {
    let tokens = if source.contains("::") { tokens(source) } else { Vec::new() };
    let has_labels = |blocks: &Vec<Block>| blocks.iter().any(|block| !block.labels.is_empty());
    let Some(blocks) = blocks(&tokens).filter(has_labels) else { return Ok(None) };
    let edits = Script { tokens: &tokens, blocks }.edits().map_err(|(index, why)| {
        format!("line {}: {why}", source[..tokens[index].start].matches('\n').count() + 1)
    })?;
    let (mut rewritten, mut copied) = (String::new(), 0);
    let end_before = |index: usize| tokens[..index].last().map_or(0, Token::end);
    for (replaced, text) in edits {
        let (start, end) = (end_before(replaced.start), end_before(replaced.end));
        rewritten.extend(source.get(copied..start));
        rewritten.extend(source[start..end].matches('\n').chain([" ", &text, " "]));
        copied = end;
    }
    Ok(Some(rewritten + &source[copied..]))
}

struct Script<'a> {
    tokens: &'a [Token<'a>],
    blocks: Vec<Block>,
}

impl Script<'_> {
    fn text(&self, index: usize) -> &str {
        self.tokens.get(index).map_or("", |token| token.text)
    }

    /// Where only labels are left of a block, its locals have gone out of scope.
    fn end_of_statements(&self, block: &Block) -> usize {
        let mut end = block.body.end;
        while self.text(block.body.end) != "until" && end > block.body.start {
            match self.text(end - 1) {
                ";" => end -= 1,
                "::" if block.labels.contains(&end.saturating_sub(LABEL_TOKENS)) => {
                    end -= LABEL_TOKENS
                }
                _ => break,
            }
        }
        block.labels.iter().copied().find(|label| *label >= end).unwrap_or(block.body.end)
    }

    /// The loop that a jump ends or restarts, and the tokens that it must at least hold.
    fn target(&self, jump: usize, mut index: usize) -> Result<Span, TokenError> {
        let (is_break, mut statement) = (self.text(jump) == "break", jump);
        loop {
            let block = &self.blocks[index];
            let is_named = |label: &&usize| self.text(**label + 1) == self.text(jump + 1);
            match block.labels.iter().find(is_named) {
                _ if is_break && block.kind == Kind::Loop => {
                    return Ok((Loop::Own { block: index }, block.statement.clone()));
                }
                Some(&label) if !is_break => return self.goto(block, statement, label),
                _ => {}
            }
            let why = if is_break { "no loop to break" } else { "no visible label for goto" };
            index = block.parent.filter(|_| block.kind != Kind::Function).ok_or((jump, why))?;
            statement = block.statement.start;
        }
    }

    fn goto(&self, block: &Block, from: usize, label: usize) -> Result<Span, TokenError> {
        let end = self.end_of_statements(block);
        let has_local = |range: Range<usize>| block.locals.iter().any(|at| range.contains(at));
        if label >= end {
            Ok((Loop::Skip { label }, block.body.start..label))
        } else if label > from && has_local(from..label) {
            Err((from, "goto jumps into the scope of a local"))
        } else if label > from {
            Ok((Loop::Skip { label }, from..label))
        } else if self.text(block.body.end) == "until" && has_local(label..end) {
            Err((from, "goto cannot jump back over a local in the body of a repeat"))
        } else {
            Ok((Loop::Repeat { label }, label..end))
        }
    }

    /// The loops with their tokens, each before those inside it.
    fn nest(&self, mut loops: BTreeMap<Loop, Range<usize>>) -> Result<Vec<Span>, TokenError> {
        let own = self.blocks.iter().enumerate().filter(|(_, block)| block.kind == Kind::Loop);
        for (index, block) in own {
            loops.insert(Loop::Own { block: index }, block.statement.clone());
        }
        let mut loops = Vec::from_iter(loops);
        // Skips come first, in the order of their ends.
        for index in 0..loops.len() {
            for earlier in 0..index {
                let ((kind, later), other) = (loops[index].clone(), loops[earlier].1.clone());
                if other.start < later.start && later.start < other.end && other.end < later.end {
                    if !matches!(kind, Loop::Skip { .. }) {
                        let why = "goto cannot jump into a loop that another goto makes";
                        return Err((later.start, why));
                    }
                    loops[index].1.start = other.start;
                }
            }
        }
        loops.sort_by_key(|(kind, range)| (range.start, Reverse(range.end), *kind));
        Ok(loops)
    }

    /// What to put in place of which tokens, in order.
    fn edits(&self) -> Result<Vec<(Range<usize>, String)>, TokenError> {
        let elements = |block: &Block| {
            block.labels.len() + block.jumps.len() + usize::from(block.kind == Kind::Loop)
        };
        if self.blocks.iter().map(elements).sum::<usize>() > MAX_ELEMENTS {
            return Err((0, "the script has too many labels, jumps and loops"));
        }
        let (mut jumps, mut loops) = (Vec::new(), BTreeMap::<_, Range<usize>>::new());
        for (index, block) in self.blocks.iter().enumerate() {
            for &jump in &block.jumps {
                let (target, range) = self.target(jump, index)?;
                let held = loops.entry(target).or_insert(range.clone());
                held.start = held.start.min(range.start);
                jumps.push((jump, target));
            }
        }
        let loops = self.nest(loops)?;

        // At one token, inner loops end first, and then outer ones start first.
        let mut edits = BTreeMap::new();
        for &label in self.blocks.iter().flat_map(|block| &block.labels) {
            edits.insert((label, 2, 0), (LABEL_TOKENS, "do end".to_owned()));
        }
        let mut is_crossed = vec![false; loops.len()];
        for (jump, target) in jumps {
            let id = loops.iter().position(|(kind, _)| *kind == target).unwrap_or_default();
            for (inner, (_, range)) in loops.iter().enumerate().skip(id + 1) {
                is_crossed[inner] |= range.contains(&jump);
            }
            let length = if self.text(jump) == "goto" { 2 } else { 1 };
            edits.insert((jump, 2, 0), (length, format!("do __goto = {id} break end")));
        }
        for (id, (kind, range)) in loops.iter().enumerate() {
            let arrive = format!("if __goto == {id} then __goto = nil");
            let (start, end) = match kind {
                Loop::Skip { .. } => ("repeat", format!("until true {arrive} end")),
                Loop::Repeat { .. } => {
                    ("repeat repeat", format!("until true {arrive} else break end until false"))
                }
                Loop::Own { .. } => ("", format!("{arrive} end")),
            };
            let onward = if is_crossed[id] { " if __goto then break end" } else { "" };
            edits.insert((range.start, 1, id), (0, start.into()));
            edits.insert((range.end, 0, loops.len() - id), (0, end + onward));
        }
        let edits = edits.into_iter().map(|((at, ..), (length, text))| (at..at + length, text));
        Ok(edits.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the script passed to `say`, or why it failed.
    fn said(script: &str) -> String {
        let source = format!(
            "local out = '' local function say(x) out = out .. x end do {script}\nend return out"
        );
        let run = |source: String| {
            let lua = mlua::Lua::new();
            lua.load(source).set_name("=line").eval().map_err(|error| error.to_string())
        };
        rewrite(&source).and_then(|new| run(new.unwrap_or(source))).unwrap_or_else(|why| why)
    }

    #[test]
    fn goto_goes_where_it_does_in_later_versions_of_lua() {
        for (script, expected) in [
            (
                "for i = 1, 4 do if i == 2 then goto continue end local j = i say(j) ::continue:: end",
                "134",
            ),
            (
                "for i = 1, 9 do if i == 2 then goto c elseif i == 4 then break else say(i) end ::c:: ; end say('.')",
                "13.",
            ),
            (
                "for i = 1, 3 do for j = 1, 3 do if j > i then goto c end say(j) end say('!') ::c:: end",
                "112123!",
            ),
            (
                "local n = 0 while true do repeat n = n + 1 if n > 2 then goto out end until n == 1 or not (n < 9) say(n) end ::out:: say(n)",
                "13",
            ),
            (
                "local n = 0 ::top:: local m = n + 1 n = m say(m) if n < 3 then goto top end say('.')",
                "123.",
            ),
            (
                "local n = 0 ::top:: n = n + 1 if n > 2 then goto done end say(n) goto top ::done:: say('.')",
                "12.",
            ),
            (
                "for i = 1, 3 do if i == 1 then goto a end if i == 2 then goto b end say(0) ::a:: say('a') ::b:: say('b') end",
                "abb0ab",
            ),
            (
                "local i = 0 repeat i = i + 1 if i == 2 then goto c end say(i) ::c:: until i == 3",
                "13",
            ),
            (
                "local f = {} for i = 1, 2 do do local k = i f[i] = function() for _ = 1, 2 do goto c ::c:: end return k end goto c end ::c:: end say(f[1]() .. f[2]())",
                "12",
            ),
            (
                "say('goto a ::a::') -- goto b\n--[=[ ::b:: ]] end ]=] goto c say([[end]]) ::c::",
                "goto a ::a::",
            ),
            ("local goto = 1 say(goto)", "1"),
            ("goto\na\n::a::\nerror('here')", "runtime error: line:4: here"),
            ("\ngoto a local x ::a:: say(x)", "line 2: goto jumps into the scope of a local"),
            ("::a:: local function f() goto a end", "line 1: no visible label for goto"),
            (
                "goto b ::a:: say(1) ::b:: goto a",
                "line 1: goto cannot jump into a loop that another goto makes",
            ),
        ] {
            assert_eq!(said(script).lines().next(), Some(expected), "{script}");
        }
    }

    #[test]
    fn no_part_of_a_script_makes_it_panic() {
        let script = "repeat goto é ::é:: until f(function() goto a ::a:: end) and 'x\\'' ::b:: goto b break --[[";
        let cuts = || script.char_indices().map(|(at, _)| at);
        for (start, end) in cuts().flat_map(|start| cuts().map(move |end| (start, end))) {
            let _ = rewrite(&[&script[..start], &script[end..]].concat());
        }
    }
}
