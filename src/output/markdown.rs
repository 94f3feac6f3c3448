//! A Markdown summary: a row for each task, then the evidence of blockers.

use super::{Case, plain, rows};

// Together these keep it well under the 1 MiB that GitHub shows of a step's summary.
const ROWS: usize = 500;
const DETAIL: usize = 200;
const BLOCKERS: usize = 20;
const EVIDENCE: usize = 4000;

pub fn render(cases: &[Case]) -> String {
    let tasks: Vec<_> = cases.iter().map(|case| case.task).collect();
    let mut text =
        format!("\n## iop-agent: {}\n\n", rows::tally(cases.iter().map(|case| case.stage), false));
    text += "| task | state | detail |\n| --- | --- | --- |\n";
    let mut cases: Vec<_> = cases.iter().collect();
    cases.sort_by_key(|case| case.passed);
    for Case { task, stage, detail, .. } in cases.iter().take(ROWS) {
        text += &format!("| {} | {} | {} |\n", inline(task.id()), stage, inline(detail));
    }
    if let more @ 1.. = cases.len().saturating_sub(ROWS) {
        text += &format!("\nand {more} more\n");
    }
    let blockers = tasks.iter().filter_map(|task| Some((task.id(), task.blocker()?)));
    for (id, blocker) in blockers.filter(|it| !it.1.evidence.trim().is_empty()).take(BLOCKERS) {
        text += &format!("\n### {}\n\n{}", inline(id), block(&blocker.evidence));
    }
    text
}

/// One line, in which no character has a meaning.
fn inline(text: &str) -> String {
    let escape = |it: char| match it {
        '\n' | '\t' => " ".into(),
        _ if it.is_ascii_punctuation() => format!("\\{it}"),
        _ => it.to_string(),
    };
    plain(text).chars().take(DETAIL).map(escape).collect()
}

/// The end of a text, in a fence that nothing in it can close.
fn block(text: &str) -> String {
    let text = plain(text);
    let text = text[text.ceil_char_boundary(text.len().saturating_sub(EVIDENCE))..].trim_end();
    let longest = text.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{text}\n{fence}\n")
}
