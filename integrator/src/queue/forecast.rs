//! What a queued task would write if the tasks before it landed.

use iop_overlay::{Operation, RepoPath, Result, Snapshot};

use super::landing_plan::revision_of;
use crate::flow::changes;
use crate::history::{History, MergeInputs, MergedChanges};
use crate::operations;
use crate::resources::Resources;
use crate::task::Task;

pub struct Forecast<'a> {
    pub history: History<'a>,
    /// The task's change set.
    pub theirs: Vec<Operation>,
    pub merged: MergedChanges,
}

impl<'a> Forecast<'a> {
    /// `before` leads on from `present`. `None` if the task would meet a conflict or an edit of the
    /// user's, which only its own turn can settle.
    pub fn of(
        res: &'a Resources,
        task: &Task,
        present: &Snapshot,
        before: &MergedChanges,
    ) -> Result<Option<Self>> {
        let revision = revision_of(task)?;
        let mut history =
            History::between(&res.ledger, &res.storage, revision.base, revision.seen)?;
        history.catch_up()?;
        history.assume(&before.operations);
        let change_set = res.storage.change_set(revision.change_set)?;
        let inherited = changes::inherited(&res.storage, task)?;
        let mut inputs =
            MergeInputs::new(&history, &change_set.operations, &change_set).on(inherited.as_ref());
        inputs.assumed.push(before);
        let merged = inputs.merge(task.id())?;
        let found = |at: &RepoPath| {
            operations::find(&before.operations, at)
                .map_or_else(|| present.version(at), |it| it.new)
        };
        let fits = merged.conflicts.is_empty()
            && merged.operations.iter().all(|it| found(&it.at) == it.old)
            && change_set.operations.iter().all(|it| found(&it.at) == history.expected(&it.at));
        Ok(fits.then_some(Self { history, theirs: change_set.operations, merged }))
    }
}
