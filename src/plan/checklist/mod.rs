//! A Markdown checklist as a plan. What a reader would take for an item, a dependency or a limit on
//! paths is obeyed or refused, and never passed over.

mod ids;
mod item;
mod outline;
mod remarks;
mod tag;
mod words;

use std::collections::HashMap;
use std::ops::Range;

use iop_overlay::Result;

use super::limits::PlanBudget;
use super::source::PlanFile;
use super::task::{PlannedTask, TaskKeys};
use ids::ChecklistIds;
use outline::{ChecklistOutline, EXAMPLE};
use remarks::RemarkReader;

/// `known` says whether the ledger has a task.
pub fn read<'a>(
    source: &'a PlanFile,
    defaults: &TaskKeys<'a>,
    known: &dyn Fn(&str) -> bool,
    budget: &mut PlanBudget,
) -> Result<Vec<PlannedTask<'a>>> {
    let outline = ChecklistOutline::parse(source, budget)?;
    if outline.items.is_empty() {
        let hint = format!("write each task on a line like: {EXAMPLE}");
        return Err(source.at(0).error("the file has no checklist item", hint));
    }
    let (mut tasks, mut tag_ranges) = (Vec::new(), Vec::new());
    let (mut ids, mut made_ids) = (ChecklistIds::default(), HashMap::new());
    for (index, item) in outline.items.iter().enumerate() {
        let tags = tag::find(source, &item.body, &outline.literal)?;
        let task = item::read(source, item, &tags, defaults, &mut made_ids)?;
        ids.add(&task.id.text, index);
        tasks.push(task);
        tag_ranges.extend(tags.into_iter().map(|tag| tag.range));
    }

    if tasks.iter().all(|task| task.done) {
        return Ok(tasks);
    }
    let mut reader = RemarkReader { source, ids: &ids, known, tasks: &mut tasks, budget };
    let mut end = 0;
    for (index, item) in outline.items.iter().enumerate() {
        read_between(&mut reader, &outline, end..item.body.start)?;
        end = item.body.end;
        if !item.done {
            let mut words = words::split(&source.text, item.body.clone(), &outline, &tag_ranges);
            // The item's first word starts a sentence, not a remark.
            words.iter_mut().take(1).for_each(|word| word.starts_clause = false);
            reader.read_item(index, &words)?;
        }
    }
    read_between(&mut reader, &outline, end..source.text.len())?;
    Ok(tasks)
}

/// Reads the headings and the prose between two items.
fn read_between(
    reader: &mut RemarkReader,
    outline: &ChecklistOutline,
    part: Range<usize>,
) -> Result<()> {
    let source = reader.source;
    let tags = tag::find(source, &part, &outline.literal).unwrap_or_default();
    let is_stray = |tag: &&tag::ItemTag| {
        matches!(tag.name, "depends" | "paths" | "repo")
            && outline.literal_at(tag.range.start).is_none()
    };
    if let Some(tag) = tags.iter().find(is_stray) {
        return Err(source.at(tag.range.start).error(
            format!("the tag `{}` belongs to no item", tag.name),
            "put it on each item that it is for, or in backticks if it is only text",
        ));
    }
    let words = words::split(&source.text, part, outline, &[]);
    let goes_on = |word: &words::ProseWord, next: &words::ProseWord| {
        let breaks = source.text[word.offset..next.offset].matches('\n').count();
        // A line that starts in lower case or ends in a phrase was wrapped.
        let is_wrapped = next.text.starts_with(char::is_lowercase) && !word.is_punctuation()
            || word.is_any("on by after before and ,");
        !word.is_any(". ;") && (breaks == 0 || breaks == 1 && is_wrapped)
    };
    for sentence in words.chunk_by(goes_on) {
        let start = sentence[0].offset;
        let title = outline.titles.get(outline.titles.partition_point(|it| it.end <= start));
        reader.read_sentence(sentence, title.is_some_and(|it| it.start <= start))?;
    }
    Ok(())
}
