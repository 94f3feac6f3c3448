//! Freeing the stored data that nothing needs. The caller holds the workspace lock.

use std::collections::HashSet;
use std::time::Duration;

use iop_overlay::gc::Sweep;
use iop_overlay::{Hash, Result, Snapshot, View};

use crate::kept::{self, KeepLimits};
use crate::ledger::{Ledger, Survive};
use crate::lock::Lock;
use crate::resources::Resources;
use crate::storage::{SharedLock, Storage};
use crate::task::{Pin, Task, now};
use crate::views;

/// How long a finished task keeps its change sets, logs and checkpoint.
pub const KEPT_FOR: Duration = Duration::from_hours(14 * 24);
/// This many new snapshots set off a collection.
const NEW_SNAPSHOTS: usize = 4;

pub fn is_older(task: &Task, age: Duration) -> bool {
    now().saturating_sub(task.since) >= age.as_secs()
}

/// How far a collection goes with what finished tasks keep.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Thoroughness {
    /// It spares the costly parts unless they are due.
    Routine,
    /// The user asked, and said how long finished tasks keep anything.
    Asked(Duration),
    /// Live work lacks room, so every large ignored path goes.
    ForRoom,
}

pub fn if_due(res: &Resources) -> Result<()> {
    let (survivors, last): (usize, u64) = res.ledger.read(|rows| rows.setting("collected"))?;
    let snapshots = iop_overlay::gc::snapshots(&res.storage.state)?.len();
    // A collection reads every snapshot that survives, so many of those make it rarer.
    let new = NEW_SNAPSHOTS.max(survivors / 4);
    if snapshots >= survivors + new || snapshots > 1 && now() >= last + 24 * 3600 {
        collect(res, Thoroughness::Routine, &mut Sweep::new(false))?;
    }
    Ok(())
}

/// The `hide` patterns of the last pin, which has its plan's too, unless the settings have more now.
fn hidden(res: &Resources) -> Vec<String> {
    let wanted = &res.rulebook.preferences.hide;
    let pinned =
        last_hidden(&res.storage).filter(|pinned| wanted.iter().all(|it| pinned.contains(it)));
    pinned.unwrap_or_else(|| wanted.clone())
}

fn last_hidden(storage: &Storage) -> Option<Vec<String>> {
    Some(storage.snapshot(Snapshot::latest(&storage.state)?).ok()?.about.hide.clone())
}

/// Whether the newest snapshot, which is never freed, may hold what the settings hide now.
pub fn latest_shows_hidden(res: &Resources) -> bool {
    last_hidden(&res.storage).is_some_and(|pinned| pinned != hidden(res))
}

pub fn collect(res: &Resources, how: Thoroughness, sweep: &mut Sweep) -> Result<()> {
    let (ledger, storage) = (&res.ledger, &res.storage);
    let (state, _span) = (&storage.state, tracing::debug_span!("collect", ?how).entered());
    let kept_for = if let Thoroughness::Asked(age) = how { age } else { KEPT_FOR };
    // Reading every task costs, as does measuring what they keep, and all that ages slowly.
    let last: u64 = ledger.read(|rows| rows.setting("expired"))?;
    let is_thorough = how != Thoroughness::Routine || now() >= last + 3600;
    let hide = hidden(res);
    let (limit, is_exceeded) = kept::allowance(res)?;
    let large = (is_thorough || is_exceeded).then_some(if how == Thoroughness::ForRoom {
        0
    } else {
        limit
    });
    let is_asked = matches!(how, Thoroughness::Asked(_));
    let too_old = kept::trim(res, &KeepLimits { kept_for, large, hide: &hide, is_asked }, sweep)?;
    sweep.erase = !hide.is_empty();

    // Before the ledger is read: whoever is about to record one of these holds it open.
    let unheld = iop_overlay::gc::unheld_snapshots(state)?;
    let unheld_checkpoints = iop_overlay::gc::unheld_checkpoints(state)?;
    let mut keepers = ledger.read(|rows| rows.with_checkpoints())?;
    keepers.retain(|task| !too_old.contains(&task.number));
    let checkpoints = || keepers.iter().flat_map(|task| &task.checkpoints);
    let cached_for = if how == Thoroughness::ForRoom { Duration::ZERO } else { kept_for };
    let cached = crate::cache::checkpoints(res, cached_for, &hide)?;
    let roots: HashSet<_> = checkpoints().map(|it| it.id).chain(cached).collect();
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
    sweep.layers(state, &views)?;
    sweep.checkpoints(state, unheld_checkpoints, &roots)?;
    let survivors = sweep.store(state, unheld, &needed)?;

    if is_thorough {
        if !sweep.dry_run {
            iop_guard::sweep_scratch_links();
        }
        // A view that is made from a checkpoint merges with all that has landed since.
        pins.extend(checkpoints().map(|it| it.pin));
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
            let inherited = task.checkpoints.iter().flat_map(|it| &it.inherited);
            change_sets.extend(inherited.chain(&task.inherited).map(|it| it.change_set));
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
