//! The gate between a view and the queue: freeze a revision, and see that it is the task's work and
//! keeps to its scope.

use iop_overlay::scope::Access;
use iop_overlay::{ChangeSet, Error, Operation, RepoPath, Result, View, path};

use super::changes::ViewChanges;
use super::honesty::ViewFindings;
use crate::ledger::Survive;
use crate::lock::Lock;
use crate::patch::Totals;
use crate::paths::Paths;
use crate::resources::Resources;
use crate::spec::ChangeRule;
use crate::storage::SharedLock;
use crate::task::{Blocker, BlockerKind, Revision, Task, TaskEvent, TaskState};
use crate::views::pin_of;

/// How many left-out paths a revision lists.
pub const LISTED: usize = 200;
/// How many bytes of an idle agent's output a blocker shows.
const LAST_WORDS: u64 = 2000;

pub fn freeze(res: &Resources, task: &Task, view: &View) -> Result<Task> {
    let (storage, server) = (&res.storage, view.server());
    let changes = ViewChanges::read(storage, task, view)?;
    let ViewChanges { frozen, operations, generation, .. } = &changes;
    let _held = Lock::share(&storage.lock_path(SharedLock::ChangeSets))?;
    let dir = storage.state.change_sets();
    let change_set = ChangeSet::create(&dir, frozen.base, operations.clone(), &changes)?;
    let findings = ViewFindings::read(res, task, view, &changes)?;
    let blocker = judge(task, &changes, &findings)?.or_else(|| idle(res, task, operations));
    if view.server() != server {
        return Err(Error::new("the view's server died while it was frozen"));
    }
    let revision = Revision {
        change_set: change_set.hash,
        base: pin_of(view),
        seen: pin_of(view),
        totals: Totals::of(operations, &change_set)?,
        left_out: findings
            .left_out()
            .iter()
            .chain(&frozen.left_out)
            .take(LISTED)
            .cloned()
            .collect(),
        generation: *generation,
    };
    res.ledger.append(&task.key, Survive::PowerCut, TaskEvent::Frozen { revision, blocker })
}

/// The paths that a sync left in conflict and that still hold markers.
pub fn marked(res: &Resources, task: &Task, view: &View) -> Result<Vec<RepoPath>> {
    if task.synced.as_ref().is_none_or(Vec::is_empty) {
        return Ok(Vec::new());
    }
    let changes = ViewChanges::read(&res.storage, task, view)?;
    Ok(ViewFindings::read(res, task, view, &changes)?.marked())
}

/// What no command accepts comes first.
fn judge(task: &Task, changes: &ViewChanges, findings: &ViewFindings) -> Result<Option<Blocker>> {
    let marked = findings.marked();
    if !marked.is_empty() {
        // A conflict of the task's own with git is nothing that a sync could settle.
        let kind = if task.synced.is_some() { BlockerKind::Conflict } else { BlockerKind::Scope };
        return Ok(Some(Blocker::on(kind, "conflict markers are left in", marked)));
    }
    let is_accepted = task.waived == Some(changes.hash());
    let blocker = trespass(task, &changes.operations)?;
    Ok(blocker.or_else(|| findings.blocker(task.id()).filter(|_| !is_accepted)))
}

/// An agent that changes nothing has most often asked a question. Whoever submits by hand has seen that.
fn idle(res: &Resources, task: &Task, operations: &[Operation]) -> Option<Blocker> {
    let must_change = task.spec.prompt.is_some() && task.spec.changes == ChangeRule::Required;
    let by_worker =
        matches!(task.state, TaskState::Checking { boot: Some(_) }) && task.synced.is_none();
    (must_change && by_worker && operations.is_empty()).then(|| {
        let log = || crate::role::tail(&res.storage.log_path(&task.key), 0, LAST_WORDS);
        let evidence = task.agent.last_message.clone().unwrap_or_else(log);
        let summary = format!("changed nothing; `task submit {}` accepts that", task.id());
        Blocker { evidence, ..Blocker::new(BlockerKind::Worker, summary) }
    })
}

/// The blocker of operations outside the task's repositories or `paths`.
pub fn trespass(task: &Task, operations: &[Operation]) -> Result<Option<Blocker>> {
    let (allowed, mut read_only, mut outside) = (Paths::new(&task.spec.paths)?, vec![], vec![]);
    for Operation { at, .. } in operations {
        if task.access(&at.repository) != Some(Access::Write) {
            read_only.push(at.clone());
        } else if !allowed.allows(&task.scope().workspace_path(at)?) {
            outside.push(at.clone());
        }
    }
    let paths: Vec<_> = task.spec.paths.iter().map(|it| path::printable(it.as_bytes())).collect();
    let evidence = format!("It may change: {}", paths.join(", "));
    Ok(if !read_only.is_empty() {
        Some(Blocker::on(BlockerKind::Scope, "writes to a repository that it may not:", read_only))
    } else if !outside.is_empty() {
        Some(Blocker { evidence, ..Blocker::on(BlockerKind::Scope, "outside its paths:", outside) })
    } else {
        None
    })
}
