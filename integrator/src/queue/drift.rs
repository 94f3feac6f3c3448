//! Drift: where the disk is not what the snapshot and the ledger's landings say.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use bstr::ByteSlice;
use iop_overlay::git::{self, Repository};
use iop_overlay::path::{ancestors, below, printable};
use iop_overlay::snapshot::Entry;
use iop_overlay::snapshot::Head;
use iop_overlay::{Operation, RepoPath, Result, Snapshot};

use crate::history::History;
use crate::land::{self, Obstacle, ObstacleKind};
use crate::operations;
use crate::task::{Blocker, BlockerKind};

/// The HEAD of each repository that a landing writes in, by id; for a nested one, by its path.
pub type Heads = BTreeMap<String, Head>;

/// Blocks if a branch was switched or a commit checked out, or a merge or rebase is under way, where `operations` write.
pub fn in_git(
    seen: &Snapshot,
    operations: &[Operation],
    heads: &mut Heads,
) -> Result<Option<Blocker>> {
    let scope = seen.scope();
    let paths: Vec<_> =
        operations.iter().map(|it| scope.tree_path(&it.at)).collect::<Result<_>>()?;
    for pinned in &seen.about.repositories {
        if !paths.iter().any(|path| below(&pinned.root, path).is_some()) {
            continue;
        }
        let declared = scope.repositories.iter().find(|it| it.root == pinned.root);
        let name = declared.map_or_else(|| printable(&pinned.root), |it| it.id.clone());
        let place = if name == "." { String::new() } else { format!(" in {name}") };
        let work_tree = scope.real(&pinned.root);
        let repository = Repository::open(&work_tree)?;
        let head = repository.head()?;
        let branch = |head: &Head| head.branch.clone().unwrap_or("a detached HEAD".into());
        let summary = match repository.operation_under_way() {
            Some(operation) => format!("a {operation} is under way{place}"),
            None if head.branch != pinned.head.branch => {
                format!(
                    "the branch{place} was switched from {} to {}",
                    branch(&pinned.head),
                    branch(&head)
                )
            }
            None if head.branch.is_none() && was_checked_out(&work_tree, &pinned.head, &head)? => {
                format!("another commit was checked out{place}")
            }
            None => {
                heads.insert(name, head);
                continue;
            }
        };
        return Ok(Some(Blocker::new(BlockerKind::Drift, summary)));
    }
    Ok(None)
}

/// Whether a detached HEAD has left its pinned commit by a checkout, which is to it what a switch is
/// to a branch. Only the reflog can tell that from committing, which is no drift.
fn was_checked_out(work_tree: &Path, pinned: &Head, now: &Head) -> Result<bool> {
    let Some(pinned) = pinned.commit.as_ref().filter(|_| pinned.commit != now.commit) else {
        return Ok(false);
    };
    let format = "--format=%H %gs";
    let arguments =
        [&"log" as _, &"-g" as _, &"--no-show-signature" as _, &format as _, &"HEAD" as _];
    let log = git::run(work_tree, &arguments, b"")?;
    let mut moves = log.lines().filter_map(|line| line.split_once_str(" "));
    let last = moves.find(|(to, how)| *to == pinned.as_bytes() || how.starts_with(b"checkout:"));
    Ok(last.is_none_or(|(to, _)| to != pinned.as_bytes()))
}

/// Blocks if a path that `merged` writes is not as expected, or cannot be written. So does a path
/// that the merge leaves alone because it expects the change of `theirs` to be there already.
pub fn on_paths(
    history: &History,
    theirs: &[Operation],
    merged: &[Operation],
) -> Result<Option<Blocker>> {
    let (seen, roots) = (&history.seen, history.seen.scope().roots());
    let unwritten = theirs.iter().filter(|it| operations::find(merged, &it.at).is_none());
    let relied_on: Vec<_> = unwritten
        .map(|it| (it, history.expected(&it.at)))
        // Otherwise the change has followed a rename.
        .filter(|(it, expected)| expected.is_some() || it.new.is_none())
        .map(|(it, expected)| Operation::new(it.at.clone(), expected, expected))
        .collect();
    let mut obstacles = land::inspect(&roots, merged)?;
    if !relied_on.is_empty() {
        obstacles.extend(land::inspect(&roots, &relied_on)?);
    }
    let mut ignored = Vec::new();
    for obstacle in obstacles.iter().filter(|it| it.kind == ObstacleKind::Drift) {
        if meets_ignored(seen, &seen.scope().tree_path(&obstacle.at)?) {
            ignored.push(obstacle.at.clone());
        }
    }
    if ignored.is_empty() {
        return Ok(blocker(obstacles));
    }
    let evidence = "Move it away, or make it source with `git add -f`.".into();
    let blocker = Blocker::on(BlockerKind::Land, "an ignored file is in the way of", ignored);
    Ok(Some(Blocker { evidence, ..blocker }))
}

/// Whether a file that is no source was pinned at, above or below a path. No merge sees that file,
/// so accepting the drift cannot help.
fn meets_ignored(seen: &Snapshot, tree_path: &[u8]) -> bool {
    let is_ignored = |entry: &Entry| !entry.is_source() && !entry.stat.is_dir();
    let mut found = false;
    match seen.find(tree_path) {
        Some(dir) if seen.entry(dir).stat.is_dir() => {
            seen.walk(dir, tree_path, &mut |_, entry| found |= is_ignored(entry));
        }
        _ => {
            let mut upwards = [tree_path].into_iter().chain(ancestors(tree_path));
            let nearest = upwards.find_map(|it| seen.find(it));
            found = nearest.is_some_and(|index| is_ignored(seen.entry(index)));
        }
    }
    found
}

pub fn blocker(mut obstacles: Vec<Obstacle>) -> Option<Blocker> {
    let drifted = obstacles.iter().any(|it| it.kind == ObstacleKind::Drift);
    obstacles.retain(|it| (it.kind == ObstacleKind::Drift) == drifted);
    let lines: Vec<_> =
        obstacles.iter().take(50).map(|it| format!("{} {}", it.at, it.reason)).collect();
    let paths = obstacles.iter().map(|it| it.at.clone()).collect();
    let blocker = match drifted {
        true => Blocker::on(BlockerKind::Drift, "drift in", paths),
        false => Blocker {
            paths,
            ..Blocker::new(BlockerKind::Land, format!("cannot land: {}", lines.first()?))
        },
    };
    Some(Blocker { evidence: lines.join("\n"), ..blocker })
}

/// Blocks on any outside source change at all. `present` was pinned just now.
pub fn anywhere(history: &History, present: &Snapshot) -> Option<Blocker> {
    let changed = history.base.diff(present);
    let paths: BTreeSet<&RepoPath> =
        changed.iter().chain(&history.operations).map(|it| &it.at).collect();
    let drifted = paths.into_iter().filter(|at| history.expected(at) != present.version(at));
    Some(Blocker::on(BlockerKind::Drift, "drift in", drifted.cloned().collect()))
        .filter(|it| !it.paths.is_empty())
}
