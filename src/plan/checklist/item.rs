//! One checklist item as a task: its id, its tags and its prompt.

use std::collections::HashMap;
use std::ops::Range;

use iop_overlay::{Hash, Result};

use super::ids::{is_code, is_task_number};
use super::outline::{ChecklistItem, EXAMPLE, indent};
use super::tag::ItemTag;
use crate::plan::id::check_id;
use crate::plan::source::{LocatedText, PlanFile};
use crate::plan::task::{self, PlannedTask, TaskKeys};

/// `made_ids` counts the ids made so far for items that have none.
pub fn read<'a>(
    source: &'a PlanFile,
    item: &ChecklistItem,
    tags: &[ItemTag<'a>],
    defaults: &TaskKeys<'a>,
    made_ids: &mut HashMap<String, usize>,
) -> Result<PlannedTask<'a>> {
    let place = source.at(item.body.start);
    let values = |name: &str| -> Vec<LocatedText<'a>> {
        tags.iter().filter(|tag| tag.name == name).flat_map(|tag| tag.values.clone()).collect()
    };
    let single = |name: &str| match values(name).as_slice() {
        [_, second, ..] => Err(second.place.error(format!("a task has one {name}"), "keep one")),
        values => Ok(values.first().map(|word| word.text.clone())),
    };
    let text = without_tags(&source.text, &item.body, tags);
    let (id, prompt) = match single("id")? {
        Some(id) => (Some(id), text),
        None => split_id(&text),
    };
    let id = id.unwrap_or_else(|| make_id(&prompt, made_ids));
    check_id(&id).map_err(|error| place.locate(error))?;
    let mut task = PlannedTask {
        id: LocatedText { text: id, place },
        after: Vec::new(),
        done: item.done,
        draft: TaskKeys::new(),
    };
    refuse_nested_tasks(source, item, tags, &task)?;
    if item.done {
        return Ok(task);
    }
    if prompt.is_empty() {
        return Err(place.error("this item does not say what to do", format!("write: {EXAMPLE}")));
    }

    task.after = values("depends");
    task.after.retain(|word| !word.text.eq_ignore_ascii_case("none"));
    task.draft = defaults.clone();
    let (paths, repositories) = (values("paths"), values("repo"));
    if !paths.is_empty() {
        task.draft.spec.paths = task::globs(paths)?;
    }
    if !repositories.is_empty() {
        task.draft.repositories = repositories;
    }
    task.draft.spec.kind = single("kind")?.or(task.draft.spec.kind);
    task.draft.spec.prompt = Some(prompt);
    Ok(task)
}

/// A nested checkbox is a step in its item's prompt. One with tags or a task number of its own
/// may have been meant as a task.
fn refuse_nested_tasks(
    source: &PlanFile,
    item: &ChecklistItem,
    tags: &[ItemTag],
    task: &PlannedTask,
) -> Result<()> {
    for &step in &item.steps {
        let line = source.text[step..item.body.end].lines().next().unwrap_or_default();
        let next_tag = tags.get(tags.partition_point(|tag| tag.range.start < step));
        let own_number = |id: String| is_task_number(&id) && !id.starts_with(&task.id.text);
        if next_tag.is_some_and(|tag| tag.range.start < step + line.len())
            || split_id(line).0.is_some_and(own_number)
        {
            return Err(source.at(step).error(
                format!("this item has its own id or tags, but is nested in `{}`", task.id.text),
                "unindent it to make it a task, or drop them to make it part of that prompt",
            ));
        }
    }
    Ok(())
}

/// The item's text without its tags, and with its later lines moved to the margin.
fn without_tags(file: &str, body: &Range<usize>, tags: &[ItemTag]) -> String {
    let mut text = String::new();
    let mut start = body.start;
    for tag in tags {
        // Markdown formatters write `\[`.
        let before = file[start..tag.range.start].trim_end_matches('\\');
        start = tag.range.end;
        text += match file[start..].starts_with(char::is_alphanumeric) {
            true => before,
            false => before.trim_end_matches([' ', '\t']),
        };
        // A nested bullet that held only tags goes with them.
        let line = text.trim_end_matches(['-', '*', '+']).trim_end_matches([' ', '\t']);
        if line.ends_with('\n') && (start == body.end || file[start..].starts_with('\n')) {
            text.truncate(line.len() - 1);
        }
    }
    text += &file[start..body.end];
    let later = text.lines().skip(1).filter(|line| !line.trim().is_empty());
    let margin = later.map(indent).min().unwrap_or(0);
    let lines = text.lines().map(|line| line[indent(line).min(margin)..].trim_end());
    lines.collect::<Vec<_>>().join("\n").trim().into()
}

/// Splits an item's text into its id and its prompt.
fn split_id(text: &str) -> (Option<String>, String) {
    let mut prompt = String::new();
    let mut rest = move_labels(text.trim_start(), &mut prompt);
    let (word, after) = first_word(rest);
    let name = bare(word);
    let bold = ["**", "__"].into_iter().find(|mark| word.starts_with(mark));
    let unclosed = bold.filter(|mark| !word[2..].contains(mark));
    let bold_name = bold.is_some() && unclosed.is_none() && !name.is_empty() && name.is_ascii();
    let is_id = bold_name || is_task_number(name) || is_code(name);
    // `AUTH-12` and `**Setup**` are ids, but `UTF-8` and `**Fix**` start a sentence. Such a word
    // serves as both.
    let capitalized = name.starts_with(char::is_uppercase) && !name.contains(char::is_numeric);
    if is_id && (is_task_number(name) || word.contains(':') || (bold_name && !capitalized)) {
        prompt += unclosed.unwrap_or_default();
        rest = match first_word(after) {
            ("-" | "–" | "—" | ":", after) => after,
            _ => after,
        };
        rest = move_labels(rest, &mut prompt);
    }
    (is_id.then(|| name.into()), (prompt + rest).trim().into())
}

/// Moves leading `[labels]` to the prompt, and returns the rest. `[P]` is dropped, since tasks run
/// in parallel unless they depend on another.
fn move_labels<'t>(mut text: &'t str, prompt: &mut String) -> &'t str {
    loop {
        let (word, after) = first_word(text);
        let label = word.trim_matches(['*', '`', '\\']);
        if !label.starts_with('[') || !label.ends_with(']') || is_task_number(bare(word)) {
            return text;
        }
        if bare(word) != "P" {
            prompt.extend([word, " "]);
        }
        text = after;
    }
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, after) = text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()));
    (word, after.trim_start_matches([' ', '\t']))
}

/// A word without its Markdown and punctuation.
fn bare(word: &str) -> &str {
    word.trim_matches(['*', '`', '[', ']', ':', '.', '\\', '_'])
}

/// An id from the words of the first line, so that it survives ticking, adding and moving items.
fn make_id(prompt: &str, made_ids: &mut HashMap<String, usize>) -> String {
    let title = prompt.lines().next().unwrap_or_default();
    let words = title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut id: String = words.take(3).map(|word| format!("{word:.12}-").to_lowercase()).collect();
    let spaced = title.split_whitespace().collect::<Vec<_>>().join(" ");
    id += &Hash::of(spaced.as_bytes()).to_string()[..6];
    match made_ids.entry(id.clone()).and_modify(|count| *count += 1).or_insert(1) {
        1 => id,
        count => format!("{id}-{count}"),
    }
}
