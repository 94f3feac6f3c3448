//! Drift: where the disk is not what the snapshot and the ledger's landings say.

use std::collections::{BTreeMap, BTreeSet};

use iop_overlay::git::{Head, Repository};
use iop_overlay::path::{below, printable};
use iop_overlay::{Operation, RepoPath, Result, Snapshot};

use super::History;
use crate::land::{self, Obstacle, ObstacleKind};
use crate::task::{Blocker, BlockerKind};

/// The HEAD of each repository that a landing writes in, by id; for a nested one, by its path.
pub type Heads = BTreeMap<String, Head>;

/// Blocks if a branch was switched, or a merge or rebase is under way, where `operations` write.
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
        let repository = Repository::open(&scope.real(&pinned.root))?;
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
            None => {
                heads.insert(name, head);
                continue;
            }
        };
        return Ok(Some(Blocker::new(BlockerKind::Drift, summary)));
    }
    Ok(None)
}

/// Blocks if a path that `operations` write is not as expected, or cannot be written.
pub fn on_paths(seen: &Snapshot, operations: &[Operation]) -> Result<Option<Blocker>> {
    Ok(blocker(land::inspect(&seen.scope().roots(), operations)?))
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
