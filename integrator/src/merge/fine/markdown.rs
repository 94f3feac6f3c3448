//! In Markdown, only whole items that both sides added to one list are settled.

use std::ops::Range;

use pulldown_cmark::{Event, Parser, Tag, TagEnd};

use super::refusal::Refusal;
use crate::merge::regions::{self, ChangedRegion};

pub fn merge(texts: [&str; 3]) -> Result<String, Refusal> {
    let lines = texts.map(|it| it.split_inclusive('\n').collect::<Vec<_>>());
    let (mut merged, mut next) = (String::new(), 0);
    // What each pair of additions takes up in the result, and where the second starts.
    let mut added = Vec::new();
    let lists = [1, 2].map(|side| items(texts[side]));
    for ChangedRegion { lines: spans, changed } in regions::between(texts.map(str::as_bytes)) {
        let [old, ours, theirs] = [0, 1, 2].map(|it| &lines[it][spans[it].clone()]);
        merged.extend(lines[1][next..spans[1].start].iter().copied());
        next = spans[1].end;
        if !changed[1] || !changed[2] || ours == theirs {
            merged.extend(if changed[1] { ours } else { theirs }.iter().copied());
            continue;
        } else if !old.is_empty() {
            return Err(Refusal::Overlap);
        }
        let [ours, theirs] = [1, 2].map(|side| {
            let start =
                lines[side][spans[side].start].as_ptr().addr() - texts[side].as_ptr().addr();
            let length: usize = lines[side][spans[side].clone()].iter().map(|it| it.len()).sum();
            whole_items(texts[side], &lists[side - 1], start..start + length).ok_or(Refusal::Rivals)
        });
        let (ours, mut theirs, start) = (ours?, theirs?, merged.len());
        let known: std::collections::HashSet<_> = ours.iter().map(|it| it.trim()).collect();
        theirs.retain(|it| !known.contains(it.trim()));
        for item in ours.iter().chain(&theirs) {
            if merged.len() > start && !merged.ends_with('\n') {
                merged += if texts[1].contains("\r\n") { "\r\n" } else { "\n" };
            }
            merged += item;
        }
        added.push((start..merged.len(), ours.len() + theirs.len()));
    }
    merged.extend(lines[1][next..].iter().copied());
    let list = items(&merged);
    let is_one_list = |(bytes, count): (Range<usize>, usize)| {
        whole_items(&merged, &list, bytes).is_some_and(|it| it.len() == count)
    };
    if added.into_iter().all(is_one_list) { Ok(merged) } else { Err(Refusal::Malformed) }
}

/// An item's text without the white space around it, and where its list starts.
type ListItem = (Range<usize>, usize);

fn items(text: &str) -> Vec<ListItem> {
    let (mut found, mut lists) = (Vec::new(), Vec::new());
    for (event, bytes) in Parser::new(text).into_offset_iter() {
        match event {
            Event::Start(Tag::List(_)) => lists.push(bytes.start),
            Event::End(TagEnd::List(_)) => _ = lists.pop(),
            Event::Start(Tag::Item) => found.push((trimmed(text, bytes), lists[lists.len() - 1])),
            _ => {}
        }
    }
    found
}

fn trimmed(text: &str, bytes: Range<usize>) -> Range<usize> {
    let start = bytes.end - text[bytes.clone()].trim_start().len();
    start..start + text[bytes].trim().len()
}

/// `bytes` cut into items, if it holds items of one list and nothing else.
fn whole_items<'a>(text: &'a str, items: &[ListItem], bytes: Range<usize>) -> Option<Vec<&'a str>> {
    let (mut found, mut start, mut list) = (Vec::new(), bytes.start, None);
    while start < bytes.end {
        let at = bytes.end - text[start..bytes.end].trim_start().len();
        let (item, own) = items.get(items.binary_search_by_key(&at, |it| it.0.start).ok()?)?;
        let rest = text.get(item.end..bytes.end).filter(|_| list.get_or_insert(own) == &own)?;
        let end = match rest.trim().is_empty() {
            true => bytes.end,
            false => item.end + rest.find('\n')? + 1,
        };
        found.push(&text[start..end]);
        start = end;
    }
    Some(found)
}
