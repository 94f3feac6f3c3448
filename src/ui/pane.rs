//! What is shown of the chosen task.

use iop_integrator::api::{Receipt, tail};
use iop_integrator::patch::Totals;
use iop_integrator::{Api, Task};
use iop_overlay::Result;
use ratatui::style::Style;
use ratatui::text::Line;

use super::board::TaskRow;
use super::keys::Verb;
use super::text::{age, printed, spelt_out, wrapped};
use crate::output::rows;
use crate::page::Page;
use crate::pilot::Message;

const LOG_BYTES: usize = 64 << 10;
const DIFF_BYTES: usize = 512 << 10;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Pane {
    #[default]
    Summary,
    Log,
    Diff,
    Timeline,
    Checks,
}

impl Pane {
    pub const ALL: [Self; 5] = [Self::Summary, Self::Log, Self::Diff, Self::Timeline, Self::Checks];

    /// Whether its news is at its end.
    pub fn grows(self) -> bool {
        matches!(self, Self::Log | Self::Timeline | Self::Checks)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct PaneRequest {
    pub row: Box<TaskRow>,
    pub pane: Pane,
    pub width: usize,
    pub height: usize,
}

pub fn load(api: &Api, request: &PaneRequest) -> Vec<Line<'static>> {
    let mut sheet = Sheet { lines: Vec::new(), width: request.width };
    let written = api.reports().task(&request.row.full_name).and_then(|task| match request.pane {
        Pane::Summary => sheet.summary(api, &task, request),
        Pane::Log => sheet.log(&api.reports().log(&task), &request.row),
        Pane::Diff => sheet.diff(api, &request.row),
        Pane::Timeline => sheet.timeline(api, &task),
        Pane::Checks => sheet.checks(api, &task, &request.row),
    });
    if let Err(error) = written {
        sheet.remark(&Message::error(&error).text);
    }
    sheet.lines
}

/// Lines that fit the pane's width.
struct Sheet {
    lines: Vec<Line<'static>>,
    width: usize,
}

impl Sheet {
    fn put(&mut self, label: &str, text: &str, style: Style) {
        for (at, line) in text.trim_end().lines().enumerate() {
            let label = if at == 0 { label.into() } else { " ".repeat(label.len()) };
            self.lines.extend(wrapped(&label, &printed(line), style, self.width));
        }
    }

    fn field(&mut self, label: &str, text: &str) {
        self.put(&format!("{label:9}"), text, Style::new());
    }

    fn remark(&mut self, text: &str) {
        self.put("", text, Style::new().dim());
    }

    fn summary(&mut self, api: &Api, task: &Task, request: &PaneRequest) -> Result<()> {
        let (row, blocker) = (&request.row, task.blocker());
        blocker.inspect(|it| self.put("blocked  ", &it.summary, Style::new().red()));
        if let Some(action) = &row.action {
            self.put("next     ", &advice(&action.command, &action.reason), Style::new().bold());
        }
        let label = if task.spec.prompt.is_some() { "prompt" } else { "command" };
        self.field(label, task.spec.work().unwrap_or_default());
        if let Some(agent) = api.agents().status(task).filter(|it| it.activity.is_none()) {
            self.field("agent", &agent.last_message.unwrap_or_default());
        }
        self.field("after", &task.spec.after.join(", "));
        if let Some(revision) = task.revision() {
            self.field("changes", &rows::totals(revision.totals));
            self.field("left out", &iop_integrator::task::some_of(&revision.left_out));
        }
        self.field("approval", &task.approval.iter().map(ToString::to_string).collect::<String>());
        self.field("evidence", blocker.map_or("", |it| &it.evidence));
        if task.is_automatic() {
            let before = self.lines.len();
            self.field("log", &tail(&api.reports().log(task), 0, 4096));
            let hidden = self.lines.len().saturating_sub(request.height.max(before + 2));
            // The first line keeps the label.
            let first = self.lines.drain(before..before + hidden).next();
            if let (Some(mut first), Some(line)) = (first, self.lines.get_mut(before)) {
                line.spans[0] = first.spans.swap_remove(0);
            }
        }
        Ok(())
    }

    fn log(&mut self, path: &std::path::Path, row: &TaskRow) -> Result<()> {
        let page = Page::of_file(path, None, LOG_BYTES)?;
        if page.bytes.is_empty() {
            self.remark("no output yet");
        } else if page.offset > 0 {
            self.remark(&format!("`iop-agent task log {}` has what came before", row.name));
        }
        for line in page.text().lines() {
            let style = if line.starts_with("--- ") { Style::new().dim() } else { Style::new() };
            self.lines.extend(wrapped("", &printed(line), style, self.width));
        }
        Ok(())
    }

    fn diff(&mut self, api: &Api, row: &TaskRow) -> Result<()> {
        let diff = api.reports().diff(&row.full_name, None)?;
        let page = Page::of_diff(&diff, 0, DIFF_BYTES)?;
        let totals = rows::totals(Totals::of(&diff.operations, &*diff.contents)?);
        self.remark(&format!("{totals}  (change set {})", diff.change_set.short()));
        let mut in_hunk = false;
        for line in page.text().split_terminator('\n') {
            in_hunk = (in_hunk || line.starts_with("@@")) && !line.starts_with("diff ");
            let style = match line.bytes().next() {
                _ if !in_hunk && (line.starts_with("--- ") || line.starts_with("+++ ")) => continue,
                _ if !in_hunk => Style::new().bold(),
                Some(b'@') => Style::new().cyan(),
                Some(b'+') => Style::new().green(),
                Some(b'-') => Style::new().red(),
                _ => Style::new(),
            };
            self.lines.extend(wrapped("", &spelt_out(line), style, self.width));
        }
        if page.next.is_some() {
            let rest = format!("THERE IS MORE: `iop-agent task diff {}` has it all", row.name);
            self.put("", &rest, Style::new().yellow());
        }
        Ok(())
    }

    fn timeline(&mut self, api: &Api, task: &Task) -> Result<()> {
        let timeline = api.reports().details(task)?.timeline;
        let start = timeline.first().map_or(0, |it| it.moment.time);
        for entry in &timeline {
            let after = format!("+{}", age(entry.moment.time.saturating_sub(start), true));
            self.put(&format!("{after:>6}  "), &entry.event.to_string(), Style::new());
        }
        Ok(())
    }

    /// The results come last, where a pane that follows a log has them in sight.
    fn checks(&mut self, api: &Api, task: &Task, row: &TaskRow) -> Result<()> {
        let receipts = api.reports().details(task)?.receipts;
        let is_of_baseline =
            |log: &std::path::Path| receipts.iter().any(|it| it.baseline && it.log == log);
        if let Some(log) = api.reports().logs(task)[1..].iter().rfind(|it| !is_of_baseline(it)) {
            self.log(log, row)?;
            self.lines.push(Line::default());
        }
        task.spec.selfcheck.iter().for_each(|it| self.put("selfcheck  ", it, Style::new()));
        for check in task.spec.checks.iter() {
            let last = receipts.iter().rfind(|it| it.check == check.name && !it.baseline);
            let (result, style) = last.map_or(("no result yet".into(), Style::new()), result);
            self.put(&format!("{}  ", check.name), &format!("{result}: {}", check.run), style);
        }
        if self.lines.is_empty() {
            self.remark("it has no checks; `verify` in iop.toml sets one");
        }
        Ok(())
    }
}

fn result(receipt: &Receipt) -> (String, Style) {
    let took = format!("{:.1}s", receipt.milliseconds as f64 / 1000.0);
    match receipt.exit_status {
        Some(0) => (format!("passed in {took}"), Style::new().green()),
        Some(status) => (format!("exited {status} after {took}"), Style::new().red()),
        None => (format!("did not finish in {took}"), Style::new().red()),
    }
}

/// The next action, with a key in place of its command where there is one.
fn advice(command: &str, reason: &str) -> String {
    match Verb::of_command(command) {
        Some(Verb::Approve) => "3 shows its diff; then a approves it, or x rejects it".into(),
        Some(Verb::Pick) => {
            "read the diffs of its tries, which are listed below it; p picks one".into()
        }
        Some(Verb::Submit) if reason.contains("`task path") => {
            "o opens a shell in its view; then m submits it".into()
        }
        Some(verb) => format!("{} ({}): {reason}", verb.key_and_word().0, verb.key_and_word().1),
        None => format!("`{command}`: {reason}"),
    }
}
