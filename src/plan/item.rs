//! One checklist item as a task: its id, its tags and its prompt.

use std::collections::HashMap;
use std::ops::Range;

use iop_overlay::{Hash, Result};

use super::check_id;
use super::checklist::EXAMPLE;
use super::source::{Place, Source, Word, nearest, quote};
use super::task::{self, Draft, Task};

const TAGS: [&str; 5] = ["depends", "paths", "kind", "repo", "id"];

/// Offsets are in the whole file.
pub struct Item {
    pub done: bool,
    /// From the checkbox to the end of the item, nested items included.
    pub body: Range<usize>,
    /// Code and comments, where nothing is a tag. In order.
    pub literal: Vec<Range<usize>>,
    /// Where each nested checkbox ends.
    pub steps: Vec<usize>,
}

struct Tag<'a> {
    name: &'static str,
    values: Vec<Word<'a>>,
    range: Range<usize>,
}

/// `made_ids` counts the ids made so far for items that have none.
pub fn read<'a>(
    source: &'a Source,
    item: &Item,
    defaults: &Draft<'a>,
    made_ids: &mut HashMap<String, usize>,
) -> Result<Task<'a>> {
    let place = source.at(item.body.start);
    let tags = find_tags(source, item)?;
    let values = |name: &str| -> Vec<Word<'a>> {
        tags.iter().filter(|tag| tag.name == name).flat_map(|tag| tag.values.clone()).collect()
    };
    let single = |name: &str| match values(name).as_slice() {
        [_, second, ..] => Err(second.place.error(format!("a task has one {name}"), "keep one")),
        values => Ok(values.first().map(|word| word.text.clone())),
    };
    let text = without_tags(&source.text, &item.body, &tags);
    let (id, prompt) = match single("id")? {
        Some(id) => (Some(id), text),
        None => split_id(&text),
    };
    let id = id.unwrap_or_else(|| make_id(&prompt, made_ids));
    check_id(&id).map_err(|error| place.locate(error))?;
    let mut task = Task {
        id: Word { text: id, place },
        after: Vec::new(),
        done: item.done,
        draft: Draft::new(),
    };
    refuse_nested_tasks(source, item, &tags, &task)?;
    if item.done {
        return Ok(task);
    }
    if prompt.is_empty() {
        return Err(place.error("this item does not say what to do", format!("write: {EXAMPLE}")));
    }

    task.after = values("depends");
    task.after.retain(|word| !word.text.eq_ignore_ascii_case("none"));
    let waits = dependencies_in_prose(&prompt).map(|id| Word { text: id.into(), place });
    task.after.extend(waits);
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
fn refuse_nested_tasks(source: &Source, item: &Item, tags: &[Tag], task: &Task) -> Result<()> {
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

fn find_tags<'a>(source: &'a Source, item: &Item) -> Result<Vec<Tag<'a>>> {
    let mut tags: Vec<Tag> = Vec::new();
    for (offset, _) in source.text[item.body.clone()].match_indices('[') {
        let start = item.body.start + offset;
        let literal = item.literal.get(item.literal.partition_point(|range| range.end <= start));
        if tags.last().is_some_and(|tag| start < tag.range.end) {
            continue;
        }
        match literal.filter(|range| range.contains(&start)) {
            Some(code) if code.start + 1 == start => tags.extend(tag_in_backticks(source, code)),
            Some(_) => {}
            None => tags.extend(read_tag(source.at(start), &source.text[start..item.body.end])?),
        }
    }
    Ok(tags)
}

/// Inline code is text, unless it is a whole tag with nothing but tags after it on its line.
fn tag_in_backticks<'a>(source: &'a Source, code: &Range<usize>) -> Option<Tag<'a>> {
    let rest = source.text[code.end..].trim_start_matches([' ', '\t']);
    let is_last = rest.is_empty() || rest.starts_with(['\n', '[']) || rest.starts_with("`[");
    let text = source.text[code.clone()].strip_prefix('`')?;
    let tag = read_tag(source.at(code.start + 1), text).ok()??;
    (is_last && tag.range.end + 1 == code.end).then(|| Tag { range: code.clone(), ..tag })
}

/// Reads the tag that `text` starts with. Other text in brackets is part of the prompt, unless it
/// is so like a tag that leaving it there would drop a dependency or a limit.
fn read_tag<'a>(place: Place<'a>, text: &str) -> Result<Option<Tag<'a>>> {
    let inner = &text[1..];
    let rest = inner.trim_start_matches(|c: char| c.is_ascii_alphabetic() || " _-".contains(c));
    let key = inner[..inner.len() - rest.len()].trim().to_ascii_lowercase();
    let name = match (key.as_str(), rest.starts_with(':') && !rest.starts_with("::")) {
        ("depends on" | "depends_on" | "depends-on" | "deps" | "after", true) => "depends",
        ("path", true) => "paths",
        ("repos" | "repository" | "repositories", true) => "repo",
        (key, true) if key.len() > 2 || key == "id" => match nearest(key, TAGS) {
            Some(name) if name == key => name,
            Some(name) => return Err(unknown_tag(place, key, name)),
            None if key.starts_with("depend") => return Err(unknown_tag(place, key, "depends")),
            None => return Ok(None),
        },
        (key, false) if key.starts_with("depends") => {
            return Err(unknown_tag(place, key, "depends"));
        }
        _ => return Ok(None),
    };
    let Some((values, length)) = split_values(&rest[1..], name == "depends") else {
        return Err(place.error(format!("the tag `{name}` is not closed"), "end it with `]`"));
    };
    if values.is_empty() && name != "depends" {
        return Err(place.error(format!("the tag `{name}` is empty"), "fill it in or remove it"));
    }
    let values = values.into_iter().map(|text| Word { text: text.into(), place }).collect();
    let end = place.offset + text.len() - rest.len() + 1 + length;
    Ok(Some(Tag { name, values, range: place.offset..end }))
}

fn unknown_tag(place: Place, key: &str, meant: &str) -> iop_overlay::Error {
    let hint = format!("write [{meant}:...], or put it in backticks if it is only text");
    place.error(format!("unknown tag {}", quote(key)), hint)
}

/// The values up to the tag's own `]`, and the length with it. Globs may hold `[id]` and `{a,b}`.
fn split_values(text: &str, are_ids: bool) -> Option<(Vec<&str>, usize)> {
    let mut values = Vec::new();
    let (mut start, mut depth) = (0, 0_usize);
    for (at, c) in text.char_indices() {
        let separates = c == ',' || c == ']' || (are_ids && (c.is_whitespace() || c == ';'));
        if separates && depth == 0 {
            let wrapping =
                |c: char| c.is_whitespace() || "`\"".contains(c) || (are_ids && c == '*');
            let value = text[start..at].trim_end_matches('\\').trim_matches(wrapping);
            values.extend(Some(value).filter(|value| !value.is_empty()));
            start = at + c.len_utf8();
        }
        match c {
            ']' if depth == 0 => return Some((values, start)),
            '[' | '{' => depth += 1,
            ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}

/// The item's text without its tags, and with its later lines moved to the margin.
fn without_tags(file: &str, body: &Range<usize>, tags: &[Tag]) -> String {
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

pub fn indent(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '\t']).len()
}

/// Splits an item's text into its id and its prompt. Of the `[labels]` around the id, `[P]` is
/// dropped, since all tasks run in parallel unless they depend on another.
fn split_id(text: &str) -> (Option<String>, String) {
    let mut id = None;
    let mut prompt = String::new();
    let mut rest = text.trim_start();
    loop {
        let (word, after) = rest.split_at(rest.find(char::is_whitespace).unwrap_or(rest.len()));
        let bare = word.trim_matches(['*', '`', '[', ']', ':', '.', '\\']).trim_matches('_');
        let is_label = word.trim_matches(['*', '`', '\\']).starts_with('[') && !word.contains('(');
        let bold = ["**", "__"].into_iter().find(|mark| word.starts_with(mark));
        let bold_alone = bold.is_some_and(|mark| word[2..].contains(mark));
        if is_label && bare == "P" {
        } else if id.is_none() && !bare.is_empty() && (is_task_number(bare) || !is_label) {
            if !(bold_alone || is_task_number(bare) || (is_code(bare) && word.ends_with(':'))) {
                // `AUTH-12` is an id, and `UTF-8` is the subject of a sentence: it serves as both.
                id = is_code(bare).then(|| bare.into());
                break;
            }
            id = Some(bare.to_string());
            prompt += bold.filter(|_| !bold_alone).unwrap_or_default();
        } else if is_label && word.ends_with(']') {
            prompt = prompt + word + " ";
        } else if id.is_none() || !matches!(word, "-" | "–" | "—" | ":") || !after.starts_with(' ')
        {
            break;
        }
        rest = after.trim_start_matches(|c: char| c.is_whitespace() && c != '\n');
    }
    (id, (prompt + rest).trim().into())
}

/// `T1`, `T002`, `T2.1` or `T002a`.
fn is_task_number(word: &str) -> bool {
    word.strip_prefix(['T', 't']).is_some_and(is_number)
}

/// `AUTH-12`, `US01` or `1.2`.
fn is_code(word: &str) -> bool {
    match word.trim_start_matches(|c: char| c.is_ascii_uppercase()) {
        number if number.len() == word.len() => number.contains('.') && is_number(number),
        number => is_number(number.strip_prefix(['-', '_']).unwrap_or(number)),
    }
}

fn is_number(word: &str) -> bool {
    let digits = word.strip_suffix(|c: char| c.is_ascii_lowercase()).unwrap_or(word);
    digits.split('.').all(|part| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit()))
}

/// The task numbers in `(depends on T012, T013)`.
fn dependencies_in_prose(prompt: &str) -> impl Iterator<Item = &str> {
    let remarks = prompt.split("(depends on ").skip(1).filter_map(|rest| rest.split_once(')'));
    let words = remarks.flat_map(|(list, _)| list.split(|c: char| c == ',' || c.is_whitespace()));
    words.filter(|word| is_task_number(word))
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
