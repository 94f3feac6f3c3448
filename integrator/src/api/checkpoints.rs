//! Checkpoints: taking one, going back to one, comparing with one, and forking.

use std::path::PathBuf;

use iop_overlay::freeze::Frozen;
use iop_overlay::layer::Checkpoint;
use iop_overlay::{ChangeSet, ContentRef, Contents, Error, Fault, Hash, Result, View};

use super::reports::TaskDiff;
use crate::advance;
use crate::flow::{checkpoints, fork};
use crate::operations::{compose, inverse};
use crate::resources::Resources;
use crate::spec::Spec;
use crate::task::{Task, TaskCheckpoint};
use crate::views::{self, PassingView, ViewInUse};

/// How many forks' views are made at a time.
const AT_ONCE: usize = 8;

pub struct CheckpointApi<'a>(pub(super) &'a Resources);

/// The contents of a view and of one of its checkpoints.
struct ContentsSince {
    frozen: [Frozen; 2],
    pinned: Vec<(Hash, ContentRef)>,
    _views: (ViewInUse, PassingView),
}

impl Contents for ContentsSince {
    fn locate(&self, hash: Hash) -> Result<ContentRef> {
        match self.pinned.binary_search_by_key(&hash, |it| it.0) {
            Ok(found) => Ok(self.pinned[found].1.clone()),
            Err(_) => self.frozen[0].locate(hash).or_else(|_| self.frozen[1].locate(hash)),
        }
    }
}

impl CheckpointApi<'_> {
    fn task(&self, name: &str) -> Result<Task> {
        self.0.ledger.read(|rows| rows.named(name))
    }

    /// Makes a checkpoint of a task's view, which may be in use. Without a name it gets a number.
    pub fn take(&self, task: &str, name: Option<&str>) -> Result<TaskCheckpoint> {
        checkpoints::by_hand(self.0, &self.task(task)?, name)
    }

    /// Makes a task's view as it was at a checkpoint. Also gives the name of the checkpoint that
    /// holds what it left.
    pub fn rewind(&self, task: &str, name: &str) -> Result<(Task, String)> {
        let key = &self.task(task)?.key.clone();
        let left = checkpoints::rewind(self.0, key, name)?;
        Ok((advance::open_view(self.0, key)?.0, left))
    }

    /// Makes open tasks that start as copies of a task's view, or of its checkpoint `at`, and gives
    /// each with its view's path.
    pub fn fork(
        &self,
        task: &str,
        at: Option<&str>,
        specs: Vec<Spec>,
    ) -> Result<Vec<(Task, PathBuf)>> {
        let keys = fork::fork(self.0, &self.task(task)?, at, specs)?;
        advance::open_views(self.0, &keys, AT_ONCE)
    }

    /// How the source in a task's view differs from that in one of its checkpoints.
    pub fn diff(&self, task: &str, since: &str) -> Result<TaskDiff> {
        let (task, storage) = (self.task(task)?, &self.0.storage);
        let checkpoint = Checkpoint::open(&storage.state, checkpoints::named(&task, since)?.id)?;
        if !storage.writable {
            return Err(Error::of(Fault::Refused, "a checkpoint cannot be opened inside a task")
                .hint("run this in the workspace"));
        }
        let (now, then) =
            (views::enter(self.0, &task.key)?, PassingView::of(storage, &checkpoint)?);
        let freeze = |view: &View| {
            let snapshot = storage.snapshot(view.record.snapshot)?;
            view.freeze(&snapshot).map(|frozen| (frozen, snapshot))
        };
        let ((old, earlier), (new, later)) = (freeze(&then)?, freeze(&now)?);
        // After a sync the two stand on different snapshots.
        let (mut operations, between) = (inverse(&old.operations), earlier.diff(&later));
        compose(&mut operations, &between);
        compose(&mut operations, &new.operations);
        let mut pinned = Vec::new();
        for operation in &between {
            for snapshot in [&earlier, &later] {
                let blob =
                    snapshot.source(&snapshot.scope().tree_path(&operation.at)?).map(|it| it.blob);
                pinned.extend(blob.map(|blob| (blob.hash, snapshot.store.locate(&blob))));
            }
        }
        pinned.sort_by_key(|it| it.0);
        let change_set =
            ChangeSet::name(earlier.fingerprint_after(b"", &old.operations)?, &operations);
        let contents = Box::new(ContentsSince { frozen: [old, new], pinned, _views: (now, then) });
        Ok(TaskDiff { task, change_set, operations, contents, left_out: Vec::new(), _view: None })
    }
}
