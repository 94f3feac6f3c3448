//! A Markdown checklist as a plan: which parts of the file are tasks.

use std::collections::HashMap;
use std::ops::Range;

use iop_overlay::Result;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use super::item::{self, Item};
use super::source::Source;
use super::task::{self, Draft, Task};

pub const EXAMPLE: &str = "- [ ] **T001** What to do";

pub fn read<'a>(source: &'a Source, defaults: &Draft<'a>) -> Result<Vec<Task<'a>>> {
    let outline = Outline::parse(source)?;
    outline.refuse_near_misses(source)?;
    if outline.items.is_empty() {
        let hint = format!("write each task on a line like: {EXAMPLE}");
        return Err(source.at(0).error("the file has no checklist item", hint));
    }
    let mut made_ids = HashMap::new();
    outline.items.iter().map(|item| item::read(source, item, defaults, &mut made_ids)).collect()
}

#[derive(Default)]
struct Outline {
    items: Vec<Item>,
    /// Fenced code and comments, in order.
    ignored: Vec<Range<usize>>,
}

impl Outline {
    fn parse(source: &Source) -> Result<Self> {
        let mut outline = Self::default();
        let mut open_items = Vec::new();
        let mut quotes = 0;
        let events = Parser::new_ext(&source.text, Options::ENABLE_TASKLISTS).into_offset_iter();
        for (event, range) in events {
            let text = &source.text[range.clone()];
            let owner = outline.items.last_mut().filter(|item| range.start < item.body.end);
            match (event, owner) {
                (Event::Start(Tag::Item), _) => open_items.push(range),
                (Event::End(TagEnd::Item), _) => drop(open_items.pop()),
                (Event::Start(Tag::BlockQuote(_)), _) => quotes += 1,
                (Event::End(TagEnd::BlockQuote(_)), _) => quotes -= 1,
                (Event::TaskListMarker(_), Some(owner)) => owner.steps.push(range.end),
                (Event::TaskListMarker(_), None) if quotes > 0 => {
                    let hint = "remove the `>` to make it a task, or put it in a code fence";
                    return Err(source.at(range.start).error("this item is in a quote", hint));
                }
                (Event::TaskListMarker(done), None) => {
                    task::check_count(outline.items.len() + 1, source.at(range.start))?;
                    let body = range.end..open_items.last().map_or(range.end, |item| item.end);
                    outline.items.push(Item { done, body, literal: Vec::new(), steps: Vec::new() });
                }
                (Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))), owner) => {
                    refuse_unclosed(source, &range, closes_fence(text))?;
                    owner.into_iter().for_each(|owner| owner.literal.push(range.clone()));
                    outline.ignored.push(range);
                }
                (Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_), owner)
                    if text.trim_start().starts_with("<!--") =>
                {
                    refuse_unclosed(source, &range, text.contains("-->"))?;
                    owner.into_iter().for_each(|owner| owner.literal.push(range.clone()));
                    outline.ignored.push(range);
                }
                (Event::Code(_) | Event::Start(Tag::CodeBlock(_)), Some(owner)) => {
                    owner.literal.push(range);
                }
                _ => {}
            }
        }
        Ok(outline)
    }

    /// Refuses a line that a person would take for an item and Markdown does not, since its work
    /// would silently be left out.
    fn refuse_near_misses(&self, source: &Source) -> Result<()> {
        let mut end = 0;
        let mut item_indent = 0;
        for line in source.text.split_inclusive('\n') {
            let indent = item::indent(line);
            let start = end + indent;
            end += line.len();
            let owner =
                self.items[..self.items.partition_point(|item| item.body.start < end)].last();
            if owner.is_some_and(|item| item.body.start > start) {
                item_indent = indent;
                continue;
            }
            let nested = owner.is_some_and(|item| start < item.body.end && indent > item_indent);
            let ignored =
                self.ignored.get(self.ignored.partition_point(|range| range.end <= start));
            if resembles_item(line) && !nested && ignored.is_none_or(|range| range.start >= end) {
                return Err(source.at(start).error(
                    "this line looks like a checklist item, but Markdown does not read it as one",
                    format!("write it as `{EXAMPLE}` or with [x], unindented, after a blank line"),
                ));
            }
        }
        Ok(())
    }
}

fn closes_fence(block: &str) -> bool {
    let last = block.trim_end().rsplit_once('\n').map(|(_, last)| last.trim_start_matches('>'));
    last.is_some_and(|last| last.trim().starts_with("```") || last.trim().starts_with("~~~"))
}

/// A fence or comment that never ends takes the items after it along.
fn refuse_unclosed(source: &Source, block: &Range<usize>, closed: bool) -> Result<()> {
    if !closed && source.text[block.clone()].lines().skip(1).any(resembles_item) {
        let cause = "this code fence or comment never ends, and hides the items after it";
        return Err(source.at(block.start).error(cause, "close it"));
    }
    Ok(())
}

fn resembles_item(line: &str) -> bool {
    let bullet =
        |c: char| c.is_whitespace() || c.is_ascii_digit() || "-*+.)•–—\\\u{feff}".contains(c);
    let rest = line.trim_start_matches(bullet);
    let Some((mark, after)) = rest.strip_prefix('[').and_then(|rest| rest.split_once(']')) else {
        return rest.starts_with(['☐', '☑', '☒']);
    };
    let is_link = after.starts_with(['(', ':']);
    !is_link && matches!(mark.trim(), "" | "x" | "X" | "-" | "~" | "/" | ">" | "_" | "✓" | "✔")
}
