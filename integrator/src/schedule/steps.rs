//! The scheduler: a pure function from a situation to the steps that may start.
//!
//! It decides only when things start. What they start on, and in which order they land, was fixed
//! at dispatch.

use std::collections::HashSet;

use super::situation::Situation;
use crate::task::{Stage, Task, TaskKey, TaskState};

/// How far a command takes its tasks.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Goal {
    Land,
    Queue,
    /// As `Queue`, but dependents start on their predecessors' unlanded work.
    Export,
}

impl Goal {
    pub fn is_met(self, situation: &Situation, task: &Task) -> bool {
        match (self, situation.stage(task)) {
            (_, Stage::Landed) | (Self::Land | Self::Queue, Stage::Discarded) => true,
            (Self::Queue, Stage::Queued) => true,
            (Self::Export, _) => task.exportable().is_some(),
            _ => false,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    /// Run a task's roles. This takes a slot.
    Advance(TaskKey),
    /// Give the tasks whose predecessors have landed their snapshot and their ordinals.
    Dispatch,
    /// Start a task on its predecessors' unlanded work.
    DispatchOnUnlanded(TaskKey),
    /// Land what is at the head of the queue.
    Integrate,
}

/// What one driver is for, and has room for.
pub struct Capacity<'a> {
    pub goal: Goal,
    pub slots: usize,
    /// The tasks that it may start. `None`: all.
    pub only: Option<&'a HashSet<TaskKey>>,
    /// Its own integrator is at work.
    pub integrating: bool,
}

impl Situation {
    /// The step that would move a task on, if iop-agent can take one for it now.
    pub fn step_for(&self, task: &Task, goal: Goal) -> Option<Step> {
        let settled = self.unreconciled.is_empty();
        match task.state {
            TaskState::Waiting if !settled => None,
            TaskState::Waiting if self.awaited(task).next().is_none() => Some(Step::Dispatch),
            TaskState::Waiting if goal == Goal::Export && task.revisions.is_empty() => {
                let has_work = self.awaited(task).all(|it| it.exportable().is_some());
                has_work.then(|| Step::DispatchOnUnlanded(task.key.clone()))
            }
            TaskState::Queued | TaskState::Verifying => {
                let lands = goal == Goal::Land && settled && !self.paused && self.is_head(task);
                lands.then_some(Step::Integrate)
            }
            TaskState::AwaitingResolver if !self.is_head(task) => None,
            _ => task.is_automatic().then(|| Step::Advance(task.key.clone())),
        }
    }

    /// Roles start in queue order, so that the task that all others wait for never waits for a slot.
    pub fn steps(&self, capacity: &Capacity) -> Vec<Step> {
        let (mut steps, mut roles) = (Vec::new(), Vec::new());
        let is_ours = |task: &Task| capacity.only.is_none_or(|only| only.contains(&task.key));
        for task in self.tasks() {
            if capacity.slots == 0 && task.is_automatic() {
                continue;
            }
            match self.step_for(task, capacity.goal) {
                Some(Step::Advance(_) | Step::DispatchOnUnlanded(_)) if !is_ours(task) => {}
                Some(Step::Advance(key)) if self.claimed.contains(&key) => {}
                Some(step @ Step::Advance(_)) => {
                    roles.push((task.ordinal.unwrap_or(u64::MAX), step))
                }
                // The integrator dispatches after each landing.
                Some(Step::Dispatch | Step::Integrate) if capacity.integrating => {}
                Some(step) if !steps.contains(&step) => steps.push(step),
                _ => {}
            }
        }
        roles.sort_by_key(|(ordinal, _)| *ordinal);
        steps.extend(roles.into_iter().take(capacity.slots).map(|(_, step)| step));
        steps
    }
}
