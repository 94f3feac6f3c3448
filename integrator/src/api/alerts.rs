//! Telling the observer that a run has ended.

use std::collections::BTreeSet;

use iop_overlay::Result;

use crate::alert::Alert;
use crate::observer::Update;
use crate::resources::Resources;
use crate::task::TaskKey;

/// Of the runs that these tasks belong to. With `only_finished`, a run that still has work is left out.
pub fn runs_ended(res: &Resources, keys: &[TaskKey], ended: &Result<()>, only_finished: bool) {
    let read = res.ledger.read(|rows| {
        let tasks = keys.iter().map(|key| rows.task(key)).collect::<Result<Vec<_>>>()?;
        let heard = tasks.iter().filter(|it| it.spec.notify.is_some());
        let runs: BTreeSet<_> = heard.map(|it| it.run).collect();
        runs.into_iter().map(|run| rows.tasks_of(run)).collect::<Result<Vec<_>>>()
    });
    // Whoever stopped it is there already.
    for mut tasks in read.into_iter().flatten().filter(|_| !res.host.is_stopped()) {
        tasks.retain(|it| it.try_of.is_none());
        if !only_finished || tasks.iter().all(|it| it.is_finished()) {
            res.observer.tell(Update::Alert(Alert::RunEnded {
                tasks: &tasks,
                error: ended.as_ref().err(),
            }));
        }
    }
}
