//! Telling a view's git of files that were written into it on the task's behalf.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use crate::git::{Notes, run};
use crate::path::{self, below};
use crate::{Operation, Result, Snapshot, View};

/// Whatever the user's configuration, a commit needs no identity or key, and starts no daemon.
const COMMIT: &str = "-c user.name=iop-agent -c user.email=iop-agent@localhost -c gc.auto=0 \
    -c maintenance.auto=false commit --quiet --allow-empty --no-gpg-sign --message";

/// Stages the applied additions that an ignore rule matches, which a freeze would else leave out.
pub fn keep_as_source(view: &View, snapshot: &Snapshot, operations: &[Operation]) -> Result<()> {
    let is_new = |it: &&Operation| it.new.is_some() && snapshot.version(&it.at).is_none();
    let mut added: Vec<_> = operations.iter().filter(is_new).cloned().collect();
    if !added.is_empty() {
        let source = view.freeze(snapshot)?.operations;
        added.retain(|it| source.binary_search_by(|other| other.at.cmp(&it.at)).is_err());
    }
    stage(view, snapshot, &added, None)
}

/// Commits applied operations, so that the view starts clean. In a submodule, whose pointer that
/// would move, they are only staged.
pub fn commit_prior(view: &View, snapshot: &Snapshot, operations: &[Operation]) -> Result<()> {
    stage(view, snapshot, operations, Some("The work that this task builds on"))
}

fn stage(
    view: &View,
    snapshot: &Snapshot,
    operations: &[Operation],
    message: Option<&str>,
) -> Result<()> {
    let repositories = &snapshot.about.repositories;
    // For each repository, the deleted paths and the written ones.
    let mut paths = BTreeMap::<&[u8], [Vec<u8>; 2]>::new();
    for operation in operations {
        let tree_path = snapshot.scope().tree_path(&operation.at)?;
        let holders = repositories.iter().filter_map(|it| Some((it, below(&it.root, &tree_path)?)));
        if let Some((pinned, path)) = holders.min_by_key(|(_, path)| path.len()) {
            let list = &mut paths.entry(&pinned.root).or_default();
            list[usize::from(operation.new.is_some())].extend(path.iter().chain(b"\0"));
        }
    }
    let mut submodules = Vec::new();
    for pinned in repositories.iter().filter(|it| it.has_submodules) {
        let links = Notes::read(snapshot, pinned)?.gitlinks.into_iter();
        submodules.extend(links.map(|(path, _)| path::join(&pinned.root, &path)));
    }
    for (root, lists) in paths {
        let dir = path::under(&view.root(), root);
        for (list, how) in lists.iter().zip(["--force-remove", "--add"]) {
            if !list.is_empty() {
                run(&dir, &[&"update-index", &how, &"-z", &"--stdin"], list)?;
            }
        }
        if let Some(message) = message.filter(|_| submodules.iter().all(|it| it != root)) {
            let words: Vec<_> = COMMIT.split(' ').chain([message]).collect();
            run(&dir, &words.iter().map(|it| it as &dyn AsRef<OsStr>).collect::<Vec<_>>(), b"")?;
        }
    }
    Ok(())
}
