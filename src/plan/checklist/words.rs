//! Prose as words and punctuation, without its Markdown.

use std::ops::Range;

use super::outline::ChecklistOutline;

/// Longer than any id, or range of two.
const LONGEST_WORD: usize = 130;

/// A word, or one punctuation mark.
#[derive(Clone, Copy)]
pub struct ProseWord<'t> {
    pub text: &'t str,
    pub offset: usize,
    pub starts_line: bool,
    /// It starts a line or follows punctuation, as a remark or a label does.
    pub starts_clause: bool,
    /// It is in backticks, so it can be an id but is no phrase.
    pub is_code: bool,
}

impl ProseWord<'_> {
    /// Whether it is one of the choices, which are in lower case with spaces between them.
    pub fn is_any(&self, choices: &str) -> bool {
        choices.split(' ').any(|choice| self.text.eq_ignore_ascii_case(choice))
    }

    pub fn is_punctuation(&self) -> bool {
        !self.text.starts_with(char::is_alphanumeric)
    }
}

/// The words in a part of the file. Comments, link targets and all code but a single word are left
/// out, and so is what `skipped`, which is in order, covers.
pub fn split<'t>(
    file: &'t str,
    part: Range<usize>,
    outline: &ChecklistOutline,
    skipped: &[Range<usize>],
) -> Vec<ProseWord<'t>> {
    let (mut words, mut offset) = (Vec::new(), part.start);
    let (mut starts_line, mut starts_clause) = (true, true);
    let is_block =
        |code: &&Range<usize>| file[(*code).clone()].bytes().any(|it| b" \n:".contains(&it));
    let mut plain_until = 0;
    while let Some(first) = file.get(offset..part.end).and_then(|rest| rest.chars().next()) {
        let tag = skipped.get(skipped.partition_point(|it| it.end <= offset));
        let code = outline.literal_at(offset).filter(|_| offset >= plain_until);
        if let Some(range) = tag.filter(|it| it.start <= offset).or(code.filter(is_block)) {
            offset = range.end;
            continue;
        }
        plain_until = code.map_or(plain_until, |code| code.end);
        let rest = &file[offset..part.end];
        let length = match first {
            ']' if rest.starts_with("](") => {
                rest[1..].find([')', ' ', '\n', ']']).map(|at| at + 1).map_or(1, |at| at + 1)
            }
            _ if first.is_alphanumeric() => {
                let end = rest.find(|c: char| !c.is_alphanumeric() && !"._-'’".contains(c));
                rest[..end.unwrap_or(rest.len())].trim_end_matches(['.', '_', '-', '\'']).len()
            }
            _ => ["...", "..", "-->", "->", "=>"]
                .iter()
                .find(|it| rest.starts_with(**it))
                .map_or(first.len_utf8(), |it| it.len()),
        };
        let text = &rest[..length];
        if first == '\n' {
            (starts_line, starts_clause) = (true, true);
        } else if !first.is_whitespace() && !"*_`\\\"'".contains(first) && !text.starts_with("](") {
            let word = ProseWord {
                text,
                offset,
                starts_line,
                starts_clause,
                is_code: offset < plain_until,
            };
            words.extend((length <= LONGEST_WORD).then_some(word));
            starts_clause = word.is_punctuation();
            starts_line &= word.is_punctuation();
        }
        offset += length;
    }
    words
}
