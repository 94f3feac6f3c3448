//! Painting the screen. Colour only repeats what the words and the marks say.

use iop_integrator::task::Stage;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Clear, Paragraph};

use super::board::{TaskBoard, TaskRow, Urgency};
use super::keys::{OTHER_KEYS, VERBS};
use super::pane::Pane;
use super::screen::Screen;
use super::text::{age, one_line, wrapped};

const LONGEST_NAME: usize = 24;
const MESSAGE_LINES: usize = 4;

pub fn screen(frame: &mut Frame, screen: &mut Screen, now: u64) {
    let area = frame.area();
    let foot = foot(screen, area.width.into());
    let [head, body, foot_area] = Layout::vertical([
        Constraint::Length(2),
        Constraint::Fill(1),
        Constraint::Length(foot.len() as u16),
    ])
    .areas(area);
    let Some(board) = &screen.board else {
        return frame.render_widget(" iop-agent".bold(), head);
    };
    frame.render_widget(Paragraph::new(heading(board)), head);
    // The list's height follows from the screen's alone, so that a message does not move the pane.
    let room = usize::from(area.height.saturating_sub(3)) * 11 / 20;
    let wanted = if screen.is_enlarged { 0 } else { (board.rows.len().max(1) + 1).min(room) };
    let [list_area, pane_area] =
        Layout::vertical([Constraint::Length(wanted as u16), Constraint::Fill(1)]).areas(body);
    list(frame, screen, list_area, now);
    pane(frame, screen, pane_area);
    frame.render_widget(Paragraph::new(foot), foot_area);
    if let Some(input) = screen.dialog.as_ref().and_then(|it| it.input.as_ref()) {
        let column = typed(input, area.width.into()).1;
        frame.set_cursor_position((column as u16, foot_area.bottom().saturating_sub(1)));
    }
    if screen.shows_help {
        help(frame, body);
    }
}

fn heading(board: &TaskBoard) -> Vec<Line<'static>> {
    let count = |urgency| board.rows.iter().filter(|it| it.urgency == urgency).count();
    let landed = board.rows.iter().filter(|it| it.stage == Stage::Landed).count();
    let in_need = count(Urgency::NeedsUser);
    let parts = [
        (
            in_need,
            if in_need == 1 { "needs you" } else { "need you" },
            Style::new().yellow().bold(),
        ),
        (count(Urgency::AtWork), "at work", Style::new().cyan()),
        (count(Urgency::Waits), "waiting", Style::new()),
        (landed, "landed", Style::new().green()),
    ];
    let mut top = vec![" ".into(), clipped(&board.workspace, LONGEST_NAME).bold()];
    let parts = parts.into_iter().filter(|it| it.0 > 0);
    top.extend(
        parts.map(|(count, words, style)| Span::styled(format!("   {count} {words}"), style)),
    );
    let cost = board.rows.iter().filter_map(|it| it.cost).reduce(|a, b| a + b);
    top.extend(cost.map(|cost| format!("   ${cost:.2}").into()));
    let beside = if board.is_beside_run { "  (a run is under way)" } else { "" };
    vec![top.into(), vec![" queue: ".dim(), board.queue.clone().into(), beside.dim()].into()]
}

fn clipped(text: &str, width: usize) -> String {
    console::truncate_str(text, width, if width > 0 { "…" } else { "" }).into()
}

fn list(frame: &mut Frame, screen: &mut Screen, area: Rect, now: u64) {
    let (height, chosen) =
        (usize::from(area.height).saturating_sub(1), screen.chosen().map(|it| it.0));
    let (at, count) = (chosen.unwrap_or(0), screen.rows().len());
    screen.top =
        screen.top.min(count.saturating_sub(height)).min(at).max((at + 1).saturating_sub(height));
    let rows = screen.rows();
    let widest = |width: fn(&TaskRow) -> usize| rows.iter().map(|it| width(it)).max().unwrap_or(0);
    let digits = widest(|it| it.ordinal.map_or(0, |it| it.to_string().len())).max(1);
    let (name, cost) =
        (widest(|it| it.name.len()).clamp(4, LONGEST_NAME), widest(|it| price(it).len()));
    let title = if cost > 0 { "COST" } else { "" };
    let titles = format!("   {:>digits$}  {:name$}  STATE     TIME{title:>cost$}", "#", "TASK");
    let mut lines = vec![Line::from(titles.dim())];
    for (at, row) in rows.iter().enumerate().skip(screen.top).take(height) {
        let is_chosen = Some(at) == chosen;
        let place = row.ordinal.map(|it| it.to_string()).unwrap_or_default();
        let age = age(now.saturating_sub(row.since), row.urgency == Urgency::AtWork);
        let mut line = Line::from(vec![
            if is_chosen { ">" } else { " " }.bold(),
            if row.urgency == Urgency::NeedsUser { "! " } else { "  " }.yellow().bold(),
            format!("{place:>digits$}  ").dim(),
            format!("{:name$}  ", clipped(&row.name, name)).into(),
            Span::styled(format!("{:9} ", row.stage.to_string()), stage_style(row)),
            format!("{age:>4}{:>cost$}  ", price(row)).into(),
        ]);
        let room = usize::from(area.width).saturating_sub(line.width());
        let detail = clipped(&row.detail, room);
        line.push_span(
            console::pad_str(&detail, room, console::Alignment::Left, None).into_owned(),
        );
        if is_chosen {
            line.spans.iter_mut().for_each(|it| it.style = Style::new().reversed());
        }
        lines.push(line);
    }
    if rows.is_empty() {
        let why =
            if screen.filter.is_empty() { "no tasks yet: n starts one" } else { "no task fits" };
        lines.push(format!("      {why}").into());
    }
    frame.render_widget(Paragraph::new(lines), area);
    let mut note = if count > height { format!("{} of {count} ", at + 1) } else { String::new() };
    if !screen.filter.is_empty() {
        note = format!("/{} (Esc clears)  {note}", clipped(&one_line(&screen.filter), 12));
    }
    frame.render_widget(Line::from(note).dim().right_aligned(), area);
}

fn price(row: &TaskRow) -> String {
    row.cost.map(|cost| format!("  ${cost:.2}")).unwrap_or_default()
}

fn stage_style(row: &TaskRow) -> Style {
    match (row.stage, row.urgency) {
        (Stage::Blocked | Stage::Absent, _) => Style::new().red(),
        (_, Urgency::NeedsUser) => Style::new().yellow(),
        (_, Urgency::AtWork) => Style::new().cyan(),
        (Stage::Landed, _) => Style::new().green(),
        _ => Style::new().dim(),
    }
}

fn pane(frame: &mut Frame, screen: &mut Screen, area: Rect) {
    let block = Block::new().borders(Borders::TOP).border_style(Style::new().dim());
    let inner = block.inner(area).inner(Margin::new(1, 0));
    screen.pane_size = (inner.width.into(), inner.height.into());
    let Some((_, row)) = screen.chosen() else { return frame.render_widget(block, area) };
    let mut tabs = vec![format!(" {} ", clipped(&row.name, 14)).bold().not_dim()];
    for (pane, number) in Pane::ALL.into_iter().zip(1..) {
        let name = format!("{number} {pane:?}").to_lowercase();
        tabs.push(match pane == screen.pane {
            true => format!("[{name}]").bold().not_dim(),
            false => format!(" {name} ").dim(),
        });
    }
    let (top, lines, height) = (screen.pane_top(), &screen.pane_lines, screen.pane_size.1);
    let share =
        (lines.len() > height).then(|| format!(" {}% ", (top + height) * 100 / lines.len()));
    let share = Line::from(share.unwrap_or_default()).right_aligned();
    frame.render_widget(block.title(tabs).title(share), area);
    frame.render_widget(
        Paragraph::new(Vec::from_iter(lines.iter().skip(top).take(height).cloned())),
        inner,
    );
}

/// The part of an input that fits, and the cursor's column.
fn typed(input: &tui_input::Input, width: usize) -> (String, usize) {
    let shown = |it: char| if it.is_control() { '↵' } else { it };
    let characters: Vec<_> = input.value().chars().map(shown).collect();
    let (before, after) = characters.split_at(input.cursor());
    let columns = |it: &char| console::measure_text_width(it.encode_utf8(&mut [0; 4]));
    let (mut start, mut column) = (before.len(), 3);
    while start > 0 && column + columns(&before[start - 1]) < width {
        (start, column) = (start - 1, column + columns(&before[start - 1]));
    }
    let text: String = before[start..].iter().chain(after.iter().take(width)).collect();
    (format!(" > {text}"), column)
}

fn foot(screen: &Screen, width: usize) -> Vec<Line<'static>> {
    let paragraph = |text: &str, style: Style| {
        let lines = wrapped(" ", &one_line(text), style, width.saturating_sub(1));
        Vec::from_iter(lines.into_iter().take(MESSAGE_LINES))
    };
    if let Some(dialog) = &screen.dialog {
        let mut lines = paragraph(&dialog.words(), Style::new().yellow().bold());
        lines.push(match &dialog.input {
            Some(input) => typed(input, width).0.into(),
            None => hints(&[("y".into(), "yes"), ("any other key".into(), "no")]),
        });
        return lines;
    }
    let halted = screen.board.as_ref().and_then(|it| it.halted.as_ref());
    let mut lines = match (&screen.message, halted) {
        (Some(it), _) if it.is_error => {
            paragraph(&format!("error: {}", it.text), Style::new().red())
        }
        (_, Some(why)) => {
            paragraph(&format!("nothing starts until you press R: {why}"), Style::new().red())
        }
        (Some(it), _) => paragraph(&it.text, Style::new().cyan()),
        (None, None) => Vec::new(),
    };
    let verbs = screen.chosen().into_iter().flat_map(|it| &it.1.verbs).map(|it| it.key_and_word());
    let mut keys: Vec<_> = verbs.map(|(key, word)| (key.to_string(), word)).collect();
    let always =
        [("n", "new"), ("?", "help"), ("q", if screen.is_enlarged { "back" } else { "quit" })];
    keys.extend(always.map(|(key, word)| (key.to_string(), word)));
    while hints(&keys).width() > width && keys.len() > always.len() {
        keys.remove(keys.len() - always.len() - 1);
    }
    lines.push(hints(&keys));
    lines
}

fn hints(keys: &[(String, &str)]) -> Line<'static> {
    keys.iter()
        .flat_map(|(key, word)| [format!(" {key} ").bold(), format!("{word} ").dim()])
        .collect()
}

fn help(frame: &mut Frame, area: Rect) {
    let block = Block::bordered().title(" keys; any key closes this ");
    let [left, right] = Layout::horizontal([Constraint::Length(38); 2]).areas(block.inner(area));
    let line = |key: String, text: &'static str| Line::from(vec![key.bold(), text.into()]);
    let others = OTHER_KEYS.iter().map(|(key, text)| line(format!(" {key:11}"), text));
    let verbs = VERBS.iter().map(|(_, key, _, text)| line(format!(" {key}  "), text));
    frame.render_widget(Clear, area);
    frame.render_widget(block, area);
    frame.render_widget(Paragraph::new(Vec::from_iter(others)), left);
    frame.render_widget(Paragraph::new(Vec::from_iter(verbs)), right);
}
