//! What a freeze's result is compared with, and what that can find.

use std::collections::BTreeSet;

use bstr::{BString, ByteSlice};
use gix::ObjectId;
use serde::{Deserialize, Serialize};

use super::frozen::Frozen;
use crate::git::Repository;
use crate::path::{self, below};
use crate::snapshot::Pinned;
use crate::view::checkout;
use crate::{Contents, Operation, RepoPath, Result, Snapshot, View};

pub(super) const REFS: [&str; 3] = ["HEAD", "refs", "packed-refs"];

/// A way in which a view's work would not land, or would land as something else.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    /// Files hold the markers of a real conflict.
    ConflictMarkers,
    /// Files lack edits that were uncommitted in the workspace.
    UndoesEdits,
    /// The view went back in history, so its files lack committed work.
    UndoesCommits,
    /// Others' commits were pulled or merged, and would land as the task's edits.
    OthersCommits,
    /// A rebase or the like stopped halfway.
    UnfinishedOperation,
    Stash,
    /// Commits that HEAD lacks, on a branch or detached.
    SideBranch,
    /// A git worktree that the task added.
    Worktree,
    /// A source file was moved to a place that git ignores.
    MovedToIgnored,
    /// An ignored file of the user's was moved to a place that git does not ignore.
    MovedFromIgnored,
    /// A file was taken out of git's index and left on disk.
    Untracked,
    /// A submodule was added, removed or pointed at another commit.
    SubmodulePointer,
    /// There is work in a submodule that the workspace has not checked out.
    SubmoduleFiles,
    /// The task cloned a repository, whose files would land as loose ones.
    ClonedRepository,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    pub kind: FindingKind,
    /// Otherwise it is only worth telling.
    pub blocks: bool,
    pub paths: Vec<RepoPath>,
    /// The stashes, branches or commits. They are the task's own text.
    pub names: Vec<String>,
}

impl Finding {
    pub(super) fn on(kind: FindingKind, paths: Vec<RepoPath>) -> Self {
        Self { kind, blocks: true, paths, names: Vec::new() }
    }

    pub(super) fn naming(kind: FindingKind, blocks: bool, names: Vec<String>) -> Self {
        Self { kind, blocks, paths: Vec::new(), names }
    }
}

#[derive(Clone, Copy)]
pub struct Inspection<'a> {
    pub view: &'a View,
    pub snapshot: &'a Snapshot,
    pub frozen: &'a Frozen,
    /// Whether the task has no change of its own to land.
    pub is_idle: bool,
    /// What the task's predecessors landed, oldest first. That work is uncommitted in the workspace,
    /// but the task may take it back.
    pub predecessors: &'a [Operation],
    pub predecessors_contents: &'a dyn Contents,
    /// After a sync that left conflicts: the label of the task's side of the markers, and the paths.
    pub synced: Option<(&'a str, &'a [RepoPath])>,
}

impl<'a> Inspection<'a> {
    /// For a task that builds on no other, and was not synced.
    pub fn new(view: &'a View, snapshot: &'a Snapshot, frozen: &'a Frozen) -> Self {
        let is_idle = frozen.operations.is_empty();
        Self {
            view,
            snapshot,
            frozen,
            is_idle,
            predecessors: &[],
            predecessors_contents: frozen,
            synced: None,
        }
    }

    /// The repositories that have source.
    pub(super) fn repositories(&self) -> impl Iterator<Item = &'a Pinned> + use<'a> {
        self.snapshot.about.repositories.iter().filter(|it| !it.ignored)
    }

    /// The repository as the view has it, if the task may have changed one of these paths in its git
    /// directory, or anything below them.
    pub(super) fn changed(&self, pinned: &Pinned, paths: &[&str]) -> Option<Repository> {
        let work_tree = path::under(&self.view.root(), &pinned.root);
        let paths: Vec<_> = paths.iter().map(|path| pinned.private(path)).collect();
        let is_named = |touched: &BString| paths.iter().any(|path| below(path, touched).is_some());
        let is_changed =
            self.frozen.git.iter().any(is_named) || checkout::is_linked(self.view, pinned);
        is_changed.then(|| Repository::open(&work_tree).ok())?
    }

    /// The operations on a repository's own files, each with its path there.
    pub(super) fn operations_in(&self, pinned: &Pinned) -> Result<Vec<(BString, &'a Operation)>> {
        let mut found = Vec::new();
        for operation in &self.frozen.operations {
            let tree_path = self.snapshot.scope().tree_path(&operation.at)?;
            let holder =
                self.snapshot.about.holder(&tree_path).filter(|it| it.0.root == pinned.root);
            found.extend(holder.map(|(_, path)| (path.into(), operation)));
        }
        Ok(found)
    }
}

/// What the real repository's refs named at the pin.
pub(super) fn real_commits(snapshot: &Snapshot, pinned: &Pinned) -> Result<BTreeSet<String>> {
    let mut files = Vec::new();
    files
        .extend(snapshot.find(&pinned.private("packed-refs")).map(|it| snapshot.entry(it).clone()));
    if let Some(refs) = snapshot.find(&pinned.private("refs")) {
        snapshot.walk(refs, b"", &mut |_, entry| files.push(entry.clone()));
    }
    let mut ids = BTreeSet::new();
    for entry in files.iter().filter(|entry| entry.stat.is_file()) {
        let text = snapshot.read(entry)?;
        let words = text.lines().filter_map(|line| line.fields().next());
        ids.extend(words.flat_map(ObjectId::from_hex).map(|id| id.to_string()));
    }
    ids.retain(|id| Some(id) != pinned.start.as_ref());
    ids.extend(pinned.head.commit.clone());
    Ok(ids)
}
