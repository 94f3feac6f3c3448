//! The one thing to do next, for a person or an outside agent: a pure function of a situation.

use serde::Serialize;

use super::situation::Situation;
use super::steps::{Goal, Step};
use crate::task::{Blocker, BlockerKind, Contest, Role, Stage, Task, TaskState, some_of};

const WAIT: &str = "iop-agent next --wait";

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct NextAction {
    pub role: Role,
    /// To run once the role's work, if it has any, is done.
    pub command: String,
    pub reason: String,
}

impl NextAction {
    pub fn new(role: Role, command: impl AsRef<str>, reason: impl ToString) -> Self {
        Self {
            role,
            command: format!("iop-agent {}", command.as_ref()),
            reason: reason.to_string(),
        }
    }

    fn wait(reason: impl ToString) -> Self {
        Self { role: Role::Integrator, command: WAIT.into(), reason: reason.to_string() }
    }

    /// Another command is at work, and there is nothing to do but wait.
    pub fn is_wait(&self) -> bool {
        self.command == WAIT
    }
}

impl Situation {
    /// What moves one task on. `None` if it is finished, or waits for a predecessor.
    pub fn action(&self, task: &Task) -> Option<NextAction> {
        let id = &self.name(task);
        if let Some(holder) = self.holder(task) {
            let action = self.action(holder)?;
            let reason = format!(
                "{} is ahead in the queue; `iop-agent integrate defer {0}` lets others by",
                self.name(holder)
            );
            return Some(NextAction { reason, ..action });
        }
        let step = self.step_for(task, Goal::Land);
        Some(match &task.state {
            _ if task.has_newer_edits() => {
                let reason =
                    format!("its view holds edits made since; land them, or `task discard {id}`");
                NextAction::new(Role::User, format!("task submit {id}"), reason)
            }
            _ if self.is_absent(task) => {
                let reason = format!(
                    "its work was taken out of the workspace; land it again, or `task discard {id}`"
                );
                NextAction::new(Role::User, format!("integrate retry {id}"), reason)
            }
            TaskState::Landed { .. } | TaskState::Branched(_) | TaskState::Discarded { .. } => {
                return None;
            }
            // Its task speaks for a try that is not at work.
            _ if task.try_of.is_some() && !task.is_automatic() => return None,
            TaskState::Trying if step.is_some() => self.for_queue(),
            TaskState::Trying
                if !self.is_head(task) && self.contest(task) != Contest::Undecided =>
            {
                return self.action(self.head()?);
            }
            TaskState::Trying => {
                let of_a_try = self.tries(task).into_iter().find_map(|it| self.action(it));
                return of_a_try.or_else(|| Some(self.for_queue()));
            }
            TaskState::Picking => {
                let first = Contest::eligible(&self.tries(task)).first().map_or(1, |at| at + 1);
                let reason = format!("or another number; `task show {id}` compares the tries");
                NextAction::new(Role::User, format!("task pick {id} {first}"), reason)
            }
            _ if task.below().and_then(|key| self.task(key)).is_some_and(|it| task.is_off(it)) => {
                return self.restack(task);
            }
            TaskState::Waiting if step.is_some() => self.for_queue(),
            TaskState::Waiting => return self.while_waiting(task),
            TaskState::Blocked(blocker) => unblock(task, id, blocker),
            TaskState::Queued | TaskState::Verifying => self.for_queue(),
            // Its resolver starts only once all that is queued ahead of it has had its turn.
            TaskState::AwaitingResolver if step.is_none() => self.for_queue(),
            _ if matches!(step, Some(Step::Advance(_))) => {
                match self.claimed.contains(&task.key) || self.scheduling {
                    true => NextAction::wait(format!("{id} is {}", task.stage())),
                    false => NextAction::new(Role::Integrator, "run", format!("resume {id}")),
                }
            }
            TaskState::Reviewing => {
                let reason = format!(
                    "read `task diff {id}`, then approve it or `task reject {id} --reason …`"
                );
                NextAction::new(Role::Reviewer, format!("task approve {id}"), reason)
            }
            _ if task.synced.is_some() => NextAction::new(
                Role::Resolver,
                format!("task submit {id}"),
                format!("first settle it in its view, at `task path {id}`"),
            ),
            _ => NextAction::new(
                Role::Worker,
                format!("task submit {id}"),
                format!("first do the work in its view, at `task path {id}`"),
            ),
        })
    }

    /// Nothing can be done while the task below is on its way to its next revision.
    fn restack(&self, task: &Task) -> Option<NextAction> {
        let below = self.task(task.below()?)?;
        let reason = format!("move it onto what {} is now, then submit", below.id());
        (below.is_finished() || below.exportable().is_some()).then(|| {
            NextAction::new(Role::Resolver, format!("task sync {}", self.name(task)), reason)
        })
    }

    fn while_waiting(&self, task: &Task) -> Option<NextAction> {
        if self.awaited(task).next().is_none() {
            return Some(self.for_queue());
        }
        let lost = self.awaited(task).find(|it| it.stage() == Stage::Discarded)?.id();
        let key = if task.below().is_some() { "on" } else { "after" };
        let reason =
            format!("it waits for {lost}, which is discarded; or take {lost} out of its `{key}`");
        Some(NextAction::new(Role::User, format!("task discard {}", self.name(task)), reason))
    }

    fn for_queue(&self) -> NextAction {
        if !self.unreconciled.is_empty() {
            let reason = format!("{} needs your word", some_of(&self.unreconciled));
            NextAction::new(Role::User, "integrate recover", reason)
        } else if self.paused {
            NextAction::new(Role::User, "integrate resume", "the queue is paused")
        } else if self.draining {
            NextAction::wait("the queue is being integrated")
        } else {
            NextAction::new(Role::Integrator, "integrate", "land what is queued")
        }
    }

    /// The one thing to do now, and the task that it is for. `None` when all is complete.
    pub fn next(&self) -> Option<(Option<&Task>, NextAction)> {
        if !self.unreconciled.is_empty() {
            return Some((None, self.for_queue()));
        }
        let own = self.tasks().iter().filter(|task| self.holder(task).is_none());
        let actions = own.filter_map(|task| Some((task, self.action(task)?)));
        // Commands before people's work, since a landing can change what that work is; and the
        // queue's order before the blocked, which hold nobody.
        let urgency = |(task, action): &(&Task, NextAction)| {
            let rank = (action.is_wait(), action.role != Role::Integrator, !task.is_in_line());
            // What builds on absent work cannot land before that is settled.
            (
                rank,
                !self.is_absent(task),
                task.synced.is_none() && !task.is_in_line(),
                task.ordinal,
                task.number,
            )
        };
        actions.min_by_key(urgency).map(|(task, action)| (Some(task), action))
    }
}

fn unblock(task: &Task, id: &str, blocker: &Blocker) -> NextAction {
    let retry =
        |role: Role, reason: &str| NextAction::new(role, format!("integrate retry {id}"), reason);
    match blocker.kind {
        _ if blocker.superseded => {
            NextAction::new(Role::User, format!("task discard {id}"), "a later run does its work")
        }
        BlockerKind::Drift => {
            retry(Role::User, "accept what changed in the workspace, and merge with it")
        }
        BlockerKind::Scope if blocker.retry => {
            retry(Role::User, "if that is meant; else mend the view and submit")
        }
        _ if blocker.retry && task.stopped_in.is_some() => {
            retry(Role::User, "go on from where it stopped")
        }
        _ if blocker.retry => retry(Role::User, "remove the cause first"),
        BlockerKind::Conflict if task.synced.is_none() => NextAction::new(
            Role::Resolver,
            format!("task sync {id}"),
            "settle the conflict in its view, then submit",
        ),
        BlockerKind::Verify if task.overrides.from.is_none() => NextAction::new(
            Role::Resolver,
            format!("task sync {id}"),
            "put it right in its view, then submit",
        ),
        _ if task.synced.is_some() => NextAction::new(
            Role::Resolver,
            format!("task submit {id}"),
            "settle it in its view first",
        ),
        _ if task.spec.run.is_some() => {
            let other = match task.agent.conversations.is_empty() {
                true => format!("`integrate retry {id}` runs it again"),
                false => format!("`task tell {id} TEXT` answers its agent"),
            };
            let reason = format!("put it right in its view first; or {other}");
            NextAction::new(Role::Worker, format!("task submit {id}"), reason)
        }
        _ => NextAction::new(
            Role::Worker,
            format!("task submit {id}"),
            "put it right in its view first",
        ),
    }
}
