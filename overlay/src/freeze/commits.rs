//! What a task did with git in its view, beyond changing files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use gix::ObjectId;
use gix::index::entry::Mode;

use super::Frozen;
use crate::git::{ATTRIBUTES, Cleaner, Notes, Repository, run};
use crate::path::{self, below};
use crate::snapshot::Pinned;
use crate::view::checkout;
use crate::{Context, Kind, RepoPath, Result, Snapshot, View};

/// The paths that were dirty at the pin, and that the view has taken back to the real HEAD.
pub fn reverted(_view: &View, snapshot: &Snapshot, frozen: &Frozen) -> Result<Vec<RepoPath>> {
    let mut found = BTreeSet::new();
    for pinned in snapshot.about.repositories.iter().filter(|it| it.start != it.head.commit) {
        let (notes, mut edits) = (Notes::read(snapshot, pinned)?, Vec::new());
        for operation in &frozen.operations {
            let tree_path = snapshot.scope().tree_path(&operation.at)?;
            let dirty = below(&pinned.root, &tree_path).map(|path| path.as_bstr());
            match (dirty.and_then(|path| notes.dirty.get_key_value(path)), operation.new) {
                (Some((_, None)), None) => _ = found.insert(operation.at.clone()),
                (Some((path, Some((mode, id)))), Some(new)) if new.kind.git_mode() == *mode => {
                    edits.push((&operation.at, path, ObjectId::from_bytes_or_panic(id), new));
                }
                _ => {}
            }
        }
        if edits.is_empty() {
            continue;
        }
        let mut cleaner = cleaner(snapshot, pinned, edits.iter().map(|edit| &edit.1[..]))?;
        for (at, path, id, new) in edits {
            let mut content = frozen.content(snapshot, new.hash)?;
            if new.kind != Kind::Symlink {
                content = cleaner.clean(path, content, Some(id))?.content;
            }
            if gix::objs::compute_hash(id.kind(), gix::objs::Kind::Blob, &content)? == id {
                found.insert(at.clone());
            }
        }
    }
    Ok(found.into_iter().collect())
}

/// Converts these paths by the pinned attributes.
fn cleaner<'a>(
    snapshot: &Snapshot,
    pinned: &Pinned,
    paths: impl Iterator<Item = &'a [u8]>,
) -> Result<Cleaner> {
    let dirs = paths.flat_map(|path| path.find_iter("/").chain([0]).map(|end| &path[..end]));
    let mut files = Vec::new();
    for path in dirs.map(|dir| path::join(dir, ATTRIBUTES)).collect::<BTreeSet<_>>() {
        if let Some(entry) = snapshot.source(&path::join(&pinned.root, &path)) {
            files.push((path, snapshot.read(entry)?));
        }
    }
    Cleaner::new(&Repository::open(&snapshot.scope().real(&pinned.root))?, &files)
}

/// The repository as the view has it, if the task may have changed one of these paths in its git
/// directory, or anything below them.
fn changed(view: &View, frozen: &Frozen, pinned: &Pinned, paths: &[&str]) -> Option<Repository> {
    let work_tree = path::under(&view.root(), &pinned.root);
    let paths: Vec<_> = paths.iter().map(|path| pinned.private(path)).collect();
    let is_named = |touched: &BString| paths.iter().any(|path| below(path, touched).is_some());
    let is_linked = || checkout::is_linked(view, pinned);
    (frozen.git.iter().any(is_named) || is_linked()).then(|| Repository::open(&work_tree).ok())?
}

const REFS: [&str; 3] = ["HEAD", "refs", "packed-refs"];

/// The submodules that the view has pointed at another commit, added or removed.
pub fn moved_submodules(
    view: &View,
    snapshot: &Snapshot,
    frozen: &Frozen,
) -> Result<Vec<RepoPath>> {
    let declares = frozen.operations.iter().any(|it| path::split(&it.at.path).1 == b".gitmodules");
    let (repositories, mut moved) = (&snapshot.about.repositories, BTreeSet::new());
    for pinned in repositories.iter().filter(|it| it.has_submodules || declares) {
        let links = Notes::read(snapshot, pinned)?.gitlinks.into_iter();
        let before: BTreeMap<_, _> =
            links.map(|(path, id)| (path, ObjectId::from_bytes_or_panic(&id))).collect();
        let mut paths = Vec::new();
        if let Some(repository) = changed(view, frozen, pinned, &["index"]) {
            let state = &repository.index()?.state;
            let links = state.entries().iter().filter(|entry| entry.mode == Mode::COMMIT);
            let after: BTreeMap<_, _> = links.map(|it| (it.path(state).to_vec(), it.id)).collect();
            let all = before.keys().chain(after.keys());
            paths.extend(all.filter(|path| before.get(*path) != after.get(*path)).cloned());
        }
        for (path, id) in &before {
            let inner = Pinned { root: path::join(&pinned.root, path), ..Pinned::default() };
            let Some(repository) = changed(view, frozen, &inner, &REFS) else { continue };
            if repository.head_ref()?.1.is_some_and(|head| head != *id) {
                paths.push(path.clone());
            }
        }
        // The place is in the outer repository, also for a submodule that is declared itself.
        let Some(at) = snapshot.scope().locate(&pinned.root) else { continue };
        moved
            .extend(paths.iter().map(|it| RepoPath::new(&at.repository, path::join(&at.path, it))));
    }
    Ok(moved.into_iter().collect())
}

/// Keeps the commits and stashes made in a view, as git bundles in `dir`. Returns their paths.
pub fn save_commits(
    view: &View,
    snapshot: &Snapshot,
    frozen: &Frozen,
    dir: &Path,
) -> Result<Vec<PathBuf>> {
    let mut bundles = Vec::new();
    for (number, pinned) in snapshot.about.repositories.iter().enumerate() {
        let Some(repository) = changed(view, frozen, pinned, &REFS) else { continue };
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

/// What the real repository's refs named at the pin. A bundle needs only those to be restored.
fn real_commits(snapshot: &Snapshot, pinned: &Pinned) -> Result<BTreeSet<String>> {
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
