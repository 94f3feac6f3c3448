//! A throwaway view of the workspace for merge drivers and filters to run in. They write where they
//! start, and only a landing may write in the workspace.

use std::sync::Arc;

use iop_overlay::view::{Backing, Recipe};
use iop_overlay::{Contents, Error, Operation, Result, Snapshot, View};

use crate::lock::Lock;
use crate::storage::Storage;

const PREFIX: &str = "--merge-";
/// Shared by whoever has a copy.
const LOCK: &str = "merge-copies.lock";

pub struct WorkspaceCopy {
    pub view: View,
    _in_use: Lock,
}

impl WorkspaceCopy {
    /// The snapshot, after some operations.
    pub fn make(
        storage: &Storage,
        snapshot: &Arc<Snapshot>,
        mark: u64,
        operations: &[Operation],
        contents: &dyn Contents,
    ) -> Result<Self> {
        if !storage.writable {
            return Err(Error::new("this merge runs a driver or a filter, which needs a new view")
                .hint("run this command outside a task"));
        }
        sweep_copies(storage)?;
        let _in_use = Lock::share(&storage.state.dir.join(LOCK))?;
        let name = format!("{PREFIX}{:x}", iop_overlay::unique());
        let create = |backing| {
            let recipe = Recipe { snapshot: snapshot.clone(), mark, backing, allow_other: false };
            View::create(&storage.state, &name, &recipe)
        };
        let copy =
            Self { view: create(Backing::Overlay).or_else(|_| create(Backing::Clone))?, _in_use };
        copy.view.apply(snapshot, operations, contents).map(|()| copy)
    }
}

impl Drop for WorkspaceCopy {
    fn drop(&mut self) {
        if let Err(error) = self.view.remove() {
            tracing::debug!(%error, "a copy stays until the next sweep");
        }
    }
}

/// Removes the copies that killed commands left, unless one is in use.
pub fn sweep_copies(storage: &Storage) -> Result<()> {
    if let Some(_alone) = Lock::take(&storage.state.dir.join(LOCK))? {
        let all = View::all(&storage.state)?;
        all.iter().filter(|it| it.is_throwaway_like(PREFIX)).for_each(|it| drop(it.remove()));
    }
    Ok(())
}
