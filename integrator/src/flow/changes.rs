//! What a task's view holds that is the task's own to land.

use std::sync::Arc;

use iop_overlay::freeze::Frozen;
use iop_overlay::{ChangeSet, ContentRef, Contents, Hash, Operation, Result, Snapshot, View};

use crate::storage::Storage;
use crate::task::Task;
use crate::{operations, views};

pub struct ViewChanges {
    pub snapshot: Arc<Snapshot>,
    pub frozen: Frozen,
    /// The frozen operations, less the inherited ones.
    pub operations: Vec<Operation>,
    /// The layer's generation from before the freeze.
    pub generation: Option<(u64, u64)>,
    pub inherited: Option<ChangeSet>,
}

/// What lies between a task's last revision and the snapshot that it was made on.
pub fn inherited(storage: &Storage, task: &Task) -> Result<Option<ChangeSet>> {
    let Some(inherited) = &task.inherited else { return Ok(None) };
    let view = views::find(storage, &task.key)?;
    let hash = view.map_or(Some(inherited.change_set), |it| task.inherited_in(it.record.origin()));
    hash.map(|hash| storage.change_set(hash)).transpose()
}

impl ViewChanges {
    /// The view is mounted.
    pub fn read(storage: &Storage, task: &Task, view: &View) -> Result<Self> {
        let generation = view.layer().generation();
        let snapshot = storage.snapshot(view.record.snapshot)?;
        let frozen = view.freeze(&snapshot)?;
        let inherited = task.inherited_in(view.record.origin());
        let inherited = inherited.map(|hash| storage.change_set(hash)).transpose()?;
        let mut operations =
            inherited.as_ref().map(|it| operations::inverse(&it.operations)).unwrap_or_default();
        operations::compose(&mut operations, &frozen.operations);
        Ok(Self { snapshot, frozen, operations, generation, inherited })
    }

    pub fn hash(&self) -> Hash {
        ChangeSet::name(self.frozen.base, &self.operations)
    }
}

impl Contents for ViewChanges {
    fn locate(&self, hash: Hash) -> Result<ContentRef> {
        match self.inherited.as_ref().and_then(|inherited| inherited.find(hash)) {
            Some(content) => Ok(content),
            None => self.frozen.locate(hash),
        }
    }
}
