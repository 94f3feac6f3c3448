//! Keeping the commits and stashes that a task made.

use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::frozen::Frozen;
use super::inspection::{Inspection, REFS, real_commits};
use crate::git::run;
use crate::view::checkout;
use crate::{Context, Result, Snapshot, View};

/// Keeps the commits and stashes made in a view, as git bundles in `dir`. Returns their paths.
pub fn save_commits(
    view: &View,
    snapshot: &Snapshot,
    frozen: &Frozen,
    dir: &Path,
) -> Result<Vec<PathBuf>> {
    let mut bundles = Vec::new();
    for (number, pinned) in snapshot.about.repositories.iter().enumerate() {
        let Some(repository) = Inspection::new(view, snapshot, frozen).changed(pinned, &REFS)
        else {
            continue;
        };
        let (work_tree, head) = (&repository.work_tree, repository.head()?.commit);
        let mut revisions = String::from(if head.is_some() { "HEAD\n" } else { "" });
        // A linked worktree's other refs are the user's, and outlive it.
        if !checkout::is_linked(view, pinned) {
            name_stashes(work_tree)?;
            let refs = run(work_tree, &[&"for-each-ref", &"--format=%(refname)"], b"")?.to_string();
            revisions
                .extend(refs.split_inclusive('\n').filter(|it| !it.starts_with("refs/remotes/")));
        } else if head == pinned.start {
            continue;
        }
        revisions.extend(real_commits(snapshot, pinned)?.iter().map(|id| format!("^{id}\n")));
        let own = pinned.start.iter().fold(revisions.clone(), |all, id| format!("{all}^{id}\n"));
        let list = [&"rev-list" as _, &"-1" as _, &"--ignore-missing" as _, &"--stdin" as _];
        if run(work_tree, &list, own.as_bytes())?.is_empty() {
            continue;
        }
        fs::create_dir_all(dir).at("create", dir)?;
        let name = if number == 0 { "commits".into() } else { format!("commits-{number}") };
        let bundle = std::path::absolute(dir.join(name + ".bundle"))?;
        let create = [&"bundle" as _, &"create" as _, &bundle as _, list[2], list[3]];
        run(work_tree, &create, revisions.as_bytes())?;
        crate::durable::sync(&bundle)?;
        bundles.push(bundle);
    }
    Ok(bundles)
}

/// A bundle holds only what has a ref, and all stashes but the newest have none.
fn name_stashes(work_tree: &Path) -> Result<()> {
    let log = fs::read(work_tree.join(".git/logs/refs/stash")).unwrap_or_default();
    let ids = log.lines().rev().filter_map(|line| line.split_str(" ").nth(1)).enumerate().skip(1);
    let updates = ids.map(|(age, id)| format!("update refs/stashes/{age} {}\n", id.as_bstr()));
    match updates.collect::<String>() {
        updates if updates.is_empty() => Ok(()),
        updates => run(work_tree, &[&"update-ref", &"--stdin"], updates.as_bytes()).map(drop),
    }
}
