//! Whether what a view would land is what its task did: the blocker if not, and what else to name.

use std::collections::BTreeSet;

use iop_overlay::freeze::{self, Finding, FindingKind, Inspection};
use iop_overlay::snapshot::LeftOut;
use iop_overlay::{ChangeSet, Error, Fault, Operation, RepoPath, Result, Snapshot, View, path};

use super::changes::ViewChanges;
use crate::resources::Resources;
use crate::task::{Blocker, BlockerKind, Task, some_of};

/// How many names or paths a blocker's evidence lists.
const LISTED: usize = 20;

pub struct ViewFindings {
    found: Vec<Finding>,
    /// Files of the change set that a process still had open for writing when it was ended.
    half_written: Vec<RepoPath>,
}

impl ViewFindings {
    pub fn read(res: &Resources, task: &Task, view: &View, changes: &ViewChanges) -> Result<Self> {
        let conflicts = task.synced.as_deref().unwrap_or_default();
        let inspection = Inspection {
            is_idle: changes.operations.is_empty(),
            synced: (!conflicts.is_empty()).then_some((task.id(), conflicts)),
            ..Inspection::new(view, &changes.snapshot, &changes.frozen)
        };
        let mut found = freeze::findings(&inspection)?;
        if found.iter().any(|it| it.kind == FindingKind::UndoesEdits) {
            let landed = predecessors_work(res, task)?;
            let operations: Vec<_> = landed.iter().flat_map(|it| it.operations.clone()).collect();
            let contents = |hash| {
                let found = landed.iter().find_map(|it| it.find(hash));
                found.ok_or_else(|| Error::new(format!("no landing has content {hash}")))
            };
            if !operations.is_empty() {
                let (predecessors, predecessors_contents) = (&operations[..], &contents);
                found = freeze::findings(&Inspection {
                    predecessors,
                    predecessors_contents,
                    ..inspection
                })?;
            }
        }
        let is_own =
            |at: &RepoPath| changes.operations.binary_search_by(|it| it.at.cmp(at)).is_ok();
        let is_inherited = |at: &RepoPath| {
            !is_own(at) && changes.frozen.operations.binary_search_by(|it| it.at.cmp(at)).is_ok()
        };
        // What the view inherited has been through a gate of its own.
        found.retain_mut(|finding| {
            let had_paths = !finding.paths.is_empty();
            finding.paths.retain(|at| !is_inherited(at));
            !had_paths || !finding.paths.is_empty()
        });

        // What cannot take markers stands beside its rival, as `path~side`.
        let is_beside = |it: &&Operation| {
            let is_named_for = |side: &str| it.at.path.ends_with(format!("~{side}").as_bytes());
            it.old.is_none()
                && [task.id(), "workspace"].into_iter().any(is_named_for)
                && conflicts.contains(&it.at)
        };
        let paths: Vec<_> =
            changes.operations.iter().filter(is_beside).map(|it| it.at.clone()).collect();
        if !paths.is_empty() {
            found.push(Finding {
                kind: FindingKind::ConflictMarkers,
                blocks: true,
                paths,
                names: Vec::new(),
            });
        }
        let (open, root) = (iop_guard::half_written(&view.scratch()), view.root());
        let open = open
            .iter()
            .filter_map(|it| task.scope().locate(path::as_bytes(it.strip_prefix(&root).ok()?)));
        Ok(Self { found, half_written: open.filter(is_own).collect() })
    }

    /// The files with a real conflict left in them. No command accepts these.
    pub fn marked(&self) -> Vec<RepoPath> {
        let markers = self.found.iter().filter(|it| it.kind == FindingKind::ConflictMarkers);
        markers.flat_map(|it| it.paths.clone()).collect()
    }

    /// One blocker for all that the user can accept, so that they have seen all that a retry accepts.
    pub fn blocker(&self, id: &str) -> Option<Blocker> {
        let (mut summaries, mut evidence, mut paths) = (Vec::new(), Vec::new(), Vec::new());
        for finding in self.found.iter().filter(|it| it.blocks) {
            let (what, advice) = describe(finding.kind, id);
            let names: Vec<_> =
                finding.names.iter().map(|it| path::printable(it.as_bytes())).collect();
            summaries.push(match finding.paths.is_empty() {
                true => format!("{what} {}", some_of(&names)),
                false => format!("{what} {}", some_of(&finding.paths)),
            });
            evidence.push(advice);
            evidence.extend(
                names
                    .iter()
                    .take(LISTED)
                    .filter(|_| !finding.paths.is_empty())
                    .map(|it| format!("  {it}")),
            );
            paths.extend(finding.paths.iter().cloned());
        }
        if !self.half_written.is_empty() {
            summaries.push(format!(
                "exited while a background process was writing {}",
                some_of(&self.half_written)
            ));
            evidence.push("That process was ended, so the file may be cut short. Make the command `wait` for it.".into());
            paths.extend(self.half_written.iter().cloned());
        }
        evidence.push(format!(
            "If that is meant, run `iop-agent integrate retry {id}`. If not, put it right in the view and run \
             `iop-agent task submit {id}`."
        ));
        let blocker = Blocker::new(BlockerKind::Scope, summaries.join("; "));
        (!summaries.is_empty()).then(|| Blocker {
            paths,
            evidence: evidence.join("\n"),
            retry: true,
            ..blocker
        })
    }

    /// A sync makes a view with a new history, in which none of this could be found again. So it is
    /// refused, unless the user has accepted it or the workspace has caught up with it.
    pub fn refuse_sync(
        mut self,
        task: &Task,
        changes: &ViewChanges,
        present: &Snapshot,
    ) -> Result<()> {
        let (before, synced) = (&*changes.snapshot, task.synced.as_deref().unwrap_or_default());
        let is_accepted = task.waived == Some(changes.hash());
        let head = |snapshot: &Snapshot, at: &RepoPath| {
            let root = snapshot.scope().tree_path(at).ok()?;
            snapshot.about.repositories.iter().find(|it| it.root == root)?.head.commit.clone()
        };
        self.found.retain_mut(|finding| {
            match finding.kind {
                FindingKind::ConflictMarkers => finding.paths.retain(|at| !synced.contains(at)),
                _ if is_accepted => return false,
                // The new view gets these too.
                FindingKind::Stash | FindingKind::SideBranch => return false,
                FindingKind::OthersCommits => {
                    finding.paths.retain(|at| before.version(at) == present.version(at));
                }
                FindingKind::SubmodulePointer => {
                    finding.paths.retain(|at| head(before, at) == head(present, at));
                }
                _ => return true,
            }
            !finding.paths.is_empty()
        });
        self.half_written.retain(|_| !is_accepted);
        self.blocker(task.id()).map_or(Ok(()), |found| {
            let id = task.id();
            Err(Error::of(Fault::Refused, format!("{id} cannot be synced: {}", found.summary))
                .hint(format!(
                    "put that right in its view; `iop-agent task submit {id}` says more"
                )))
        })
    }

    /// What stays behind in the view's git, beside the work that lands.
    pub fn left_out(&self) -> Vec<LeftOut> {
        let mut all = Vec::new();
        for finding in &self.found {
            let reason = match finding.kind {
                FindingKind::Stash => "a stash",
                FindingKind::SideBranch => "commits that HEAD lacks",
                FindingKind::Untracked => "taken out of git's index; it stays tracked",
                _ => continue,
            };
            let names =
                finding.names.iter().cloned().chain(finding.paths.iter().map(RepoPath::exact));
            all.extend(names.map(|name| LeftOut { path: name.into(), reason: reason.into() }));
        }
        all
    }
}

/// The start of a summary, and what the user needs to know to decide.
fn describe(kind: FindingKind, id: &str) -> (&'static str, String) {
    use FindingKind::*;
    let (what, advice) = match kind {
        ConflictMarkers => ("conflict markers are left in", "Settle the conflict."),
        UndoesEdits => (
            "undoes your uncommitted edits to",
            "The view's files lack work that the workspace has not committed, as after `git reset --hard`.",
        ),
        UndoesCommits => (
            "undoes committed work in",
            "The view is on a history that lacks commits of the workspace, so landing it would revert them.",
        ),
        OthersCommits => (
            "would land others' commits as its own edits to",
            &*format!(
                "Pull or merge these in the workspace yourself, then run `iop-agent task sync {id}`:"
            ),
        ),
        UnfinishedOperation => {
            ("stopped halfway through a git", "Its files may hold only part of the work.")
        }
        Stash => (
            "its only work is in",
            "Only files land. `git stash pop` in the view brings them back.",
        ),
        SideBranch => (
            "its only work is on",
            "Only the files of the view land. Check that out there, or merge it.",
        ),
        Worktree => {
            ("its only work may be in the worktree", "The files of another worktree do not land.")
        }
        MovedToIgnored => (
            "moves to an ignored place",
            "That would land as a deletion. `git add -f` in the view makes the new path land:",
        ),
        MovedFromIgnored => ("puts your ignored files into the source, as", "They were:"),
        Untracked => (
            "stops tracking",
            "Only files land, never git's index. Run `git rm --cached` in the workspace yourself.",
        ),
        SubmodulePointer => (
            "moves the submodule pointer of",
            &*format!(
                "Only files land, never a commit or a pointer. To move the pointer, check that commit out in \
                 the workspace yourself, then run `iop-agent task sync {id}`."
            ),
        ),
        SubmoduleFiles => (
            "has work that cannot land in the submodule",
            "The workspace has not checked it out. Run `git submodule update --init` there, and the task again.",
        ),
        ClonedRepository => ("would land as loose files the clone", "Its `.git` does not land."),
    };
    (what, advice.into())
}

/// What the task's predecessors, theirs and the task itself have landed, oldest first.
fn predecessors_work(res: &Resources, task: &Task) -> Result<Vec<ChangeSet>> {
    let (mut seen, mut pending, mut landings) =
        (BTreeSet::new(), vec![task.key.clone()], Vec::new());
    res.ledger.read(|rows| {
        while let Some(key) = pending.pop() {
            if let Some(found) = rows.find(&key)?.filter(|_| seen.insert(key.clone())) {
                pending.extend(found.predecessors.iter().chain(found.anchor()).cloned());
                landings.extend(rows.standing(&key)?);
            }
        }
        Ok(())
    })?;
    landings.sort_by_key(|landing| landing.number);
    // Work whose change set gc has freed counts as the user's.
    Ok(landings.iter().filter_map(|it| res.storage.change_set(it.change_set).ok()).collect())
}
