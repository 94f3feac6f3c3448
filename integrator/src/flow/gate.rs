//! The gate between a view and the queue: freeze a revision, and see that it keeps to its scope.

use iop_overlay::scope::Access;
use iop_overlay::{ChangeSet, Kind, Operation, RepoPath, Result, View, freeze, path};

use super::Changes;
use super::views::pin_of;
use crate::ledger::Survive;
use crate::merge::has_markers;
use crate::patch::Totals;
use crate::paths::Paths;
use crate::task::{Blocker, BlockerKind, Resolution, Revision, State, Task};
use crate::workspace::Workspace;

/// How many left-out paths a revision lists.
const LISTED: usize = 200;

impl Workspace {
    pub(super) fn gate(&self, task: &Task, view: &View) -> Result<Task> {
        let server = view.server();
        let changes = self.changes(task, view)?;
        let Changes { frozen, operations, generation, .. } = &changes;
        let _held = self.hold_change_sets()?;
        let change_set = ChangeSet::create(
            &self.state.change_sets(),
            frozen.base,
            operations.clone(),
            &changes,
        )?;
        self.keep_evidence(task, view, &changes)?;
        let blocker = match self.marked(task, view)? {
            marked if marked.is_empty() => self.overreach(task, view, &changes)?,
            marked => {
                Some(Blocker::on(BlockerKind::Conflict, "conflict markers are left in", marked))
            }
        };
        if view.server() != server {
            return Err(iop_overlay::Error::new("the view's server died while it was frozen"));
        }
        let (base, hash) = (pin_of(view), change_set.hash);
        let revision = Revision {
            change_set: hash,
            base,
            seen: base,
            totals: Totals::of(operations, &change_set)?,
            left_out: frozen.left_out.iter().take(LISTED).cloned().collect(),
            generation: *generation,
        };
        self.update(task.id(), Survive::PowerCut, |task, _| {
            match task.revisions.last_mut() {
                Some(last) if (last.change_set, last.base) == (hash, base) => {
                    *last = Revision { seen: last.seen, ..revision };
                }
                _ => task.revisions.push(revision),
            }
            task.approval.take_if(|approval| approval.change_set != hash);
            match blocker {
                Some(blocker) => task.fail(blocker),
                None if task.is_approved(hash) => task.queue(),
                None => task.enter(State::Reviewing),
            }
            Ok(())
        })
    }

    /// The paths that a sync left in conflict and that still hold markers.
    pub(super) fn marked(&self, task: &Task, view: &View) -> Result<Vec<RepoPath>> {
        let Some(Resolution::Synced(conflicts)) = &task.resolution else { return Ok(Vec::new()) };
        if conflicts.is_empty() {
            return Ok(Vec::new());
        }
        // Any changed file, since a conflicted one may have been renamed.
        let changes = self.changes(task, view)?;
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

    fn overreach(&self, task: &Task, view: &View, changes: &Changes) -> Result<Option<Blocker>> {
        if let Some(blocker) = task.trespass(&changes.operations)? {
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
}

impl Task {
    pub fn queue(&mut self) {
        self.enter(State::Queued);
        (self.resolution, self.feedback) = (None, None);
    }

    /// The blocker of operations outside the task's repositories or `paths`.
    pub fn trespass(&self, operations: &[Operation]) -> Result<Option<Blocker>> {
        let (allowed, mut read_only, mut outside) = (Paths::new(&self.spec.paths)?, vec![], vec![]);
        for Operation { at, .. } in operations {
            if self.access(&at.repository) != Some(Access::Write) {
                read_only.push(at.clone());
            } else if !allowed.allows(&self.scope().workspace_path(at)?) {
                outside.push(at.clone());
            }
        }
        let paths: Vec<_> =
            self.spec.paths.iter().map(|it| path::printable(it.as_bytes())).collect();
        let evidence = format!("It may change: {}", paths.join(", "));
        Ok(if !read_only.is_empty() {
            Some(Blocker::on(
                BlockerKind::Scope,
                "writes to a repository that it may not:",
                read_only,
            ))
        } else if !outside.is_empty() {
            Some(Blocker {
                evidence,
                ..Blocker::on(BlockerKind::Scope, "outside its paths:", outside)
            })
        } else {
            None
        })
    }
}
