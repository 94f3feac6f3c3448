//! The end of a task that was made from another revision: it is verified on that revision and
//! becomes a branch. It never joins the queue.

use iop_overlay::Result;

use crate::branch;
use crate::history::MergedChanges;
use crate::ledger::Survive;
use crate::queue::candidate::CandidateBase;
use crate::queue::drain::take_turn;
use crate::queue::verify::{Candidate, Verified, verify};
use crate::resources::Resources;
use crate::task::{Blocker, BlockerKind, Task, TaskEvent, TaskKey, TaskState};

/// The caller holds the task's claim.
pub fn finish(res: &Resources, task: &Task) -> Result<Task> {
    let revision = task.revision().ok_or_else(|| task.refusal("has no work"))?;
    let change_set = res.storage.change_set(revision.change_set)?;
    let conclude = |event| res.ledger.append(&task.key, Survive::PowerCut, event);
    if change_set.operations.is_empty() {
        return conclude(TaskEvent::Branched(None));
    } else if !task.spec.checks.is_empty() {
        // One verify at a time, as in the queue.
        let Some(_turn) = take_turn(res)? else { return Ok(task.clone()) };
        // The verify cache belongs to the workspace's source, so it has no part in this.
        let (pin, snapshot) = (revision.base, res.storage.snapshot(revision.base.snapshot)?);
        let base = CandidateBase { pin, snapshot, cache: Default::default() };
        let (spec, own) = (task.spec.clone(), MergedChanges::of(&change_set));
        let (others, before, stop, crowded, spent) = Default::default();
        let candidate =
            Candidate { task: task.clone(), others, spec, base, before, own, stop, crowded, spent };
        match verify(res, &candidate)? {
            Verified::Failed(blocker) => return conclude(TaskEvent::Failed(blocker)),
            Verified::Stopped => return Ok(task.clone()),
            _ => {}
        }
    }
    conclude(match branch::write_revision(res, task, None) {
        Ok(branch) => TaskEvent::Branched(Some(branch.name)),
        Err(error) => TaskEvent::Blocked(Blocker::of_error(BlockerKind::Land, &error)),
    })
}

/// Ends such a task once the user has made its branch by hand.
pub fn end_if_open(res: &Resources, key: &TaskKey, branch: &str) -> Result<()> {
    let (Some(_claim), task) = (res.storage.claim(key)?, res.ledger.task(key)?) else {
        return Ok(());
    };
    if task.overrides.from.is_some()
        && matches!(task.state, TaskState::Open | TaskState::Blocked(_))
    {
        res.ledger.append(key, Survive::PowerCut, TaskEvent::Branched(Some(branch.into())))?;
    }
    Ok(())
}
