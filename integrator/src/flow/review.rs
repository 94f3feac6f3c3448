//! Review, by a command or by hand. An approval is for one change set's hash.

use iop_overlay::{Error, Hash, Result, Snapshot, View};

use super::changes::ViewChanges;
use crate::ledger::Survive;
use crate::patch::Patch;
use crate::resources::Resources;
use crate::role::{CommandResult, RoleCommand};
use crate::spec::Review;
use crate::task::{Approval, Blocker, BlockerKind, Role, Task, TaskEvent, TaskKey, TaskState};
use crate::views;
use crate::workspace_lock::WorkspaceLock;

pub fn by_command(res: &Resources, task: &Task, view: &View, snapshot: &Snapshot) -> Result<Task> {
    let (Some(Review::Command(script)), Some(revision)) = (&task.spec.review, task.revision())
    else {
        return Ok(task.clone());
    };
    let change_set = res.storage.change_set(revision.change_set)?;
    let patch = Patch::new(task.scope(), &change_set.operations, &change_set).bytes()?;
    let (command, result) =
        run_reviewer(res, task, view, snapshot, &patch, change_set.hash, script)?;
    let failure = match result.failure(BlockerKind::Review, "review") {
        None => voided(res, task)?,
        failure => failure,
    };
    let by = format!("`{}`", script.trim().lines().next().unwrap_or_default());
    let approval = Approval { change_set: change_set.hash, by, reason: None };
    command.conclude(&result, failure.map_or(TaskEvent::Approved(approval), TaskEvent::Failed))
}

/// Runs the reviewer on any change in any view, and records no verdict. `None` if it approves.
pub fn ask(
    res: &Resources,
    task: &Task,
    view: &View,
    snapshot: &Snapshot,
    patch: &[u8],
    change_set: Hash,
) -> Result<Option<Blocker>> {
    let Some(Review::Command(script)) = &task.spec.review else { return Ok(None) };
    let (_, result) = run_reviewer(res, task, view, snapshot, patch, change_set, script)?;
    Ok(result.failure(BlockerKind::Review, "review"))
}

fn run_reviewer<'a>(
    res: &'a Resources,
    task: &'a Task,
    view: &'a View,
    snapshot: &Snapshot,
    patch: &[u8],
    change_set: Hash,
    script: &str,
) -> Result<(RoleCommand<'a>, CommandResult)> {
    let mut command = RoleCommand::new(res, task, Role::Reviewer, view, snapshot)?;
    command.variables.push(("IOP_DIFF_FILE", command.hand_over("diff", patch)?.into()));
    command.variables.push(("IOP_CHANGE_SET", change_set.to_string().into()));
    let templates = &res.rulebook.preferences.templates;
    command.prompt = templates.fill(command.role, task, &view.path().display().to_string());
    command.run(script).map(|result| (command, result))
}

/// The blocker of a reviewed task whose view no longer holds the source that was reviewed.
pub fn voided(res: &Resources, task: &Task) -> Result<Option<Blocker>> {
    let (Some(_), Some(revision)) = (&task.spec.review, task.revision()) else { return Ok(None) };
    let Some(view) = views::find(&res.storage, &task.key)? else { return Ok(None) };
    if revision.generation.is_some() && view.layer().generation() == revision.generation {
        return Ok(None);
    }
    let view = views::enter(res, &task.key)?;
    if ViewChanges::read(&res.storage, task, &view)?.hash() == revision.change_set {
        return Ok(None);
    }
    let summary = "its source was edited after it went to review, which voids an approval";
    Ok(Some(Blocker::new(BlockerKind::Review, summary)))
}

/// `seen` is the start of the hash that the reviewer read, if they give it. A person may also
/// overrule a rejection.
pub fn approve(
    res: &Resources,
    key: &TaskKey,
    by: &str,
    reason: Option<String>,
    seen: Option<&str>,
) -> Result<Task> {
    let _claim = res.storage.require_claim(key)?;
    let task = res.ledger.task(key)?;
    let change_set = task.revision().map(|it| it.change_set).unwrap_or_default();
    let event = TaskEvent::Approved(Approval { change_set, by: by.into(), reason });
    task.permits(&event)?;
    if seen.is_some_and(|seen| !change_set.to_string().starts_with(seen)) {
        return Err(Error::new(format!("{key} is now at change set {}", change_set.short()))
            .hint(format!("review that one: `iop-agent task diff {key}`")));
    }
    if let Some(blocker) = voided(res, &task)? {
        let error = Error::new(format!("cannot approve {key}: {}", blocker.summary))
            .hint(format!("run `iop-agent task submit {key}`, and review the new revision"));
        // Stored, or the next action would stay an approval that cannot be given.
        if task.state == TaskState::Reviewing {
            res.ledger.append(key, Survive::Crash, TaskEvent::Blocked(blocker))?;
        }
        return Err(error);
    }
    res.ledger.append(key, Survive::PowerCut, event)
}

pub fn reject(res: &Resources, key: &TaskKey, by: &str, reason: &str) -> Result<Task> {
    let (_claim, _locked) = (res.storage.require_claim(key)?, WorkspaceLock::take(res)?);
    let (first, rest) = reason.trim().split_once('\n').unwrap_or((reason.trim(), ""));
    let blocker = Blocker::new(BlockerKind::Review, format!("rejected by {by}: {first}"));
    let event = TaskEvent::Rejected(Blocker { evidence: rest.into(), ..blocker });
    res.ledger.append(key, Survive::PowerCut, event)
}
