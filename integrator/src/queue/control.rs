//! The user's hand on the queue: pause, defer and retry.

use iop_overlay::{Error, Result};

use crate::ledger::Survive;
use crate::task::{BlockerKind, Resolution, Revision, State, Task};
use crate::workspace::Workspace;

impl Workspace {
    /// A landing that is under way finishes first.
    pub fn set_paused(&self, paused: bool) -> Result<()> {
        let _locked = self.lock()?;
        self.ledger.write(Survive::PowerCut, |rows| rows.set("paused", &paused))
    }

    /// Takes an unfinished task's ordinal away until it is submitted, and sends a queued one to the
    /// back of the queue.
    pub fn defer(&self, id: &str) -> Result<Task> {
        self.task(id)?;
        let _locked = self.lock()?;
        self.update(id, Survive::Crash, |task, rows| {
            if task.state.is_finished() || matches!(task.state, State::Waiting | State::Blocked) {
                return Err(Error::usage(format!("{id} holds nobody: it is {}", task.state))
                    .hint("`iop-agent integrate list` shows the queue"));
            }
            task.ordinal = None;
            if task.state.is_queued() || task.resolution == Some(Resolution::Due) {
                task.ordinal = Some(rows.take_ordinal()?);
            }
            Ok(())
        })
    }

    /// Gives a blocked task another go, at the back of the queue. What that means follows from what
    /// blocked it.
    pub fn retry(&self, id: &str) -> Result<Task> {
        let _claim = self.require_claim(id)?;
        let task = self.task(id)?;
        let Some(blocker) = &task.blocker else {
            return Err(Error::usage(format!("{id} is not blocked: it is {}", task.state))
                .hint("`iop-agent next` says what it needs"));
        };
        let locked = self.lock()?;
        let by_integrator = task.resolution.is_none()
            && matches!(
                blocker.kind,
                BlockerKind::Conflict
                    | BlockerKind::Verify
                    | BlockerKind::Drift
                    | BlockerKind::Land
            );
        let present = by_integrator.then(|| locked.pin(&task.options)).transpose()?;
        let retried = self.update(id, Survive::PowerCut, |task, rows| {
            task.ordinal = Some(rows.take_ordinal()?);
            match (&present, task.revision().cloned()) {
                (Some((seen, _)), Some(revision)) => {
                    task.revisions.push(Revision { seen: *seen, ..revision });
                    task.queue();
                }
                (_, Some(revision)) if blocker.kind == BlockerKind::Scope => {
                    task.waived = Some(revision.change_set).filter(|_| blocker.retry);
                    task.enter(State::Checking);
                }
                // Its predecessors conflicted in a shard, so it was never dispatched.
                (_, None) if task.dispatched.is_none() => {
                    task.enter(State::Waiting);
                    task.ordinal = None;
                }
                _ => {
                    task.failures = 0;
                    task.enter(if task.resolution.is_some() {
                        State::Running
                    } else {
                        task.working_state()
                    });
                }
            }
            Ok(())
        })?;
        drop(locked);
        if retried.state == State::Checking { self.advance(id) } else { Ok(retried) }
    }
}
