//! What happens next: one pure function of stored facts, for `run`, `status` and `next` alike.

use std::collections::{HashMap, HashSet};

use iop_overlay::{RepoPath, Result};
use serde::Serialize;

use crate::task::{Blocker, BlockerKind, Resolution, Role, State, Task, some_of};
use crate::workspace::Workspace;

const WAIT: &str = "iop-agent next --wait";

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Action {
    pub role: Role,
    /// To run once the role's work, if it has any, is done.
    pub command: String,
    pub reason: String,
}

impl Action {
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

/// The facts of a whole workspace at one moment.
#[derive(Debug, Default)]
pub struct Situation {
    /// In the order that they were added.
    pub tasks: Vec<Task>,
    /// The tasks that some command is working on.
    pub claimed: HashSet<String>,
    /// Whether some command is integrating.
    pub draining: bool,
    /// Whether a `run` is under way, which will start and land what it can.
    pub scheduling: bool,
    pub paused: bool,
    pub unreconciled: Vec<RepoPath>,
    positions: HashMap<String, usize>,
    head: Option<usize>,
}

impl Workspace {
    pub fn situation(&self) -> Result<Situation> {
        let (tasks, paused) = self.ledger.read(|rows| Ok((rows.tasks()?, rows.is_paused()?)))?;
        let claimed = tasks.iter().filter(|it| it.is_automatic() && self.is_claimed(it.id()));
        Ok(Situation {
            claimed: claimed.map(|task| task.id().to_owned()).collect(),
            draining: self.is_draining(),
            scheduling: self.is_scheduling(),
            paused,
            unreconciled: self.unreconciled()?,
            ..Situation::of(tasks)
        })
    }
}

impl Situation {
    pub fn of(tasks: Vec<Task>) -> Self {
        let positions = tasks.iter().enumerate().map(|(at, task)| (task.id().into(), at)).collect();
        let head = (0..tasks.len())
            .filter(|at| tasks[*at].is_in_line())
            .min_by_key(|at| tasks[*at].ordinal);
        Self { tasks, positions, head, ..Self::default() }
    }

    pub fn task(&self, id: &str) -> Option<&Task> {
        self.positions.get(id).map(|at| &self.tasks[*at])
    }

    pub fn head(&self) -> Option<&Task> {
        self.head.map(|at| &self.tasks[at])
    }

    /// The unfinished task that keeps this one from its turn.
    pub fn holder(&self, task: &Task) -> Option<&Task> {
        let waits = task.state.is_queued() || task.resolution == Some(Resolution::Due);
        self.head().filter(|head| waits && !head.state.is_queued() && head.id() != task.id())
    }

    /// The predecessors that a waiting task still lacks.
    pub fn awaited(&self, task: &Task) -> Vec<&Task> {
        let predecessors = task.spec.after.iter().filter_map(|id| self.task(id));
        predecessors
            .filter(|it| task.state == State::Waiting && it.state != State::Landed)
            .collect()
    }

    /// What moves one task on. `None` if it is finished, or waits for a predecessor.
    pub fn action(&self, task: &Task) -> Option<Action> {
        let id = task.id();
        if let Some(holder) = self.holder(task) {
            let action = self.action(holder)?;
            let reason = format!(
                "{} is ahead in the queue; `iop-agent integrate defer {0}` lets others by",
                holder.id()
            );
            return Some(Action { reason, ..action });
        }
        Some(match task.state {
            State::Landed if task.newer_edits => {
                let reason =
                    format!("its view holds edits made since; land them, or `task discard {id}`");
                Action::new(Role::User, format!("task submit {id}"), reason)
            }
            State::Landed | State::Discarded => return None,
            State::Waiting => return self.while_waiting(task),
            State::Blocked => unblock(task, task.blocker.as_ref()?),
            State::Queued | State::Verifying => self.for_queue(),
            // Its resolver starts only once all that is queued ahead of it has had its turn.
            _ if task.resolution == Some(Resolution::Due)
                && self.head().is_some_and(|head| head.state.is_queued()) =>
            {
                self.for_queue()
            }
            _ if self.claimed.contains(id) || task.is_automatic() && self.scheduling => {
                Action::wait(format!("{id} is {}", task.state))
            }
            _ if task.is_automatic() => {
                Action::new(Role::Integrator, "run", format!("resume {id}"))
            }
            State::Reviewing => {
                let reason = format!(
                    "read `task diff {id}`, then approve it or `task reject {id} --reason …`"
                );
                Action::new(Role::Reviewer, format!("task approve {id}"), reason)
            }
            _ if task.resolution.is_some() => Action::new(
                Role::Resolver,
                format!("task submit {id}"),
                format!("first settle it in its view, at `task path {id}`"),
            ),
            _ => Action::new(
                Role::Worker,
                format!("task submit {id}"),
                format!("first do the work in its view, at `task path {id}`"),
            ),
        })
    }

    fn while_waiting(&self, task: &Task) -> Option<Action> {
        let awaited = self.awaited(task);
        if awaited.is_empty() {
            return Some(self.for_queue());
        }
        let lost = awaited.iter().find(|it| it.state == State::Discarded)?.id();
        let reason =
            format!("it waits for {lost}, which is discarded; or take {lost} out of its `after`");
        Some(Action::new(Role::User, format!("task discard {}", task.id()), reason))
    }

    fn for_queue(&self) -> Action {
        if !self.unreconciled.is_empty() {
            let reason = format!("{} needs your word", some_of(&self.unreconciled));
            Action::new(Role::User, "integrate recover", reason)
        } else if self.paused {
            Action::new(Role::User, "integrate resume", "the queue is paused")
        } else if self.draining {
            Action::wait("the queue is being integrated")
        } else {
            Action::new(Role::Integrator, "integrate", "land what is queued")
        }
    }

    /// The one thing to do now, and the task that it is for. `None` when all is complete.
    pub fn next(&self) -> Option<(Option<&Task>, Action)> {
        if !self.unreconciled.is_empty() {
            return Some((None, self.for_queue()));
        }
        let own = self.tasks.iter().filter(|task| self.holder(task).is_none());
        let actions = own.filter_map(|task| Some((task, self.action(task)?)));
        // Commands before people's work, since a landing can change what that work is; and the
        // queue's order before the blocked, which hold nobody.
        let urgency = |(task, action): &(&Task, Action)| {
            let rank = (action.is_wait(), action.role != Role::Integrator, !task.is_in_line());
            (rank, task.resolution.is_none() && !task.is_in_line(), task.ordinal, task.number)
        };
        actions.min_by_key(urgency).map(|(task, action)| (Some(task), action))
    }
}

fn unblock(task: &Task, blocker: &Blocker) -> Action {
    let id = task.id();
    let retry =
        |role: Role, reason: &str| Action::new(role, format!("integrate retry {id}"), reason);
    match blocker.kind {
        BlockerKind::Drift => {
            retry(Role::User, "accept what changed in the workspace, and merge with it")
        }
        BlockerKind::Scope if blocker.retry => {
            retry(Role::User, "if that is meant; else mend the view and submit")
        }
        _ if blocker.retry => retry(Role::User, "remove the cause first"),
        BlockerKind::Conflict if task.resolution.is_none() => Action::new(
            Role::Resolver,
            format!("task sync {id}"),
            "settle the conflict in its view, then submit",
        ),
        BlockerKind::Verify => Action::new(
            Role::Resolver,
            format!("task sync {id}"),
            "put it right in its view, then submit",
        ),
        _ if task.resolution.is_some() => {
            Action::new(Role::Resolver, format!("task submit {id}"), "settle it in its view first")
        }
        _ if task.spec.run.is_some() => {
            let reason =
                format!("put it right in its view first; or `integrate retry {id}` runs it again");
            Action::new(Role::Worker, format!("task submit {id}"), reason)
        }
        _ => {
            Action::new(Role::Worker, format!("task submit {id}"), "put it right in its view first")
        }
    }
}
