//! The live board of a command that drives tasks: a row for every task, in every state.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use console::style;
use iop_integrator::Task;
use iop_integrator::api::AgentStatus;
use iop_integrator::task::{Stage, now, some_of};

use super::{plain, rows};

pub struct TaskLines {
    /// Holds a directory for each task.
    logs: PathBuf,
    /// By number, each with what its agent last reported.
    tasks: BTreeMap<u64, (Task, Option<AgentStatus>)>,
}

impl TaskLines {
    pub fn new(logs: PathBuf) -> Self {
        Self { logs, tasks: BTreeMap::new() }
    }

    /// A finished try leaves the board to its task.
    pub fn set(&mut self, task: &Task, agent: Option<AgentStatus>) {
        match task.try_of.is_some() && task.is_finished() {
            true => _ = self.tasks.remove(&task.number),
            false => _ = self.tasks.insert(task.number, (task.clone(), agent)),
        }
    }

    /// Where not all rows fit, those that need the user or are at work stay, and the tally counts all.
    pub fn draw(&self, height: usize, width: usize) -> String {
        let mut shown: Vec<_> = self.tasks.values().collect();
        shown.sort_by_key(|(task, _)| {
            (task.blocker().is_none(), !is_at_work(task), task.is_finished())
        });
        shown.truncate(height.saturating_sub(2).max(1));
        shown.sort_by_key(|(task, _)| (task.ordinal.unwrap_or(u64::MAX), task.number));
        let ordinal = |task: &Task| task.ordinal.map_or("-".into(), |it| it.to_string());
        let digits = shown.iter().map(|it| ordinal(&it.0).len()).max().unwrap_or(0);
        let ids = shown.iter().map(|it| it.0.id().len()).max().unwrap_or(0);
        let row = |(task, agent): &(Task, Option<AgentStatus>)| {
            let (state, detail) =
                (rows::state(task.stage()).for_stderr(), self.detail(task, agent.as_ref()));
            format!("  {:>digits$}  {:ids$}  {state} {detail}", ordinal(task), task.id())
        };
        let tally = rows::tally(self.tasks.values().map(|it| it.0.stage()), false);
        let lines = shown.into_iter().map(row).chain([tally]);
        let cut =
            lines.map(|it| console::truncate_str(&it, width.saturating_sub(1), "…").into_owned());
        cut.collect::<Vec<_>>().join("\n")
    }

    fn detail(&self, task: &Task, agent: Option<&AgentStatus>) -> String {
        let mut parts = vec![rows::outcome(task)];
        parts.extend(agent.and_then(rows::usage));
        if task.stage() == Stage::Waiting {
            parts.push(format!("after {}", some_of(&task.predecessors)));
        } else if is_at_work(task) {
            let elapsed = Duration::from_secs(now().saturating_sub(task.since));
            let log = self.logs.join(task.key.as_str()).join("log");
            let activity =
                agent.and_then(|it| it.activity.as_deref()).map(|it| plain(it).replace('\n', " "));
            let said = activity
                .or_else(|| (task.stage() != Stage::Verifying).then(|| rows::last_line(&log)));
            parts.push(humantime::format_duration(elapsed).to_string());
            parts.extend(said.map(|it| style(it).for_stderr().dim().to_string()));
        }
        parts.retain(|part| !part.is_empty());
        parts.join("  ")
    }
}

/// Whether one of its commands runs.
pub fn is_at_work(task: &Task) -> bool {
    match task.stage() {
        Stage::Running => task.has_started(),
        Stage::Checking => task.spec.selfcheck.is_some(),
        Stage::Verifying => true,
        _ => task.is_automatic(),
    }
}
