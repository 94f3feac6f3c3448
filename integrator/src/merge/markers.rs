//! Conflict markers: finding them, and showing what they enclose.

use std::fmt::Write;
use std::ops::RangeInclusive;

use bstr::ByteSlice;

use super::regions;

const LINES_A_SIDE: usize = 12;
const LINE_WIDTH: usize = 200;
const TEXT_LIMIT: usize = 4096;

/// The sign and size of the marker that a line is.
fn marker(line: &[u8]) -> Option<(u8, usize)> {
    let sign = *line.first().filter(|sign| b"<|=>".contains(sign))?;
    let size = line.iter().take_while(|&&byte| byte == sign).count();
    let ends_well = if sign == b'=' { size == line.len() } else { line.get(size) == Some(&b' ') };
    ends_well.then_some((sign, size))
}

/// The lines of each conflict, counted from 0. Any `conflict-marker-size` is recognised.
fn conflicts(content: &[u8]) -> Vec<RangeInclusive<usize>> {
    let mut found = Vec::new();
    // For each marker size: where a conflict started, and whether its middle has come.
    let mut open = std::collections::HashMap::new();
    for (index, line) in content.lines().enumerate() {
        match marker(line) {
            Some((b'<', size)) => _ = open.insert(size, (index, false)),
            Some((b'=', size)) => _ = open.entry(size).and_modify(|(_, middle)| *middle = true),
            Some((b'>', size)) => {
                if let Some(&(start, true)) = open.get(&size) {
                    found.push(start..=index);
                    open.remove(&size);
                }
            }
            _ => {}
        }
    }
    found
}

/// The conflicts in `content` with their line numbers, cut to a size that people read.
pub fn hunks(content: &[u8]) -> String {
    let lines: Vec<_> = content.lines().collect();
    let conflicts = conflicts(content);
    let mut text = String::new();
    for (shown, conflict) in conflicts.iter().enumerate() {
        if text.len() > TEXT_LIMIT {
            let _ = writeln!(text, "  ... and {} more", conflicts.len() - shown);
            break;
        }
        let size = marker(lines[*conflict.start()]).map(|(_, size)| size);
        let (mut run, mut markers) = (0, 0);
        for index in conflict.clone() {
            let is_marker = marker(lines[index]).map(|(_, size)| size) == size && markers < 4;
            markers += usize::from(is_marker);
            run = if is_marker { 0 } else { run + 1 };
            if run <= LINES_A_SIDE {
                let _ = writeln!(text, "{:>5}  {}", index + 1, printable(lines[index]));
            } else if run == LINES_A_SIDE + 1 {
                text.push_str("  ...\n");
            }
        }
    }
    text
}

/// The lines of `settled` that stand where `marked` has its conflicts, cut as [`hunks`] are.
pub fn resolutions(marked: &[u8], settled: &[u8]) -> String {
    let mut outside: Vec<_> = marked.lines_with_terminator().collect();
    conflicts(marked).into_iter().flatten().for_each(|line| outside[line] = b"");
    let lines: Vec<_> = settled.lines().collect();
    let mut text = String::new();
    for hunk in regions::hunks(&outside.concat(), settled, regions::git_diff) {
        let shown = regions::range(&hunk.after).take(2 * LINES_A_SIDE);
        if text.len() > TEXT_LIMIT {
            return text + "  ... and more\n";
        }
        shown.for_each(|it| _ = writeln!(text, "{:>5}  {}", it + 1, printable(lines[it])));
        if hunk.after.len() > 2 * LINES_A_SIDE {
            text.push_str("  ...\n");
        }
    }
    text
}

/// One line of bounded width, with nothing that a terminal would obey.
pub fn printable(line: &[u8]) -> String {
    let reorders = |it| matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let safe = |it: char| match it != '\t' && (it.is_control() || reorders(it)) {
        true => char::REPLACEMENT_CHARACTER,
        false => it,
    };
    let mut chars = line.chars().map(safe);
    let text: String = chars.by_ref().take(LINE_WIDTH).collect();
    if chars.next().is_some() { text + "..." } else { text }
}
