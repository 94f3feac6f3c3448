//! What a task's view holds that is the task's own to land.

use std::sync::Arc;

use bytes::Bytes;
use iop_overlay::freeze::Frozen;
use iop_overlay::{ChangeSet, Contents, Hash, Operation, Result, Snapshot, View};

use crate::operations;
use crate::task::Task;
use crate::workspace::Workspace;

pub struct Changes {
    pub snapshot: Arc<Snapshot>,
    pub frozen: Frozen,
    /// The frozen operations, less those of the task's `prior` change set.
    pub operations: Vec<Operation>,
    /// The layer's generation from before the freeze.
    pub generation: Option<(u64, u64)>,
    pub(crate) prior: Option<ChangeSet>,
}

impl Workspace {
    /// What lies between a task's last revision and the snapshot that it was made on.
    pub(crate) fn prior_of(&self, task: &Task) -> Result<Option<ChangeSet>> {
        let Some(prior) = &task.prior else { return Ok(None) };
        let hash = self.view(task.id())?.map_or(Some(prior.change_set), |it| task.prior_in(&it));
        hash.map(|hash| self.change_set(hash)).transpose()
    }

    /// The view is ready.
    pub fn changes(&self, task: &Task, view: &View) -> Result<Changes> {
        let generation = view.layer().generation();
        let snapshot = self.snapshot(view.record.snapshot)?;
        let frozen = view.freeze(&snapshot)?;
        let prior = task.prior_in(view).map(|hash| self.change_set(hash)).transpose()?;
        let mut operations =
            prior.as_ref().map(|it| operations::inverse(&it.operations)).unwrap_or_default();
        operations::compose(&mut operations, &frozen.operations);
        Ok(Changes { snapshot, frozen, operations, generation, prior })
    }
}

impl Changes {
    pub fn hash(&self) -> Hash {
        ChangeSet::name(self.frozen.base, &self.operations)
    }
}

impl Contents for Changes {
    fn content(&self, hash: Hash) -> Result<Bytes> {
        match self.prior.as_ref().and_then(|prior| prior.get(hash)) {
            Some(content) => Ok(content),
            None => self.frozen.content(&self.snapshot, hash),
        }
    }
}
