//! `iop-agent status`

use std::collections::BTreeMap;
use std::time::Duration;

use console::{Term, style};
use iop_integrator::next::Situation;
use iop_integrator::task::{State, some_of};
use iop_integrator::{Task, Workspace};
use iop_overlay::{RepoPath, Result, gc};
use serde_json::json;

use crate::output::{self, json, rows};
use crate::session::{DONE, Exit, Global, Intent, Session};

/// How many finished tasks are listed without `--all`.
const FINISHED: usize = 20;

/// Show every task's state, and what to do next
#[derive(clap::Args)]
pub struct Status {
    /// Show it anew every second, until Ctrl-C
    #[arg(long)]
    watch: bool,
    /// List all finished tasks, not just the latest
    #[arg(long)]
    all: bool,
}

impl Status {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let (terminal, mut last) = (Term::stdout(), String::new());
        loop {
            // Opened each time: the state may come into being, or need mending, meanwhile.
            let mut text = self.render(&global.open(Intent::Report)?)?;
            if self.watch && terminal.is_term() && !global.json {
                let (height, width) = terminal.size();
                let cut = |line: &str| console::truncate_str(line, width.into(), "…").into_owned();
                let lines: Vec<_> = text.lines().map(cut).collect();
                text =
                    lines[lines.len().saturating_sub(usize::from(height).max(2) - 1)..].join("\n");
                if text != last {
                    let _ = terminal.clear_screen();
                }
            }
            if text != last && !output::line(&text) || !self.watch || output::is_closed() {
                return Ok(DONE);
            }
            last = text;
            std::thread::sleep(Duration::from_secs(1));
        }
    }

    fn render(&self, session: &Session) -> Result<String> {
        let workspace = &session.workspace;
        let (situation, bytes) = (workspace.situation()?, gc::state_use(&workspace.state));
        let (all, overlaps) =
            (situation.tasks.iter().collect::<Vec<_>>(), overlaps(workspace, &situation));
        if session.json {
            let mut report = json::report(workspace, &situation, &all);
            let overlaps =
                overlaps.iter().map(|(at, tasks)| json!({"path": at.exact(), "tasks": tasks}));
            (report["overlaps"], report["disk_bytes"]) = (overlaps.collect(), bytes.into());
            report["state_directory"] = json::path(&workspace.state.dir).into();
            return Ok(report.to_string());
        }
        let (mut finished, mut shown): (Vec<&Task>, Vec<_>) =
            all.iter().partition(|task| task.state.is_finished() && !task.newer_edits && !self.all);
        finished.sort_by_key(|task| (task.since, task.number));
        shown.extend(finished.iter().rev().take(FINISHED));
        let mut lines = rows::lines(workspace, &situation, &shown);
        for (at, tasks) in overlaps.iter().take(10) {
            lines.push(format!(
                "{} {} have each changed {at}",
                style("warning:").yellow(),
                some_of(tasks)
            ));
        }
        let paused = if situation.paused { "; the queue is paused" } else { "" };
        lines.push(format!(
            "{}{paused}; {} of state on disk",
            rows::tally(&all, false),
            output::size(bytes)
        ));
        lines.extend(situation.next().map(|next| rows::next_line(&next.1)));
        Ok(lines.join("\n"))
    }
}

/// The files that more than one task at work has changed.
fn overlaps<'a>(
    workspace: &Workspace,
    situation: &'a Situation,
) -> BTreeMap<RepoPath, Vec<&'a str>> {
    let at_work = situation
        .tasks
        .iter()
        .filter(|it| it.state == State::Open || situation.claimed.contains(it.id()));
    let with_views = at_work.filter_map(|task| Some((task, workspace.view(task.id()).ok()??)));
    let with_views: Vec<_> = with_views.collect();
    let mut writers = BTreeMap::<_, Vec<_>>::new();
    for (task, view) in with_views.iter().filter(|_| with_views.len() > 1) {
        // An unmounted view, or one that changes as it is read, gives an error and no warning.
        for operation in workspace.changes(task, view).map(|it| it.operations).unwrap_or_default() {
            writers.entry(operation.at).or_default().push(task.id());
        }
    }
    writers.retain(|_, tasks| tasks.len() > 1);
    writers
}
