//! Telling a view's git of files that were written into it on the task's behalf.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use rayon::prelude::*;

use crate::git::{Notes, Repository, run_in_view};
use crate::path::{self, as_bytes};
use crate::pin::metadata;
use crate::view::Backing;
use crate::view::checkout::is_linked;
use crate::{Contents, Context, Kind, Operation, RepoPath, Result, Snapshot, Version, View};

/// Whatever the user's configuration, a commit needs no key, and starts no daemon.
const COMMIT: &str = "-c gc.auto=0 -c maintenance.auto=false commit --quiet --allow-empty \
    --no-gpg-sign --untracked-files=no --message";

impl View {
    /// Says where commands will see the view's root. Git's untracked cache is tied to one path, so at
    /// any other the first `git status` reads every directory. Call it before git runs in the view.
    pub fn expect_git_at(&self, snapshot: &Snapshot, root: &Path) -> Result<()> {
        match self.record.backing {
            Backing::Overlay => metadata::relocate(&self.root(), snapshot, root),
            _ => Ok(()),
        }
    }

    /// The value of `GIT_CONFIG_PARAMETERS` that keeps commands from pushing uncommitted work. Only a
    /// worktree needs one, since it has no config of its own.
    pub fn push_refusal(&self, snapshot: &Snapshot) -> Result<Option<OsString>> {
        let (mut text, all) = (Vec::new(), snapshot.about.repositories.iter());
        for pinned in all.filter(|it| it.start != it.head.commit && is_linked(self, it)) {
            let real = Repository::open(&snapshot.scope().real(&pinned.root))?;
            text.extend(metadata::refusing_pushes(&real)?);
        }
        if text.is_empty() {
            return Ok(None);
        }
        let file = self.dir().join(".iop-gitconfig");
        crate::durable::write(&file, &text)?;
        let setting = [&b"includeIf.gitdir:**/worktrees/iop-*.path="[..], as_bytes(&file)].concat();
        Ok(Some(path::as_path(&gix::quote::single(setting.as_bstr())).into()))
    }

    /// Makes git know a change set that was applied to a candidate: new files are intent-to-add, and
    /// deletions are staged. Returns HEAD of the workspace's repository, if it is one. Work that lands
    /// before the change set is applied first, and given to [`commit_prior`].
    pub fn stage_candidate(
        &self,
        snapshot: &Snapshot,
        own: &[Operation],
    ) -> Result<Option<String>> {
        let _span = tracing::debug_span!("stage", view = self.name).entered();
        let is_new_or_gone = |it: &&Operation| it.old.is_none() || it.new.is_none();
        let own = own.iter().filter(is_new_or_gone).map(|it| (&it.at, it));
        let has_workspace =
            snapshot.about.repositories.iter().any(|it| it.root == snapshot.scope().workspace);
        let head = || Repository::open(&self.path())?.head().map(|it| it.commit);
        if has_workspace && head()?.is_none() {
            commit(self, snapshot, &self.path(), "Nothing yet")?;
        }
        for (dir, operations) in by_repository(self, snapshot, own)? {
            let add = "--literal-pathspecs add --intent-to-add --force --pathspec-file-nul --pathspec-from-file=-";
            update(&dir, &operations, add)?;
        }
        if has_workspace { head() } else { Ok(None) }
    }

    /// Leaves paths unmerged in git's index, each with its base, our and their version.
    pub fn stage_conflicts(
        &self,
        snapshot: &Snapshot,
        conflicts: &[(RepoPath, [Option<Version>; 3])],
        from: &dyn Contents,
    ) -> Result<()> {
        for (dir, conflicts) in
            by_repository(self, snapshot, conflicts.iter().map(|(at, it)| (at, it)))?
        {
            // A directory that has taken a file's place is listed by the files in it.
            let is_dir = |path: &[u8]| {
                path::under(&dir, path).symlink_metadata().is_ok_and(|it| it.is_dir())
            };
            let stages =
                conflicts.iter().filter(|it| !is_dir(&it.0)).flat_map(|(path, versions)| {
                    let present = (1..).zip(**versions).filter(|(_, it)| it.is_some());
                    [(0, None)].into_iter().chain(present).map(|(stage, it)| (&path[..], stage, it))
                });
            set_entries(&dir, stages.collect(), from)?;
        }
        Ok(())
    }
}

/// Stages the applied additions that an ignore rule matches, which a freeze would else leave out.
pub fn keep_as_source(view: &View, snapshot: &Snapshot, operations: &[Operation]) -> Result<()> {
    let is_new = |it: &&Operation| it.new.is_some() && snapshot.version(&it.at).is_none();
    let mut added: Vec<_> = operations.iter().filter(is_new).map(|it| (&it.at, it)).collect();
    if !added.is_empty() {
        let source = view.freeze(snapshot)?.operations;
        added.retain(|(at, _)| source.binary_search_by(|other| other.at.cmp(at)).is_err());
    }
    by_repository(view, snapshot, added)?
        .iter()
        .try_for_each(|(dir, added)| update(dir, added, ADD))
}

/// Commits applied operations, so that the view starts clean.
pub fn commit_prior(view: &View, snapshot: &Snapshot, operations: &[Operation]) -> Result<()> {
    for (dir, operations) in
        by_repository(view, snapshot, operations.iter().map(|it| (&it.at, it)))?
    {
        update(&dir, &operations, ADD)?;
        commit(view, snapshot, &dir, "The work that this task builds on")?;
    }
    Ok(())
}

const ADD: &str = "update-index --add -z --stdin";

/// Groups things by the work tree, in the view, of the innermost repository that holds their path.
fn by_repository<'a, T>(
    view: &View,
    snapshot: &Snapshot,
    things: impl IntoIterator<Item = (&'a RepoPath, T)>,
) -> Result<BTreeMap<PathBuf, Vec<(BString, T)>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (at, thing) in things {
        if let Some((pinned, path)) = snapshot.about.holder(&snapshot.scope().tree_path(at)?) {
            groups
                .entry(path::under(&view.root(), &pinned.root))
                .or_default()
                .push((path.into(), thing));
        }
    }
    Ok(groups)
}

/// Takes the deleted paths out of the index, and gives the written ones to the git command `add`.
fn update(dir: &Path, operations: &[(BString, &Operation)], add: &str) -> Result<()> {
    for (is_written, command) in [(false, "update-index --force-remove -z --stdin"), (true, add)] {
        let paths = operations.iter().filter(|(_, it)| it.new.is_some() == is_written);
        let list: Vec<u8> = paths.flat_map(|(path, _)| path.iter().chain(b"\0")).copied().collect();
        if !list.is_empty() {
            run_in_view(dir, &command.split(' ').collect::<Vec<_>>(), &list)?;
        }
    }
    Ok(())
}

/// In a submodule, whose pointer a commit would move, the files stay staged.
fn commit(view: &View, snapshot: &Snapshot, dir: &Path, message: &str) -> Result<()> {
    for pinned in snapshot.about.repositories.iter().filter(|it| it.has_submodules) {
        let (outer, links) =
            (path::under(&view.root(), &pinned.root), Notes::read(snapshot, pinned)?.gitlinks);
        if links.iter().any(|(path, _)| path::under(&outer, path) == dir) {
            return Ok(());
        }
    }
    run_in_view(dir, &COMMIT.split_whitespace().chain([message]).collect::<Vec<_>>(), b"").map(drop)
}

/// Sets index entries, each a path, a stage and a version, whatever the work tree holds.
fn set_entries(
    dir: &Path,
    entries: Vec<(&[u8], u8, Option<Version>)>,
    from: &dyn Contents,
) -> Result<()> {
    let null = Repository::open(dir)?.local().object_hash().null();
    let contents = entries.iter().map(|it| it.2.map(|it| from.locate(it.hash)).transpose());
    let contents = contents.collect::<Result<Vec<_>>>()?;
    let lines = entries.par_iter().zip(contents).map(|((path, stage, version), content)| {
        let Some((version, content)) = version.zip(content) else {
            return Ok([format!("0 {null}\t").as_bytes(), path, b"\0"].concat());
        };
        let mut file = tempfile::NamedTempFile::new().context(|| "cannot make a temporary file")?;
        content.copy_to(&mut file)?;
        let how = match version.kind {
            Kind::Symlink => b"--no-filters".to_vec(),
            _ => [b"--path=", *path].concat(),
        };
        let words = [b"hash-object", &b"-w"[..], &how, as_bytes(file.path())].map(path::as_path);
        let id = crate::git::run(dir, &words.each_ref().map(|it| it as _), b"")?;
        let fields = format!("{:o} {} {stage}\t", version.kind.git_mode(), id.trim().as_bstr());
        Ok([fields.as_bytes(), path, b"\0"].concat())
    });
    let lines = lines.collect::<Result<Vec<_>>>()?.concat();
    run_in_view(dir, &["update-index", "-z", "--index-info"], &lines).map(drop)
}
