//! The `[name:value, value]` tags of a checklist item.

use std::ops::Range;

use iop_overlay::{Error, Result};

use super::item::Item;
use super::source::{Place, Source, Word, nearest, quote};

const TAGS: [&str; 5] = ["depends", "paths", "kind", "repo", "id"];

pub struct Tag<'a> {
    pub name: &'static str,
    pub values: Vec<Word<'a>>,
    pub range: Range<usize>,
}

pub fn find<'a>(source: &'a Source, item: &Item) -> Result<Vec<Tag<'a>>> {
    let mut tags: Vec<Tag> = Vec::new();
    for (offset, _) in source.text[item.body.clone()].match_indices('[') {
        let start = item.body.start + offset;
        let literal = item.literal.get(item.literal.partition_point(|range| range.end <= start));
        if tags.last().is_some_and(|tag| start < tag.range.end) {
            continue;
        }
        match literal.filter(|range| range.contains(&start)) {
            Some(code) if code.start + 1 == start => tags.extend(tag_in_backticks(source, code)?),
            Some(_) => {}
            None => tags.extend(read_tag(source.at(start), &source.text[start..item.body.end])?),
        }
    }
    Ok(tags)
}

/// Inline code is text, unless it is a whole tag with nothing but tags after it on its line.
fn tag_in_backticks<'a>(source: &'a Source, code: &Range<usize>) -> Result<Option<Tag<'a>>> {
    let rest = source.text[code.end..].trim_start_matches([' ', '\t']);
    let is_last = rest.is_empty() || rest.starts_with(['\n', '[']) || rest.starts_with("`[");
    let text = source.text[code.clone()].strip_prefix('`').unwrap_or_default();
    let names_tag = text.get(1..).and_then(|text| text.split_once(':'));
    if !(is_last && text.ends_with("]`") && names_tag.is_some_and(|(key, _)| TAGS.contains(&key))) {
        return Ok(None);
    }
    let tag = read_tag(source.at(code.start + 1), text)?;
    let whole = tag.filter(|tag| tag.range.end + 1 == code.end);
    Ok(whole.map(|tag| Tag { range: code.clone(), ..tag }))
}

/// Reads the tag that `text` starts with. Links and other brackets are part of the prompt, unless
/// they are so like a tag that leaving them there would drop a dependency or a limit.
fn read_tag<'a>(place: Place<'a>, text: &str) -> Result<Option<Tag<'a>>> {
    let inner = &text[1..];
    if inner.find(['[', ']']).is_some_and(|end| inner[end..].starts_with("](")) {
        return Ok(None);
    }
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

fn unknown_tag(place: Place, key: &str, meant: &str) -> Error {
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
