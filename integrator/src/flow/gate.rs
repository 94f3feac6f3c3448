//! The gate between a view and the queue: freeze a revision, and see that it keeps to its scope.

use std::fs;

use iop_overlay::scope::Access;
use iop_overlay::{
    ChangeSet, Context, Error, Kind, Operation, RepoPath, Result, View, freeze, path,
};

use super::changes::ViewChanges;
use crate::ledger::Survive;
use crate::lock::Lock;
use crate::merge::has_markers;
use crate::patch::Totals;
use crate::paths::Paths;
use crate::resources::Resources;
use crate::storage::{SharedLock, Storage};
use crate::task::{Blocker, BlockerKind, Revision, Task, TaskEvent, TaskKey};
use crate::views::pin_of;

/// How many left-out paths a revision lists.
const LISTED: usize = 200;

pub fn freeze(res: &Resources, task: &Task, view: &View) -> Result<Task> {
    let (storage, server) = (&res.storage, view.server());
    let changes = ViewChanges::read(storage, task, view)?;
    let ViewChanges { frozen, operations, generation, .. } = &changes;
    let _held = Lock::share(&storage.lock_path(SharedLock::ChangeSets))?;
    let dir = storage.state.change_sets();
    let change_set = ChangeSet::create(&dir, frozen.base, operations.clone(), &changes)?;
    keep_evidence(storage, &task.key, view, &changes)?;
    let blocker = match marked(storage, task, view)? {
        marked if marked.is_empty() => overreach(task, view, &changes)?,
        marked => Some(Blocker::on(BlockerKind::Conflict, "conflict markers are left in", marked)),
    };
    if view.server() != server {
        return Err(Error::new("the view's server died while it was frozen"));
    }
    let revision = Revision {
        change_set: change_set.hash,
        base: pin_of(view),
        seen: pin_of(view),
        totals: Totals::of(operations, &change_set)?,
        left_out: frozen.left_out.iter().take(LISTED).cloned().collect(),
        generation: *generation,
    };
    res.ledger.append(&task.key, Survive::PowerCut, TaskEvent::Frozen { revision, blocker })
}

/// Copies out what will not land and cannot be built again: commits made in the view, and ignored
/// files that lie outside ignored directories.
pub fn keep_evidence(
    storage: &Storage,
    key: &TaskKey,
    view: &View,
    changes: &ViewChanges,
) -> Result<()> {
    let dir = storage.task_dir(key);
    freeze::save_commits(view, &changes.snapshot, &changes.frozen, &dir)?;
    for left_out in &changes.frozen.left_out {
        let source = path::under(&view.root(), &left_out.path);
        if source.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() > 0) {
            let kept = path::under(&dir.join("ignored"), &left_out.path);
            let _ = fs::remove_file(&kept);
            fs::create_dir_all(kept.parent().unwrap_or(&dir))
                .and_then(|()| fs::copy(&source, &kept))
                .at("keep", &source)?;
        }
    }
    Ok(())
}

/// The paths that a sync left in conflict and that still hold markers.
pub fn marked(storage: &Storage, task: &Task, view: &View) -> Result<Vec<RepoPath>> {
    let Some(conflicts) = &task.synced else { return Ok(Vec::new()) };
    if conflicts.is_empty() {
        return Ok(Vec::new());
    }
    // Any changed file, since a conflicted one may have been renamed.
    let changes = ViewChanges::read(storage, task, view)?;
    let holds_markers = |version: Option<iop_overlay::Version>| match version {
        Some(it) if it.kind != Kind::Symlink => {
            iop_overlay::Contents::content(&changes, it.hash).map(|it| has_markers(&it))
        }
        _ => Ok(false),
    };
    let mut marked = Vec::new();
    for Operation { at, old, new, .. } in &changes.operations {
        // What cannot take markers stands beside its rival, as `path~side`.
        let is_named_for = |side: &str| at.path.ends_with(format!("~{side}").as_bytes());
        let beside = old.is_none() && (is_named_for(task.id()) || is_named_for("workspace"));
        if beside && conflicts.contains(at) || holds_markers(*new)? && !holds_markers(*old)? {
            marked.push(at.clone());
        }
    }
    Ok(marked)
}

fn overreach(task: &Task, view: &View, changes: &ViewChanges) -> Result<Option<Blocker>> {
    if let Some(blocker) = trespass(task, &changes.operations)? {
        return Ok(Some(blocker));
    }
    if task.waived == Some(changes.hash()) {
        return Ok(None);
    }
    let (id, snapshot, frozen) = (task.id(), &changes.snapshot, &changes.frozen);
    let waivable = |what: &str, paths: Vec<RepoPath>, evidence: String| {
        let blocker =
            Blocker { evidence, retry: true, ..Blocker::on(BlockerKind::Scope, what, paths) };
        Some(blocker).filter(|it| !it.paths.is_empty())
    };
    let reverted = waivable(
        "undoes your uncommitted edits to",
        freeze::reverted(view, snapshot, frozen)?,
        format!(
            "If that is meant, run `iop-agent integrate retry {id}`. If not, restore them in \
                 the view and run `iop-agent task submit {id}`."
        ),
    );
    let moved = waivable(
        "moves the submodule pointer of",
        freeze::moved_submodules(view, snapshot, frozen)?,
        format!(
            "Only files land, never a commit or a pointer. `iop-agent integrate retry {id}` \
                 lands the submodule's files as an uncommitted diff and leaves its pointer. To move \
                 the pointer, check that commit out in the workspace yourself, then run \
                 `iop-agent task sync {id}`. Commits made in the view are kept as bundles."
        ),
    );
    // One retry waives both, so the user must have seen both.
    Ok(reverted.into_iter().chain(moved).reduce(|first, second| Blocker {
        summary: format!("{}; {}", first.summary, second.summary),
        evidence: format!("{}\n{}", first.evidence, second.evidence),
        paths: [first.paths, second.paths].concat(),
        ..first
    }))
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
