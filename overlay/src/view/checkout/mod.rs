//! The fallbacks: a snapshot written out as plain files.

mod stamps;
mod users;
mod worktree;
mod write;

use std::fs;

use bstr::BString;

pub(crate) use stamps::touched;
pub(crate) use users::refuse_in_use;
pub(crate) use worktree::{
    forget_worktree, is_linked, linked_branch, restore_worktrees, save_worktrees, worktree_moved,
};

use crate::pin::metadata;
use crate::scope::OUTSIDE;
use crate::snapshot::Pinned;
use crate::{Context, Error, Result, Snapshot, View, path};
use stamps::Stamps;
use write::read;

/// Fills the empty directory `view.root()`. The directory `view.layer().dir` is free for notes.
/// The store may lack the content of the `shed` tree paths.
pub(crate) fn create(view: &View, snapshot: &Snapshot, shed: &[BString]) -> Result<()> {
    let (root, repositories) = (view.root(), &snapshot.about.repositories);
    let (linked, private): (Vec<_>, Vec<_>) =
        repositories.iter().partition(|pinned| worktree::is_to_link(view, snapshot, pinned));
    if let Some(pinned) = linked.iter().find(|pinned| pinned.reftable) {
        let real = snapshot.scope().real(&pinned.root);
        return Err(Error::new(format!("{} keeps its refs in reftable format", real.display()))
            .hint("use `--isolation clone`, or run `git refs migrate --ref-format=files` there"));
    }
    let skipped =
        linked.iter().map(|it| it.private("")).chain(shed.iter().cloned()).chain([OUTSIDE.into()]);
    let skipped: Vec<_> = skipped.filter_map(|it| snapshot.find(&it)).collect();
    let mut stamps = write::files(snapshot, &root, &skipped)?;
    for pinned in private {
        let config = read(snapshot, &pinned.private("config"))?;
        let files = [
            ("index", &index(snapshot, pinned, &stamps)?[..]),
            ("config", metadata::without_monitor(&config)),
        ];
        for (name, content) in files {
            let tree_path = pinned.private(name);
            let real = path::under(&root, &tree_path);
            fs::write(&real, content).at("write", &real)?;
            stamps.renew(snapshot, &root, &tree_path)?;
        }
    }
    for pinned in linked {
        worktree::link(view, snapshot, pinned, &index(snapshot, pinned, &stamps)?)?;
    }
    worktree_moved(view)?;
    write::finish_dirs(snapshot, &root, &stamps)?;
    stamps.save(view)
}

/// The pinned index, with the stat data of the files as they were written.
fn index(snapshot: &Snapshot, pinned: &Pinned, stamps: &Stamps) -> Result<Vec<u8>> {
    let stat = |path: &[u8]| stamps.get(snapshot.find(&path::join(&pinned.root, path))?);
    metadata::restat(&read(snapshot, &pinned.private("index"))?, pinned.ids(), stat)
}
