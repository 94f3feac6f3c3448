//! Reading a situation from the ledger, the locks and the disk. It writes and locks nothing.

use std::collections::HashSet;

use iop_overlay::Result;

use super::situation::Situation;
use crate::ledger::{Ledger, Rows};
use crate::lock::Lock;
use crate::presence::Presence;
use crate::storage::{SharedLock, Storage};
use crate::task::{Task, TaskKey};

/// Which finished tasks a situation has.
#[derive(Clone, Copy)]
pub enum Selection<'a> {
    /// Those of the last run, those that have changed since it began, and these.
    Current(&'a [TaskKey]),
    All,
}

pub fn survey(ledger: &Ledger, storage: &Storage, selection: Selection) -> Result<Situation> {
    let mut situation = Situation::default();
    ledger.read(|rows| {
        let (last, mut tasks) = (rows.last_run()?, Vec::new());
        match selection {
            Selection::All => tasks = rows.tasks()?,
            Selection::Current(more) => {
                tasks.extend(rows.current(last)?);
                let known: HashSet<_> = tasks.iter().map(|it| it.key.clone()).collect();
                for key in more.iter().filter(|key| !known.contains(key)) {
                    tasks.extend(rows.find(key)?);
                }
            }
        }
        take_in(rows, &mut situation, tasks)?;
        situation.shadowed = rows.shadowed()?.into_iter().collect();
        Ok(())
    })?;
    let (mut presence, mut absent) = (Presence::new(ledger), HashSet::new());
    for task in situation.tasks() {
        absent.extend(presence.is_absent(task)?.then(|| task.key.clone()));
    }
    let claimed =
        situation.tasks().iter().filter(|it| it.is_automatic() && storage.is_claimed(&it.key));
    situation.claimed = claimed.map(|task| task.key.clone()).collect();
    situation.absent = absent;
    situation.draining = Lock::is_held(&storage.lock_path(SharedLock::Queue));
    situation.scheduling = Lock::is_shared(&storage.lock_path(SharedLock::Scheduling));
    Ok(situation)
}

/// Adds tasks, with the predecessors and the tries of the unfinished, and reads the queue's own state.
pub(super) fn take_in(rows: &Rows, situation: &mut Situation, tasks: Vec<Task>) -> Result<()> {
    let unfinished = tasks.iter().filter(|task| !task.is_finished());
    let mut named: HashSet<_> = unfinished
        .flat_map(|task| [task.predecessors.clone(), task.tries.clone()].concat())
        .collect();
    situation.absorb(tasks);
    named.retain(|key| situation.task(key).is_none());
    situation.absorb(named.iter().map(|key| rows.task(key)).collect::<Result<Vec<_>>>()?);
    situation.background.extend(named);
    (situation.paused, situation.unreconciled) = (rows.is_paused()?, rows.unreconciled()?);
    Ok(())
}
