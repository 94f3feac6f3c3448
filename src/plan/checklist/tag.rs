//! The `[name:value, value]` tags of a checklist item.

use std::ops::Range;

use iop_overlay::{Error, Result};

use crate::plan::source::{FilePosition, LocatedText, PlanFile, nearest, quote};

const TAGS: [&str; 5] = ["depends", "paths", "kind", "repo", "id"];

/// Keys that people write for a limit on paths.
const LIKE_PATHS: [&str; 9] =
    ["file", "files", "dir", "dirs", "folder", "only", "scope", "touches", "path"];

pub struct ItemTag<'a> {
    pub name: &'static str,
    pub values: Vec<LocatedText<'a>>,
    pub range: Range<usize>,
}

/// The tags in a part of the file. Nothing in `literal`, which is in order, is a tag.
pub fn find<'a>(
    source: &'a PlanFile,
    part: &Range<usize>,
    literal: &[Range<usize>],
) -> Result<Vec<ItemTag<'a>>> {
    let mut tags: Vec<ItemTag> = Vec::new();
    for (offset, _) in source.text[part.clone()].match_indices('[') {
        let start = part.start + offset;
        let literal = literal.get(literal.partition_point(|range| range.end <= start));
        if tags.last().is_some_and(|tag| start < tag.range.end) {
            continue;
        }
        match literal.filter(|range| range.contains(&start)) {
            Some(code) if code.start + 1 == start => tags.extend(tag_in_backticks(source, code)?),
            Some(_) => {}
            None => tags.extend(read_tag(source.at(start), &source.text[start..part.end])?),
        }
    }
    Ok(tags)
}

/// Inline code is text, unless it is a whole tag with nothing but tags after it on its line.
fn tag_in_backticks<'a>(source: &'a PlanFile, code: &Range<usize>) -> Result<Option<ItemTag<'a>>> {
    let rest = source.text[code.end..].trim_start_matches([' ', '\t', '.', ',', ';', ')']);
    let is_last = rest.is_empty() || rest.starts_with(['\n', '[']) || rest.starts_with("`[");
    let text = source.text[code.clone()].strip_prefix('`').unwrap_or_default();
    let key = text.get(1..).and_then(|text| text.split_once(':')).map(|it| it.0.to_lowercase());
    if !(is_last && text.ends_with("]`") && key.is_some_and(|key| tag_name(&key).is_some())) {
        return Ok(None);
    }
    let tag = read_tag(source.at(code.start + 1), text)?;
    let whole = tag.filter(|tag| tag.range.end + 1 == code.end);
    Ok(whole.map(|tag| ItemTag { range: code.clone(), ..tag }))
}

/// Reads the tag that `text` starts with. Links and other brackets are part of the prompt, unless
/// they are so like a tag that leaving them there would drop a dependency or a limit.
fn read_tag<'a>(place: FilePosition<'a>, text: &str) -> Result<Option<ItemTag<'a>>> {
    let inner = &text[1..];
    if inner.find(['[', ']']).is_some_and(|end| inner[end..].starts_with("](")) {
        return Ok(None);
    }
    let rest = inner.trim_start_matches(|c: char| c.is_ascii_alphabetic() || " _-".contains(c));
    let key = inner[..inner.len() - rest.len()].trim().to_ascii_lowercase();
    let name = match (key.as_str(), rest.starts_with(':') && !rest.starts_with("::")) {
        (key, true) if let Some(name) = tag_name(key) => name,
        (key, _) if LIKE_PATHS.contains(&key) && names_a_path(inner) => {
            return Err(unknown_tag(place, key, "paths"));
        }
        ("paths", false) if rest.starts_with(['=', '：']) => {
            return Err(unknown_tag(place, &key, "paths"));
        }
        (key, false) if key.starts_with("paths ") => return Err(unknown_tag(place, key, "paths")),
        (key, true) if key.len() > 2 => match nearest(key, TAGS) {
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
    let values = values.into_iter().map(|text| LocatedText { text: text.into(), place }).collect();
    let end = place.offset + text.len() - rest.len() + 1 + length;
    Ok(Some(ItemTag { name, values, range: place.offset..end }))
}

/// The tag that a key in lower case stands for.
fn tag_name(key: &str) -> Option<&'static str> {
    match key {
        "depends on" | "depends_on" | "depends-on" | "deps" | "after" => Some("depends"),
        "path" => Some("paths"),
        "repos" | "repository" | "repositories" => Some("repo"),
        _ => TAGS.into_iter().find(|name| *name == key),
    }
}

fn names_a_path(inner: &str) -> bool {
    inner.split(['[', ']', '\n']).next().is_some_and(|tag| tag.contains(['/', '*', '.']))
}

fn unknown_tag(place: FilePosition, key: &str, meant: &str) -> Error {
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
