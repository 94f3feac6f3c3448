//! Text for the screen. What tasks wrote passes through here.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::output::plain;

/// Characters that make a terminal show text in another order, or not at all.
fn is_deceptive(it: char) -> bool {
    matches!(it, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// One line, with nothing that could steer the terminal.
pub fn one_line(text: &str) -> String {
    plain(text).replace(['\n', '\t'], " ").replace(is_deceptive, "")
}

/// A line of output as a terminal would leave it, where a progress bar has drawn over itself.
pub fn printed(line: &str) -> String {
    let mut versions = line.rsplit('\r').map(|it| one_line(&it.replace('\t', "    ")));
    versions.find(|it| !it.is_empty()).unwrap_or_default()
}

/// A line of source. Odd characters are spelt out, since a reviewer must see all that would land.
pub fn spelt_out(line: &str) -> String {
    let spell = |it: char| match it {
        '\t' => "    ".into(),
        _ if it.is_control() || is_deceptive(it) => it.escape_default().to_string(),
        _ => it.to_string(),
    };
    line.chars().map(spell).collect()
}

/// Lines of at most `width` columns. `label` stands before the first, and the others are indented.
pub fn wrapped(label: &str, text: &str, style: Style, width: usize) -> Vec<Line<'static>> {
    let indent = textwrap::core::display_width(label);
    let parts = textwrap::wrap(text, width.saturating_sub(indent).max(8)).into_iter().enumerate();
    let line = |(at, part): (usize, std::borrow::Cow<str>)| {
        let label = if at == 0 { label.into() } else { " ".repeat(indent) };
        Line::from(vec![
            Span::styled(label, Style::new().dim()),
            Span::styled(part.into_owned(), style),
        ])
    };
    parts.map(line).collect()
}

/// `45s`, `12m`, `3h`, `2d`. What is at rest is not redrawn each second, so it counts no seconds.
pub fn age(seconds: u64, is_live: bool) -> String {
    match seconds {
        0..60 if is_live => format!("{seconds}s"),
        0..60 => "<1m".into(),
        60..7_200 => format!("{}m", seconds / 60),
        7_200..172_800 => format!("{}h", seconds / 3_600),
        _ => format!("{}d", seconds / 86_400),
    }
}
