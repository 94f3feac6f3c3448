//! Which parts of a Markdown file are items, and the refusal of what only looks like one.

use std::ops::Range;

use iop_overlay::Result;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::plan::limits::PlanBudget;
use crate::plan::source::PlanFile;

pub const EXAMPLE: &str = "- [ ] **T001** What to do";
const EMPTY_BOXES: [&str; 12] = [
    "[ ]",
    "[ \\]",
    "[  ]",
    "[\u{3000}]",
    "［ ］",
    "【 】",
    "☐",
    "□",
    "◻",
    "⬜",
    "🔲",
    "type=\"checkbox\"",
];

/// Offsets are in the whole file.
pub struct ChecklistItem {
    pub done: bool,
    /// From the checkbox to the end of the item, nested items included.
    pub body: Range<usize>,
    /// Where each nested checkbox ends.
    pub steps: Vec<usize>,
}

#[derive(Default)]
pub struct ChecklistOutline {
    pub items: Vec<ChecklistItem>,
    /// Code and comments, in order.
    pub literal: Vec<Range<usize>>,
    /// The first line of each heading, and of each plain bullet with items below it, in order.
    pub titles: Vec<Range<usize>>,
}

/// A list, while it is read.
#[derive(Default)]
struct OpenList {
    has_task: bool,
    /// The bullet being read, and how many items came before it.
    bullet: (Range<usize>, usize),
    /// Where the first bullet starts that is no item and holds none.
    plain: Option<usize>,
}

impl ChecklistOutline {
    pub fn parse(source: &PlanFile, budget: &mut PlanBudget) -> Result<Self> {
        let mut outline = Self::default();
        let (mut lists, mut quotes, mut boxless) = (Vec::<OpenList>::new(), 0, None);
        let events = Parser::new_ext(&source.text, Options::ENABLE_TASKLISTS).into_offset_iter();
        for (event, range) in events {
            let (text, place) = (&source.text[range.clone()], source.at(range.start));
            let count = outline.items.len();
            let owner = outline.items.last_mut().filter(|item| range.start < item.body.end);
            let first_line = range.start..range.start + text.find('\n').unwrap_or(text.len());
            match (event, owner, lists.last_mut()) {
                (Event::Start(Tag::List(_)), ..) => lists.push(OpenList::default()),
                (Event::End(TagEnd::List(_)), ..) => {
                    boxless =
                        boxless.or(lists.pop().filter(|it| it.has_task).and_then(|it| it.plain));
                }
                (Event::Start(Tag::Item), _, Some(list)) => list.bullet = (range, count),
                (Event::End(TagEnd::Item), owner, Some(list)) => {
                    if list.bullet.1 == count && text.contains(char::is_alphabetic) {
                        list.plain = list.plain.or(Some(range.start));
                    } else if list.bullet.1 < count && owner.is_some() {
                        let first = &outline.items[list.bullet.1];
                        outline
                            .titles
                            .extend(Some(first_line).filter(|it| it.end < first.body.start));
                    }
                }
                (Event::Start(Tag::Heading { .. }), None, _) => outline.titles.push(first_line),
                (Event::Start(Tag::BlockQuote(_)), ..) => quotes += 1,
                (Event::End(TagEnd::BlockQuote(_)), ..) => quotes -= 1,
                (Event::TaskListMarker(false), Some(owner), _) if owner.done => {
                    return Err(place.error(
                        "this item is not ticked, but is nested in one that is",
                        "unindent it to make it a task, or tick it",
                    ));
                }
                (Event::TaskListMarker(_), Some(owner), _) => owner.steps.push(range.end),
                (Event::TaskListMarker(_), None, _) if quotes > 0 => {
                    let hint = "remove the `>` to make it a task, or put it in a code fence";
                    return Err(place.error("this item is in a quote", hint));
                }
                (Event::TaskListMarker(done), None, Some(list)) => {
                    budget.add_task(place)?;
                    list.has_task = true;
                    let body = range.end..list.bullet.0.end;
                    outline.items.push(ChecklistItem { done, body, steps: Vec::new() });
                }
                (Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))), ..) => {
                    refuse_unclosed(source, &range, closes_fence(text))?;
                    outline.literal.push(range);
                }
                (Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_), ..)
                    if text.trim_start().starts_with("<!--") =>
                {
                    refuse_unclosed(source, &range, text.contains("-->"))?;
                    // Markdown gives the rest of the line to the comment, but a reader does not.
                    let length = text.find("-->").map_or(text.len(), |at| at + 3);
                    outline.literal.push(range.start..range.start + length);
                }
                // A tag or a bullet that is indented too far is not meant as code.
                (Event::Start(Tag::CodeBlock(_)), Some(_), _)
                    if !text.trim_start().starts_with(['[', '(', '-', '*', '+']) =>
                {
                    outline.literal.push(range);
                }
                (Event::Code(_), ..) => outline.literal.push(range),
                _ => {}
            }
        }
        outline.titles.sort_by_key(|title| title.start);
        outline.refuse_near_misses(source)?;
        match boxless {
            Some(start) => Err(source.at(start).error(
                "this bullet is in a list of tasks, but has no checkbox",
                "add [ ] to make it a task, or indent it to make it part of the item above",
            )),
            None => Ok(outline),
        }
    }

    /// The code or the comment that an offset lies in.
    pub fn literal_at(&self, offset: usize) -> Option<&Range<usize>> {
        let next = self.literal.get(self.literal.partition_point(|range| range.end <= offset));
        next.filter(|range| range.start <= offset)
    }

    /// Refuses a line that a person would take for an item and Markdown does not, since its work
    /// would silently be left out.
    fn refuse_near_misses(&self, source: &PlanFile) -> Result<()> {
        let (mut end, mut item_indent) = (0, 0);
        for line in source.text.split_inclusive('\n') {
            let (indent, line_start) = (indent(line), end);
            let start = end + indent;
            end += line.len();
            let owner =
                self.items[..self.items.partition_point(|item| item.body.start < end)].last();
            let is_first_line = owner.is_some_and(|item| item.body.start > start);
            if is_first_line {
                item_indent = indent;
            }
            let in_prompt = owner.is_some_and(|item| {
                !item.done && start < item.body.end && (is_first_line || indent > item_indent)
            });
            let is_step = owner.is_some_and(|item| {
                let next = item.steps.get(item.steps.partition_point(|&step| step <= start));
                next.is_some_and(|&step| step <= end)
            });
            let counts = |offset: usize| self.literal_at(line_start + offset).is_none();
            let leading = leading_box(line).filter(|_| !is_first_line && !is_step);
            // A sentence that shows both kinds of box explains them.
            let is_legend = !is_first_line && !line.contains('|') && line.contains("[x]");
            let mut empty = EMPTY_BOXES.iter().flat_map(|it| line.match_indices(it));
            if !in_prompt
                && (leading.is_some_and(counts) || !is_legend && empty.any(|(at, _)| counts(at)))
            {
                return Err(source.at(start).error(
                    "this line looks like a checklist item, but Markdown does not read it as one",
                    format!(
                        "write it as `{EXAMPLE}` or with [x], unindented, after a blank line; \
                         if it is only text, put the box in backticks"
                    ),
                ));
            }
        }
        Ok(())
    }
}

pub fn indent(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '\t']).len()
}

/// A fence whose end was forgotten runs to the end of the file, or through the next fence's start.
fn closes_fence(block: &str) -> bool {
    let mut lines = block.trim_end().lines().map(|line| line.trim_start_matches(['>', ' ', '\t']));
    let first = lines.next().unwrap_or_default();
    let fence = &first[..first.len() - first.trim_start_matches(['`', '~']).len()];
    let is_closed = lines.next_back().is_some_and(|last| last.starts_with(fence));
    is_closed && !lines.any(|line| line.starts_with(fence))
}

/// A fence or comment that never ends takes the items after it along.
fn refuse_unclosed(source: &PlanFile, block: &Range<usize>, closed: bool) -> Result<()> {
    if !closed && source.text[block.clone()].lines().skip(1).any(|it| leading_box(it).is_some()) {
        let cause = "this code fence or comment never ends, and hides the items after it";
        return Err(source.at(block.start).error(cause, "close it"));
    }
    Ok(())
}

/// Where the box is, if the line starts with one, whatever markup precedes it or mark is in it.
fn leading_box(line: &str) -> Option<usize> {
    let rest = line.trim_start_matches(|c: char| !c.is_alphabetic() && !"[☑☒".contains(c));
    let at = line.len() - rest.len();
    let Some((mark, after)) = rest.strip_prefix('[').and_then(|rest| rest.split_once(']')) else {
        return rest.starts_with(['☑', '☒']).then_some(at);
    };
    let is_box = match mark.trim_end_matches('\\').trim().to_lowercase().as_str() {
        // A ticked heading or table row loses no work, and `[P]` and `[1]` are labels.
        "x" => !line[..at].contains(['#', '|']),
        "p" => false,
        "todo" | "to do" | "open" | "wip" | "doing" | "in progress" | "pending" | "blocked" => true,
        mark => {
            mark.trim_end_matches('\u{fe0f}').chars().count() <= 1 && mark.parse::<u8>().is_err()
        }
    };
    (is_box && !after.starts_with(['(', ':'])).then_some(at)
}
