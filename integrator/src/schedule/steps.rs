//! The scheduler: a pure function from a situation to the steps that may start.
//!
//! It decides only when things start. What they start on, and in which order they land, was fixed
//! at dispatch.

use std::collections::HashSet;

use super::situation::Situation;
use crate::task::{Contest, Stage, Task, TaskKey, TaskState};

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
            (_, Stage::Landed | Stage::Branched) | (Self::Land | Self::Queue, Stage::Discarded) => {
                true
            }
            (Self::Queue, Stage::Queued) => true,
            (Self::Queue, _) if task.state == TaskState::Trying => {
                situation.contest(task) != Contest::Undecided
            }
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
    /// Take the ordinal of a task whose `patience` has run out.
    Defer(TaskKey),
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
    /// In seconds since 1970.
    pub now: u64,
}

impl Situation {
    /// The step that would move a task on, if iop-agent can take one for it now.
    pub fn step_for(&self, task: &Task, goal: Goal) -> Option<Step> {
        let settled = self.unreconciled.is_empty();
        match task.state {
            TaskState::Waiting if !settled => None,
            TaskState::Waiting if self.awaited(task).next().is_none() => Some(Step::Dispatch),
            TaskState::Waiting if self.can_stack(task) => Some(Step::Dispatch),
            TaskState::Waiting if goal == Goal::Export && task.revisions.is_empty() => {
                let has_work = self.awaited(task).all(|it| it.exportable().is_some());
                has_work.then(|| Step::DispatchOnUnlanded(task.key.clone()))
            }
            TaskState::Trying if self.contest(task) == Contest::Undecided => None,
            TaskState::Queued | TaskState::Verifying | TaskState::Trying => {
                let lands = goal == Goal::Land && settled && !self.paused && self.is_head(task);
                lands.then_some(Step::Integrate)
            }
            TaskState::AwaitingResolver if !self.is_head(task) => None,
            _ => task.is_automatic().then(|| Step::Advance(task.key.clone())),
        }
    }

    /// The head of the queue and when its `patience` ends, if it holds up a finished task.
    pub fn patience_ends(&self) -> Option<(&Task, u64)> {
        // Tries and resolvers need their turn, so deferring them would only send them round.
        let can_defer = |it: &&Task| {
            it.state == TaskState::Open
                || it.stage() == Stage::Reviewing
                || it.is_automatic() && it.state != TaskState::AwaitingResolver
        };
        let head = self.head().filter(can_defer)?;
        let patience = head.spec.patience?.as_secs();
        let held = self.tasks().iter().filter(|it| it.is_queued() && it.below().is_none());
        Some((head, held.map(|it| it.since).min()?.saturating_add(patience)))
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
                    roles.push((self.place(task).unwrap_or(u64::MAX), step))
                }
                // The integrator dispatches after each landing, but a stack need not wait for that.
                Some(Step::Dispatch) if capacity.integrating && task.below().is_none() => {}
                Some(Step::Integrate) if capacity.integrating => {}
                Some(step) if !steps.contains(&step) => steps.push(step),
                _ => {}
            }
        }
        let overdue =
            self.patience_ends().filter(|it| capacity.goal == Goal::Land && it.1 < capacity.now);
        steps.extend(overdue.map(|(head, _)| Step::Defer(head.key.clone())));
        roles.sort_by_key(|(ordinal, _)| *ordinal);
        steps.extend(roles.into_iter().take(capacity.slots).map(|(_, step)| step));
        steps
    }
}
