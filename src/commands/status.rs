//! `iop-agent status`

use std::time::Duration;

use console::{Term, style};
use iop_integrator::Task;
use iop_integrator::api::Selection;
use iop_integrator::task::some_of;
use iop_overlay::{Result, gc};
use serde_json::json;

use crate::output::{self, json, rows};
use crate::session::{DONE, Exit, Global, Intent, Session};

/// How many finished tasks are listed without `--all`.
const FINISHED: usize = 20;

/// Show the unfinished tasks and the last run, and what to do next
#[derive(clap::Args)]
pub struct Status {
    /// Show it anew every second, until Ctrl-C
    #[arg(long)]
    watch: bool,
    /// List the finished tasks of every run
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
        let (api, selection) =
            (&session.api, if self.all { Selection::All } else { Selection::Current(&[]) });
        let (situation, bytes) = (api.reports().situation(selection)?, gc::state_use(api.state()));
        let (all, overlaps) = (situation.listed(), api.reports().overlaps(&situation));
        if session.json {
            let mut report = json::report(api, &situation, &all);
            let overlaps =
                overlaps.iter().map(|(at, tasks)| json!({"path": at.exact(), "tasks": tasks}));
            (report["overlaps"], report["disk_bytes"]) = (overlaps.collect(), bytes.into());
            report["state_directory"] = json::path(&api.state().dir).into();
            return Ok(report.to_string());
        }
        let (mut finished, mut shown): (Vec<&Task>, Vec<_>) = all
            .iter()
            .partition(|task| task.is_finished() && situation.action(task).is_none() && !self.all);
        finished.sort_by_key(|task| (task.since, task.number));
        shown.extend(finished.iter().rev().take(FINISHED));
        let mut lines = rows::lines(api, &situation, &shown);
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
            rows::tally(all.iter().map(|task| situation.stage(task)), false),
            output::size(bytes)
        ));
        lines.extend(situation.next().map(|next| rows::next_line(&next.1)));
        Ok(lines.join("\n"))
    }
}
