//! Review, by a command or by hand. An approval is for one change set's hash.

use iop_overlay::{Error, Hash, Result, Snapshot, View};

use crate::ledger::Survive;
use crate::patch::Patch;
use crate::spec::Review;
use crate::task::{Approval, Blocker, BlockerKind, Role, State, Task};
use crate::workspace::Workspace;

impl Workspace {
    pub(super) fn review(&self, task: Task, view: &View, snapshot: &Snapshot) -> Result<Task> {
        let (Some(Review::Command(script)), Some(revision)) = (&task.spec.review, task.revision())
        else {
            return Ok(task);
        };
        let change_set = self.change_set(revision.change_set)?;
        let patch = Patch::new(task.scope(), &change_set.operations, &change_set).bytes()?;
        let mut job = self.job(&task, Role::Reviewer, view, snapshot)?;
        job.variables.push(("IOP_DIFF_FILE", self.hand_over(&task, "diff", &patch)?.into()));
        job.variables.push(("IOP_CHANGE_SET", change_set.hash.to_string().into()));
        job.prompt =
            self.preferences.templates.fill(job.role, &task, &view.path().display().to_string());
        let ran = job.run(self, script)?;
        let failure = match ran.failure(BlockerKind::Review, "review") {
            None => self.voided(&task)?,
            failure => failure,
        };
        self.conclude(&task, &ran, |task| match failure {
            Some(blocker) => task.fail(blocker),
            None => {
                let by = format!("`{}`", script.trim().lines().next().unwrap_or_default());
                task.approval = Some(Approval { change_set: change_set.hash, by, reason: None });
                task.queue();
            }
        })
    }

    /// The blocker of a reviewed task whose view no longer holds the source that was reviewed.
    pub(crate) fn voided(&self, task: &Task) -> Result<Option<Blocker>> {
        let (Some(_), Some(revision), Some(view)) =
            (&task.spec.review, task.revision(), self.view(task.id())?)
        else {
            return Ok(None);
        };
        if revision.generation.is_some() && view.layer().generation() == revision.generation {
            return Ok(None);
        }
        if self.changes(task, &self.ready_view(task)?)?.hash() == revision.change_set {
            return Ok(None);
        }
        let summary = "its source was edited after it went to review, which voids an approval";
        Ok(Some(Blocker::new(BlockerKind::Review, summary)))
    }

    /// `seen` is the start of the hash that the reviewer read, if they give it.
    pub fn approve(
        &self,
        id: &str,
        by: &str,
        reason: Option<String>,
        seen: Option<&str>,
    ) -> Result<Task> {
        let _claim = self.require_claim(id)?;
        let task = self.task(id)?;
        let change_set = reviewable(&task)?;
        if seen.is_some_and(|seen| !change_set.to_string().starts_with(seen)) {
            return Err(Error::new(format!("{id} is now at change set {}", change_set.short()))
                .hint(format!("review that one: `iop-agent task diff {id}`")));
        }
        if let Some(blocker) = self.voided(&task)? {
            let error = Error::new(format!("cannot approve {id}: {}", blocker.summary))
                .hint(format!("run `iop-agent task submit {id}`, and review the new revision"));
            // Stored, or the next action would stay an approval that cannot be given.
            if task.state == State::Reviewing {
                self.update(id, Survive::Crash, |task, _| {
                    task.block(blocker);
                    Ok(())
                })?;
            }
            return Err(error);
        }
        self.update(id, Survive::PowerCut, |task, rows| {
            task.approval = Some(Approval { change_set, by: by.into(), reason });
            if !task.is_in_line() {
                task.ordinal = Some(rows.take_ordinal()?);
            }
            task.queue();
            Ok(())
        })
    }

    pub fn reject(&self, id: &str, by: &str, reason: &str) -> Result<Task> {
        let (_claim, _locked) = (self.require_claim(id)?, self.lock()?);
        self.update(id, Survive::PowerCut, |task, _| {
            if !task.state.is_queued() {
                reviewable(task)?;
            }
            let (first, rest) = reason.trim().split_once('\n').unwrap_or((reason.trim(), ""));
            let blocker = Blocker::new(BlockerKind::Review, format!("rejected by {by}: {first}"));
            task.approval = None;
            task.fail(Blocker { evidence: rest.into(), ..blocker });
            Ok(())
        })
    }
}

/// The change set that waits for a verdict. A person may also overrule a rejection.
fn reviewable(task: &Task) -> Result<Hash> {
    let rejected = task.blocker.as_ref().is_some_and(|it| it.kind == BlockerKind::Review);
    match task.revision() {
        Some(revision) if task.state == State::Reviewing || rejected => Ok(revision.change_set),
        _ => Err(Error::usage(format!("{} is not up for review: it is {}", task.id(), task.state))
            .hint("`iop-agent next` says what it needs")),
    }
}
