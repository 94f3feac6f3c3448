//! Comparing a task's tries.

use iop_overlay::Result;
use serde::Serialize;

use super::reports::ReportApi;
use crate::patch::Totals;
use crate::task::{Task, TaskEvent, TaskState, now};

#[derive(Debug, Serialize)]
pub struct TryReport {
    #[serde(rename = "try")]
    pub number: u32,
    /// `picked`, `passed`, `stopped`, its blocker, or its state.
    pub outcome: String,
    pub totals: Option<Totals>,
    /// From the start of its worker to the end of its work.
    pub seconds: u64,
    pub cost: Option<f64>,
}

impl ReportApi<'_> {
    pub fn tries(&self, task: &Task) -> Result<Vec<TryReport>> {
        let report = |(key, number)| {
            let mut timeline = self.0.ledger.read(|rows| rows.timeline(key))?;
            // All tries are discarded at the pick, so each is judged as it was just before.
            let end = timeline.iter().position(|it| it.event == TaskEvent::Discarded);
            let ended = end.map(|at| timeline.split_off(at)[0].moment.time);
            let one = Task::replay(&timeline)?;
            let outcome = match &one.state {
                TaskState::Blocked(blocker) => blocker.summary.clone(),
                _ if task.picked == Some(number) => "picked".into(),
                TaskState::Contending { passed: true } => "passed".into(),
                TaskState::Contending { .. } => "not verified".into(),
                _ if ended.is_some() => "stopped".into(),
                _ => one.stage().to_string(),
            };
            let started = timeline.iter().find(|it| matches!(it.event, TaskEvent::Started { .. }));
            let is_end = |it: &TaskEvent| {
                matches!(it, TaskEvent::Frozen { .. } | TaskEvent::Failed(_) | TaskEvent::Stopped)
            };
            let done = timeline.iter().rfind(|it| is_end(&it.event) && !one.is_automatic());
            let done = done.map(|it| it.moment.time).or(ended).unwrap_or_else(now);
            let seconds = started.map_or(0, |it| done.saturating_sub(it.moment.time));
            let (totals, cost) = (one.revision().map(|it| it.totals), one.agent.used.cost);
            Ok(TryReport { number, outcome, totals, seconds, cost })
        };
        task.tries.iter().zip(1..).map(report).collect()
    }
}
