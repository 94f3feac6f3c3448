//! The right to read the workspace as a whole, or to write it. Whoever takes it first brings the
//! ledger into line with what the last landing did.

use std::sync::Arc;

use iop_overlay::gc::Sweep;
use iop_overlay::{Error, Fault, RepoPath, Result, Snapshot, disk, pin};

use crate::land::{self, Choice, Item, ItemState, Landing, Outcome};
use crate::ledger::{LandingRecord, Survive};
use crate::lock::Lock;
use crate::observer::Update;
use crate::resources::Resources;
use crate::storage::SharedLock;
use crate::task::{InheritedChanges, Pin, TaskEvent, TaskKey, some_of};
use crate::{collect, views};

/// What a landing, or its recovery, left.
#[derive(Debug, Clone, serde::Serialize)]
pub struct SettledLanding {
    pub task: String,
    pub outcome: Outcome,
    pub items: Vec<Item>,
}

pub struct WorkspaceLock<'a> {
    pub res: &'a Resources,
    /// What recovery found.
    pub recovered: Option<SettledLanding>,
    _lock: Lock,
}

/// Whether a pin failed, or left something out, for want of disk space.
fn lacks_room(pinned: &Result<Snapshot>) -> bool {
    match pinned {
        Ok(snapshot) => snapshot.about.left_out.iter().any(|it| it.reason.ends_with("free disk")),
        Err(error) => error.message.to_lowercase().contains("no space left"),
    }
}

impl<'a> WorkspaceLock<'a> {
    pub fn take(res: &'a Resources) -> Result<Self> {
        let lock = Lock::wait(&res.storage.lock_path(SharedLock::Workspace))?;
        let mut locked = Self { res, recovered: None, _lock: lock };
        locked.recovered = locked.recover()?;
        Ok(locked)
    }

    /// Pins the workspace as it is now. The snapshot is safe from gc while it is held.
    pub fn pin(&self, options: &pin::Options) -> Result<(Pin, Arc<Snapshot>)> {
        self.pin_from(options, None)
    }

    /// As [`Self::pin`], with the source of a revision if one is given.
    pub fn pin_from(
        &self,
        options: &pin::Options,
        revision: Option<&str>,
    ) -> Result<(Pin, Arc<Snapshot>)> {
        self.pin_only(options, revision).inspect(|_| self.collect_if_due())
    }

    /// Follows each pin, so that state is bounded without anyone asking.
    pub fn collect_if_due(&self) {
        if let Err(error) = collect::if_due(self.res) {
            self.res.observer.notice(format!("cannot free old state: {error}"));
        }
    }

    /// As [`Self::pin_from`], for a caller that has a better moment for [`Self::collect_if_due`].
    pub fn pin_only(
        &self,
        options: &pin::Options,
        revision: Option<&str>,
    ) -> Result<(Pin, Arc<Snapshot>)> {
        let (res, _span) = (self.res, tracing::debug_span!("pin").entered());
        self.require_own_tree()?;
        self.require_reconciled()?;
        let mut options = options.clone();
        let hidden = res.rulebook.preferences.hide.iter().filter(|it| !options.hide.contains(it));
        options.hide.extend(hidden.cloned().collect::<Vec<_>>());
        options.hide.extend(iop_guard::DAEMON_ADDRESSES.iter().map(ToString::to_string));
        options.outside = crate::sandbox::environments_to_pin(res, &options.scope);

        let (progress, started) = (Arc::default(), std::time::Instant::now());
        res.observer.tell(Update::Pinning(&progress));
        let take = || match revision {
            Some(revision) => pin::pin_revision(&res.storage.state, &options, &progress, revision),
            None => pin::pin(&res.storage.state, &options, &progress),
        };
        let mut pinned = take();
        if lacks_room(&pinned) {
            let mut sweep = Sweep::new(false);
            let collected = collect::collect(res, collect::Thoroughness::ForRoom, &mut sweep);
            if collected.is_ok() && sweep.freed.contains_key("packs") {
                pinned = take();
            }
        }
        disk::take_ballast(&res.storage.state);
        res.observer.tell(Update::Pinned(pinned.as_ref().ok(), started.elapsed()));
        let snapshot = res.storage.share(pinned?);
        tracing::debug!(snapshot = %snapshot.id.short(), took = ?started.elapsed(), "pinned");
        let landing = res.ledger.read(|rows| rows.last_landing())?;
        Ok((Pin { snapshot: snapshot.id, landing }, snapshot))
    }

    /// Refuses to touch another working tree that now stands in the place of this state's.
    pub fn require_own_tree(&self) -> Result<()> {
        let root = self.res.root.display();
        match self.res.orphaned {
            false => Ok(()),
            true => Err(Error::of(Fault::Refused, format!("the working tree of this state has left {root}"))
                .hint("if it has moved, run `iop-agent status` there; if not, `task diff ID` saves a task's work")),
        }
    }

    /// Settles the landing that a crash interrupted, if there is one.
    fn recover(&self) -> Result<Option<SettledLanding>> {
        if self.res.orphaned {
            return Ok(None);
        }
        let Some(landing) = land::recover(&self.res.storage.state.landing())? else {
            return Ok(None);
        };
        let landing = self.settle(landing)?;
        let task = &landing.task;
        self.res.observer.notice(match landing.outcome {
            Outcome::Landed => format!("finished the interrupted landing of {task}"),
            Outcome::ReconcileRequired => {
                format!("the interrupted landing of {task} needs your word")
            }
            _ => format!("rolled back the interrupted landing of {task}"),
        });
        Ok(Some(landing))
    }

    /// Records a landing, and only then lets go of its journal.
    pub fn settle(&self, landing: Landing) -> Result<SettledLanding> {
        let res = self.res;
        let those = |state: ItemState| -> Vec<RepoPath> {
            landing.items.iter().filter(|it| it.state == state).map(|it| it.at.clone()).collect()
        };
        let (waiting, mut skipped) =
            (those(ItemState::ReconcileRequired), those(ItemState::Skipped));
        skipped.sort();
        let records = LandingRecord::in_tag(&landing.tag)?;
        let task = some_of(&Vec::from_iter(records.iter().map(|it| &it.task)));
        let mut landed = Vec::new();
        for mut record in records.into_iter().filter(|_| landing.outcome == Outcome::Landed) {
            let operations = res.storage.change_set(record.change_set)?.operations;
            let is_own = |at: &&RepoPath| crate::operations::find(&operations, at).is_some();
            record.skipped = skipped.iter().filter(is_own).cloned().collect();
            // Worked out before the transaction, since it writes a change set.
            let inherited = if record.undo { None } else { self.landed_in_view(&record.task)? };
            landed.push((record, operations, inherited));
        }
        res.ledger.write(Survive::PowerCut, |rows| {
            rows.set("unreconciled", &waiting)?;
            for (record, operations, inherited) in landed {
                let key = &record.task;
                if rows.record(&record, &operations)? {
                    let event = match record.undo {
                        true => {
                            TaskEvent::Undone { earlier_remains: !rows.standing(key)?.is_empty() }
                        }
                        false => TaskEvent::Landed { inherited },
                    };
                    rows.append(key, event)?;
                }
            }
            Ok(())
        })?;
        for saved in landing.items.iter().flat_map(|item| &item.saved) {
            res.observer.notice(format!("your version of a file is saved as {}", saved.display()));
        }
        let (outcome, items) = (landing.outcome.clone(), landing.items.clone());
        landing.finish().map(|()| SettledLanding { task, outcome, items })
    }

    /// What a task's view holds that has now landed, so that later edits there count from it.
    fn landed_in_view(&self, key: &TaskKey) -> Result<Option<InheritedChanges>> {
        let (storage, task) = (&self.res.storage, self.res.ledger.task(key)?);
        let Some(revision) = task.revision() else { return Ok(None) };
        let view = views::find(storage, key)?;
        let view = view.map(|it| (it.record.snapshot, it.record.origin().to_owned()));
        let kept = task.starting_checkpoint().map(|it| (it.pin.snapshot, it.origin.clone()));
        let Some((_, origin)) = view.or(kept).filter(|it| it.0 == revision.base.snapshot) else {
            return Ok(None);
        };
        let change_set = match task.inherited_in(&origin) {
            Some(_) if task.is_finished() => return Ok(task.inherited.clone()),
            earlier => storage.composed(earlier, revision.change_set)?,
        };
        Ok(Some(InheritedChanges { change_set, layer: Some(origin) }))
    }

    /// Refuses to go on while a file waits for the user's word.
    pub fn require_reconciled(&self) -> Result<()> {
        match self.res.ledger.read(|rows| rows.unreconciled())? {
            waiting if waiting.is_empty() => Ok(()),
            waiting => {
                Err(Error::new(format!("a landing left {} reconcile-required", some_of(&waiting)))
                    .hint("run `iop-agent integrate recover`"))
            }
        }
    }

    /// Takes the user's word on some reconcile-required files, and recovers again.
    pub fn reconcile(&mut self, choices: &[(RepoPath, Choice)]) -> Result<()> {
        self.require_own_tree()?;
        for (at, choice) in choices {
            land::reconcile(&self.res.storage.state.landing(), at, *choice)?;
        }
        if !choices.is_empty() {
            self.recovered = self.recover()?;
        }
        Ok(())
    }
}
