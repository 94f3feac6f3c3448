//! Freeing the stored data that nothing needs. The caller holds the workspace lock.

use std::collections::HashSet;
use std::time::Duration;

use iop_overlay::gc::Sweep;
use iop_overlay::{Hash, Result, View};

use crate::ledger::{Ledger, Survive};
use crate::lock::Lock;
use crate::storage::{SharedLock, Storage};
use crate::task::{Pin, Task, now};
use crate::views;

/// How long a finished task keeps its change sets, logs and evidence.
pub const KEPT_FOR: Duration = Duration::from_secs(14 * 24 * 3600);
/// This many new snapshots set off a collection.
const NEW_SNAPSHOTS: usize = 4;

pub fn is_older(task: &Task, age: Duration) -> bool {
    now().saturating_sub(task.since) >= age.as_secs()
}

/// Called with each pin, so that state is bounded without anyone asking.
pub fn if_due(ledger: &Ledger, storage: &Storage) -> Result<()> {
    let (survivors, last): (usize, u64) = ledger.read(|rows| rows.setting("collected"))?;
    let snapshots = iop_overlay::gc::snapshots(&storage.state)?.len();
    if snapshots >= survivors + NEW_SNAPSHOTS || snapshots > 1 && now() >= last + 24 * 3600 {
        collect(ledger, storage, KEPT_FOR, &mut Sweep::new(false))?;
    }
    Ok(())
}

pub fn collect(
    ledger: &Ledger,
    storage: &Storage,
    kept_for: Duration,
    sweep: &mut Sweep,
) -> Result<()> {
    let (state, _span) = (&storage.state, tracing::debug_span!("collect").entered());
    // Locked before the ledger is read: whoever is about to record a snapshot holds it open.
    let unheld = iop_overlay::gc::unheld_snapshots(state)?;
    let views = View::all(state)?;
    let unfinished = ledger.read(|rows| rows.unfinished())?;
    let mut pins: Vec<Pin> = views.iter().map(views::pin_of).collect();
    for task in &unfinished {
        match task.revision() {
            Some(revision) => pins.extend([revision.base, revision.seen]),
            None => pins.extend(task.dispatched),
        }
    }
    // What a partial import was made on, for the shards that are still to come.
    pins.extend(ledger.read(|rows| rows.setting::<Vec<Pin>>("import bases"))?);
    let needed: HashSet<Hash> = pins.iter().map(|pin| pin.snapshot).collect();
    let survivors = sweep.store(state, unheld, &needed)?;
    sweep.layers(state, &views)?;

    // Reading every task costs, and evidence ages slowly.
    let last: u64 = ledger.read(|rows| rows.setting("expired"))?;
    if kept_for != KEPT_FOR || sweep.dry_run || now() >= last + 3600 {
        // An unfinished run's checks are told from the landings since it began.
        let runs: HashSet<u64> = unfinished.iter().map(|task| task.run).collect();
        let runs = runs.into_iter().map(|run| Ok(ledger.read(|rows| rows.run(run))?.landing));
        let after =
            runs.chain(pins.iter().map(|pin| Ok(pin.landing))).collect::<Result<Vec<_>>>()?;
        expire(ledger, storage, kept_for, after.into_iter().min(), sweep)?;
    }
    match sweep.dry_run {
        true => Ok(()),
        false => ledger.write(Survive::Crash, |rows| rows.set("collected", &(survivors, now()))),
    }
}

/// Landings after `needed_after` are part of some task's merge, and stay.
fn expire(
    ledger: &Ledger,
    storage: &Storage,
    kept_for: Duration,
    needed_after: Option<u64>,
    sweep: &mut Sweep,
) -> Result<()> {
    let no_writers = Lock::take(&storage.lock_path(SharedLock::ChangeSets))?;
    if no_writers.is_none() || !ledger.read(|rows| rows.unreconciled())?.is_empty() {
        return Ok(());
    }
    let (tasks, landings) = ledger.read(|rows| Ok((rows.tasks()?, rows.landings(0)?)))?;
    let (mut expired, mut change_sets) = (HashSet::new(), HashSet::new());
    for task in &tasks {
        let key = &task.key;
        let done = task.is_finished() && is_older(task, kept_for) && !storage.is_claimed(key);
        if done && views::find(storage, key)?.is_none() {
            sweep.remove("logs and evidence", &storage.task_dir(key))?;
            expired.insert(key);
        } else {
            change_sets.extend(task.revisions.iter().map(|it| it.change_set));
            change_sets.extend(task.inherited.as_ref().map(|it| it.change_set));
        }
    }
    let (old, kept): (Vec<_>, Vec<_>) = landings.iter().partition(|landing| {
        expired.contains(&landing.task) && needed_after.is_none_or(|after| landing.number <= after)
    });
    change_sets.extend(kept.iter().map(|landing| landing.change_set));
    if !sweep.dry_run {
        ledger.write(Survive::PowerCut, |rows| {
            old.iter().try_for_each(|landing| rows.forget_landing(landing.number))?;
            expired.iter().try_for_each(|key| rows.forget_receipts(key))?;
            rows.set("expired", &now())
        })?;
    }
    sweep.change_sets(&storage.state, &change_sets)
}
