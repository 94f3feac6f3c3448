//! Freeing the state that nothing needs.

use std::collections::HashSet;
use std::time::Duration;

use iop_overlay::gc::Sweep;
use iop_overlay::{Hash, Result, View};

use crate::flow::SYNCING;
use crate::ledger::Survive;
use crate::lock::Lock;
use crate::task::{Pin, State, Task, now};
use crate::workspace::{Locked, Workspace};

/// How long a finished task keeps its change sets, logs and evidence.
pub const KEPT_FOR: Duration = Duration::from_secs(14 * 24 * 3600);
/// This many new snapshots set off a collection.
const NEW_SNAPSHOTS: usize = 4;

const CHANGES_LOCK: &str = "changes.lock";

fn is_older(task: &Task, age: Duration) -> bool {
    now().saturating_sub(task.since) >= age.as_secs()
}

impl Workspace {
    /// Keeps gc off change sets, from the writing of one until the ledger knows of it. The
    /// workspace lock does that too.
    pub(crate) fn hold_change_sets(&self) -> Result<Lock> {
        Lock::share(&self.state.dir.join(CHANGES_LOCK))
    }

    /// Frees all that nothing needs. `kept_for` is how long finished tasks keep their evidence.
    pub fn gc(&self, kept_for: Duration, dry_run: bool) -> Result<Sweep> {
        let mut sweep = Sweep::new(dry_run);
        if !self.writable {
            return Ok(sweep);
        }
        self.end_views(&mut sweep)?;
        if !dry_run && let Some(_turn) = Lock::take(&self.queue_lock_path())? {
            self.sweep_candidates()?;
        }
        self.lock()?.collect(kept_for, &mut sweep)?;
        Ok(sweep)
    }

    /// Ends the views of finished tasks, and of those that have outstayed `retention`.
    pub fn end_views(&self, sweep: &mut Sweep) -> Result<()> {
        if let Err(error) = View::sweep_remains(&self.state, sweep) {
            self.notice(error.to_string());
        }
        for view in View::all(&self.state)? {
            let id = view.name.strip_prefix(SYNCING).unwrap_or(&view.name);
            let Some(task) = self.ledger.read(|rows| rows.find(id))? else { continue };
            let idle = matches!(task.state, State::Blocked | State::Open) || task.newer_edits;
            let expired = idle
                && self
                    .preferences
                    .retention
                    .is_some_and(|age| is_older(&task, age) && view.is_idle_for(age));
            if self.is_claimed(id) || !(expired || task.state.is_finished() || id != view.name) {
                continue;
            }
            let size = view.disk_use();
            let ended = match task.state {
                _ if sweep.dry_run => Ok(()),
                _ if id != view.name => {
                    self.claim(id).and_then(|it| it.map_or(Ok(()), |_claim| view.remove()))
                }
                State::Landed if !expired => self.retire(id),
                _ => self.discard(id).map(drop),
            };
            match ended {
                Err(error) => self.notice(format!("the view of {id} stays: {error}")),
                Ok(()) if sweep.dry_run && task.newer_edits && !expired => {}
                Ok(()) if sweep.dry_run || !view.dir().exists() => sweep.count("views", size),
                Ok(()) => {}
            }
            if expired && !sweep.dry_run && !view.dir().exists() {
                self.notice(format!(
                    "discarded {id}: it was untouched for longer than `retention`"
                ));
            }
        }
        Ok(())
    }
}

impl Locked<'_> {
    /// Called with each pin, so that state is bounded without anyone asking.
    pub(crate) fn collect_if_due(&self) -> Result<()> {
        let (survivors, last): (usize, u64) = self.ledger.read(|rows| rows.setting("collected"))?;
        let snapshots = iop_overlay::gc::snapshots(&self.state)?.len();
        if snapshots >= survivors + NEW_SNAPSHOTS || snapshots > 1 && now() >= last + 24 * 3600 {
            self.collect(KEPT_FOR, &mut Sweep::new(false))?;
        }
        Ok(())
    }

    fn collect(&self, kept_for: Duration, sweep: &mut Sweep) -> Result<()> {
        // Locked before the ledger is read: whoever is about to record a snapshot holds it open.
        let unheld = iop_overlay::gc::unheld_snapshots(&self.state)?;
        let views = View::all(&self.state)?;
        let unfinished = self.ledger.read(|rows| rows.unfinished())?;
        let mut pins: Vec<(Hash, u64)> =
            views.iter().map(|it| (it.record.snapshot, it.record.mark)).collect();
        for task in &unfinished {
            let of_revision = task.revision().map(|it| [it.base, it.seen]);
            let needed = of_revision
                .into_iter()
                .flatten()
                .chain(task.dispatched.filter(|_| of_revision.is_none()));
            pins.extend(needed.map(|pin| (pin.snapshot, pin.landing)));
        }
        // What a partial import was made on, for the shards that are still to come.
        let bases: Vec<Pin> = self.ledger.read(|rows| rows.setting("import bases"))?;
        pins.extend(bases.iter().map(|pin| (pin.snapshot, pin.landing)));
        let needed: HashSet<Hash> = pins.iter().map(|pin| pin.0).collect();
        let survivors = sweep.store(&self.state, unheld, &needed)?;
        sweep.layers(&self.state, &views)?;

        // Reading every task costs, and evidence ages slowly.
        let last: u64 = self.ledger.read(|rows| rows.setting("expired"))?;
        if kept_for != KEPT_FOR || sweep.dry_run || now() >= last + 3600 {
            self.expire(kept_for, pins.iter().map(|pin| pin.1).min(), sweep)?;
        }
        match sweep.dry_run {
            true => Ok(()),
            false => {
                self.ledger.write(Survive::Crash, |rows| rows.set("collected", &(survivors, now())))
            }
        }
    }

    /// Landings after `needed_after` are part of some task's merge, and stay.
    fn expire(
        &self,
        kept_for: Duration,
        needed_after: Option<u64>,
        sweep: &mut Sweep,
    ) -> Result<()> {
        let no_writers = Lock::take(&self.state.dir.join(CHANGES_LOCK))?;
        if no_writers.is_none() || !self.unreconciled()?.is_empty() {
            return Ok(());
        }
        let (tasks, landings) = self.ledger.read(|rows| Ok((rows.tasks()?, rows.landings(0)?)))?;
        let (mut expired, mut change_sets) = (HashSet::new(), HashSet::new());
        for task in &tasks {
            let done =
                task.state.is_finished() && is_older(task, kept_for) && !self.is_claimed(task.id());
            if done && self.view(task.id())?.is_none() {
                sweep.remove("logs and evidence", &self.task_dir(task.id()))?;
                expired.insert(task.id());
            } else {
                change_sets.extend(task.revisions.iter().map(|it| it.change_set));
                change_sets.extend(task.prior.as_ref().map(|it| it.change_set));
            }
        }
        let (old, kept): (Vec<_>, Vec<_>) = landings.iter().partition(|landing| {
            expired.contains(&*landing.task)
                && needed_after.is_none_or(|after| landing.number <= after)
        });
        change_sets.extend(kept.iter().map(|landing| landing.change_set));
        if !sweep.dry_run {
            self.ledger.write(Survive::PowerCut, |rows| {
                old.iter().try_for_each(|landing| rows.forget_landing(landing))?;
                expired.iter().try_for_each(|id| rows.forget_receipts(id))?;
                rows.set("expired", &now())
            })?;
        }
        sweep.change_sets(&self.state, &change_sets)
    }
}
