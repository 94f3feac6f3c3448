//! What a task did with submodules, and with other checkouts inside its view.

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;
use gix::ObjectId;
use gix::index::entry::Mode;

use super::inspection::{Finding, FindingKind, Inspection, REFS};
use super::source::{SUBMODULE, WORKTREE};
use crate::git::{Notes, run, run_in_view};
use crate::path::{self, below};
use crate::snapshot::Pinned;
use crate::{RepoPath, Result};

impl Inspection<'_> {
    /// The submodules that the view has pointed at another commit, added or removed.
    pub(super) fn moved_submodules(&self) -> Result<Finding> {
        let operations = &self.frozen.operations;
        let declares = operations.iter().any(|it| path::split(&it.at.path).1 == b".gitmodules");
        let mut moved = BTreeSet::new();
        for pinned in self.repositories().filter(|it| it.has_submodules || declares) {
            let links = Notes::read(self.snapshot, pinned)?.gitlinks.into_iter();
            let before: BTreeMap<_, _> =
                links.map(|(path, id)| (path, ObjectId::from_bytes_or_panic(&id))).collect();
            let mut paths = Vec::new();
            if let Some(repository) = self.changed(pinned, &["index"]) {
                let state = &repository.index()?.state;
                let links = state.entries().iter().filter(|entry| entry.mode == Mode::COMMIT);
                let after: BTreeMap<_, _> =
                    links.map(|it| (it.path(state).to_vec(), it.id)).collect();
                let all = before.keys().chain(after.keys());
                paths.extend(all.filter(|path| before.get(*path) != after.get(*path)).cloned());
            }
            for (path, id) in &before {
                let inner = Pinned { root: path::join(&pinned.root, path), ..Pinned::default() };
                // One that the task has checked out itself has only a pointer file there.
                let is_pinned = self.repositories().any(|it| it.root == inner.root);
                let Some(repository) = self.changed(&inner, if is_pinned { &REFS } else { &[""] })
                else {
                    continue;
                };
                if repository.head_ref()?.1.is_some_and(|head| head != *id) {
                    paths.push(path.clone());
                }
            }
            // The place is in the outer repository, also for a submodule that is declared itself.
            let Some(at) = self.snapshot.scope().locate(&pinned.root) else { continue };
            moved.extend(
                paths.iter().map(|it| RepoPath::new(&at.repository, path::join(&at.path, it))),
            );
        }
        Ok(Finding::on(FindingKind::SubmodulePointer, moved.into_iter().collect()))
    }

    /// Work in checkouts whose files are left out, and clones whose files are not.
    pub(super) fn other_checkouts(&self) -> Result<[Finding; 3]> {
        let (scope, root) = (self.snapshot.scope(), self.view.root());
        let left_out = |reason| {
            self.frozen.left_out.iter().filter(move |it| it.reason == reason).map(|it| &it.path)
        };
        let has_work = |dir: &[u8]| match path::under(&root, dir) {
            real if real.join(".git").exists() => {
                let status = run(&real, &[&"--no-optional-locks", &"status", &"--porcelain"], b"");
                !status.is_ok_and(|it| it.is_empty())
            }
            real => real.read_dir().is_ok_and(|mut entries| entries.next().is_some()),
        };
        let edited =
            left_out(SUBMODULE).filter(|dir| has_work(dir)).filter_map(|it| scope.locate(it));
        let worktrees = left_out(WORKTREE).filter_map(|it| scope.locate(it)).collect();

        let mut cloned = Vec::new();
        let new = self.frozen.git.iter().filter(|it| self.snapshot.find(it).is_none());
        for at in new.filter_map(|it| scope.locate(it.strip_suffix(b"/.git/HEAD")?)) {
            let is_inside = |other: &RepoPath| {
                other.repository == at.repository && below(&at.path, &other.path).is_some()
            };
            if self.frozen.operations.iter().any(|it| is_inside(&it.at)) {
                let real = path::under(&root, &scope.tree_path(&at)?);
                let origin = run_in_view(&real, &["config", "--local", "remote.origin.url"], b"")
                    .unwrap_or_default();
                let has_commit =
                    run_in_view(&real, &["rev-parse", "--verify", "HEAD"], b"").is_ok();
                cloned.extend((has_commit && !origin.trim().is_empty()).then_some(at));
            }
        }
        Ok([
            Finding::on(FindingKind::SubmoduleFiles, edited.collect()),
            Finding { blocks: self.is_idle, ..Finding::on(FindingKind::Worktree, worktrees) },
            Finding::on(FindingKind::ClonedRepository, cloned),
        ])
    }
}
