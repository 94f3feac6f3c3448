//! Whether a change set from elsewhere could have been frozen from a view of this workspace.

use iop_overlay::scope::Access;
use iop_overlay::{Error, Operation, RepoPath, Result, Scope, path};

use crate::history::History;

/// Refuses a path outside the repositories that may be written.
pub fn in_scope(scope: &Scope, operations: &[Operation]) -> Result<()> {
    for Operation { at, .. } in operations {
        let own = scope
            .repository(&at.repository)
            .map_err(|it| Error { fault: iop_overlay::Fault::Failed, ..it })?;
        let tree_path = scope.tree_path(at)?;
        let mut inner = scope.repositories.iter().filter(|it| it.root.len() > own.root.len());
        let overlaps =
            |root: &[u8]| path::below(root, &tree_path).or(path::below(&tree_path, root)).is_some();
        if let Some(other) = inner.find(|it| overlaps(&it.root)) {
            return Err(Error::new(format!("{at} reaches into repository {}", other.id)));
        } else if own.access != Access::Write {
            return Err(Error::new(format!("{at} is in a repository that is only read")));
        }
    }
    Ok(())
}

/// Refuses operations that do not start from what `history` leads to, or do not leave a tree.
pub fn on_tree(history: &History, operations: &[Operation]) -> Result<()> {
    let snapshot = &history.base;
    let finally = |at: &RepoPath| {
        crate::operations::find(operations, at).map_or_else(|| history.expected(at), |it| it.new)
    };
    let both = |at: &RepoPath| Error::new(format!("{at} is both a file and a directory"));
    if let Some(Operation { at, .. }) =
        operations.iter().find(|it| history.expected(&it.at) != it.old)
    {
        return Err(Error::new(format!("it starts from another {at} than its base has")));
    }
    let places = operations.iter().chain(&history.operations).map(|it| &it.at);
    for at in places.filter(|at| finally(at).is_some()) {
        let mut parents = path::ancestors(&at.path).map(|dir| RepoPath::new(&at.repository, dir));
        if let Some(parent) = parents.find(|it| finally(it).is_some()) {
            return Err(both(&parent));
        }
        let mut holds_source = false;
        if let Some(dir) = snapshot.find(&snapshot.scope().tree_path(at)?) {
            snapshot.walk(dir, &at.path, &mut |path, _| {
                holds_source |= finally(&RepoPath::new(&at.repository, path)).is_some();
            });
        }
        if holds_source {
            return Err(both(at));
        }
    }
    Ok(())
}
