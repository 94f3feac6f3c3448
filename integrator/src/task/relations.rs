//! What one task's state means for another's: stacked tasks, and the tries of a task. All is pure.

use std::borrow::Borrow;

use super::blocker::{Blocker, BlockerKind};
use super::event::TaskEvent;
use super::facts::{Stage, TaskState};
use super::machine::Task;
use crate::spec::Pick;

impl Task {
    /// Whether the work that it stands on is no longer what the task below it will land.
    pub fn is_off(&self, below: &Task) -> bool {
        let Some(stacking) = self.stacked.filter(|_| !self.is_finished()) else { return false };
        let is_revised = below.revision().is_none_or(|it| it.change_set != stacking.change_set);
        below.stage() == Stage::Discarded || is_revised && !stacking.landed
    }

    /// Whether a try was turned away before any check could judge it. The queue has more means
    /// against that than a trial has: a resolver, and the user's word on drift.
    pub fn is_unjudged(&self) -> bool {
        self.was_turned_away() && self.blocker().is_some_and(|it| it.kind != BlockerKind::Verify)
    }

    /// The event that the state of its [`anchor`](super::TaskFacts::anchor) now calls for, if any.
    pub fn consequence(&self, anchor: &Task) -> Option<TaskEvent> {
        if self.is_finished() {
            return None;
        } else if self.try_of.is_some() {
            return (!anchor.is_tried() && !anchor.tries.is_empty())
                .then_some(TaskEvent::Discarded);
        }
        let below = anchor;
        match self.stacked {
            // Its place must be behind that of the task below, or each would wait for the other.
            None if self.state == TaskState::Waiting && !below.has_landed() => match self.ordinal {
                None => below.is_in_line().then_some(TaskEvent::Reserved),
                own => (!below.is_in_line() || below.ordinal > own).then_some(TaskEvent::HeldBack),
            },
            Some(_) if self.is_off(below) => {
                let how = if below.stage() == Stage::Discarded { "discarded" } else { "revised" };
                let summary = format!("it stands on {}, which was {how}", below.id());
                let blocker = Blocker { retry: false, ..Blocker::new(BlockerKind::Drift, summary) };
                (self.blocker() != Some(&blocker)).then_some(TaskEvent::Blocked(blocker))
            }
            Some(it) if !it.landed && below.has_landed() => Some(TaskEvent::BelowLanded),
            _ => None,
        }
    }
}

/// How a task's tries stand. A number is a place in their list.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Contest {
    /// A try that could change the result is still at work.
    Undecided,
    Verify(usize),
    Won(usize),
    /// None passed. This one has come furthest, and the task takes over its work and its blocker.
    Lost(usize),
    /// `pick` has to choose among the [eligible](Self::eligible) ones.
    Choose,
}

impl Contest {
    /// It follows from the tries' results alone, never from the order in which they came.
    pub fn of(pick: &Pick, tries: &[&Task]) -> Self {
        let mut at_work = false;
        for (at, task) in tries.iter().enumerate() {
            match task.state {
                TaskState::Contending { passed: false } => return Self::Verify(at),
                TaskState::Contending { passed: true } if *pick == Pick::First => {
                    return Self::Won(at);
                }
                TaskState::Contending { .. }
                | TaskState::Blocked(_)
                | TaskState::Discarded { .. } => {}
                _ if *pick == Pick::First => return Self::Undecided,
                _ => at_work = true,
            }
        }
        let progress = |at: &usize| (tries[*at].is_finished(), tries[*at].revision().is_none());
        match Self::eligible(tries).first() {
            _ if at_work => Self::Undecided,
            Some(at) if *pick == Pick::First => Self::Won(*at),
            Some(_) => Self::Choose,
            None => Self::Lost((0..tries.len()).min_by_key(progress).unwrap_or(0)),
        }
    }

    /// The tries that may be picked: those that passed or, if none did, the unjudged ones.
    pub fn eligible(tries: &[impl Borrow<Task>]) -> Vec<usize> {
        let those = |are: fn(&Task) -> bool| {
            Vec::from_iter((0..tries.len()).filter(|at| are(tries[*at].borrow())))
        };
        let passed = those(|it| it.state == TaskState::Contending { passed: true });
        if passed.is_empty() { those(Task::is_unjudged) } else { passed }
    }
}
