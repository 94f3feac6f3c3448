//! The landings that a branch is made of, by repository.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bstr::BString;
use iop_overlay::path::{self, printable};
use iop_overlay::{ChangeSet, Error, Operation, Result, Scope};

use crate::ledger::LandingRecord;
use crate::presence::Presence;
use crate::resources::Resources;
use crate::task::{Task, some_of};

pub struct LandedWork {
    pub landed: LandingRecord,
    pub task: Task,
    pub change_set: ChangeSet,
}

/// What one landing wrote in one repository.
pub struct RepositoryPart<'a> {
    pub landing: &'a LandedWork,
    /// The commit that HEAD was at.
    pub head: Option<&'a str>,
    /// By their paths in that repository.
    pub operations: Vec<(BString, &'a Operation)>,
}

/// Every landing, less what is not iop-agent's work in the workspace any more.
pub fn read(res: &Resources) -> Result<Vec<LandedWork>> {
    let (ledger, mut presence) = (&res.ledger, Presence::new(&res.ledger));
    let (mut all, mut removed) = (Vec::new(), Vec::new());
    for landed in ledger.read(|rows| rows.landings(0))? {
        let task = ledger.task(&landed.task)?;
        let mut change_set = res.storage.change_set(landed.change_set)?;
        // Its undo has left the edits that it skipped to the user.
        let spares = !landed.undo
            && !landed.skipped.is_empty()
            && !ledger.read(|rows| rows.standing(&landed.task))?.contains(&landed);
        for operation in std::mem::take(&mut change_set.operations) {
            if presence.is_back(task.scope(), landed.number, &operation.at)? {
                removed.push(operation.at);
            } else if !(spares && landed.has_skipped(&operation.at)) {
                change_set.operations.push(operation);
            }
        }
        all.push(LandedWork { landed, task, change_set });
    }
    if !removed.is_empty() {
        let paths = some_of(&removed);
        res.observer.notice(format!("left out landed work that you have taken back, in {paths}"));
    }
    Ok(all)
}

/// Each repository's work tree, with its parts of the landings in order.
pub fn by_repository(
    landings: &[LandedWork],
) -> Result<BTreeMap<PathBuf, Vec<RepositoryPart<'_>>>> {
    let mut repositories = BTreeMap::<_, Vec<_>>::new();
    for landing in landings {
        let (scope, mut parts) = (landing.task.scope(), BTreeMap::new());
        for operation in &landing.change_set.operations {
            let tree_path = scope.tree_path(&operation.at)?;
            let (root, head) = holder(scope, &landing.landed, &tree_path).ok_or_else(|| {
                Error::new(format!("no repository held {} when it landed", operation.at))
            })?;
            let part = RepositoryPart { landing, head, operations: Vec::new() };
            let path = path::below(root, &tree_path).unwrap_or_default().into();
            parts.entry(root.to_vec()).or_insert(part).operations.push((path, operation));
        }
        for (root, part) in parts {
            repositories.entry(scope.real(&root)).or_default().push(part);
        }
    }
    Ok(repositories)
}

/// The root of the innermost repository that held a path at a landing, and its HEAD then.
fn holder<'a, 'p>(
    scope: &Scope,
    landed: &'a LandingRecord,
    tree_path: &'p [u8],
) -> Option<(&'p [u8], Option<&'a str>)> {
    path::ancestors(tree_path).find_map(|dir| {
        let declared = scope.repositories.iter().find(|it| it.root == dir);
        let name = declared.map_or_else(|| printable(dir), |it| it.id.clone());
        Some((dir, landed.heads.get(&name)?.as_deref()))
    })
}
