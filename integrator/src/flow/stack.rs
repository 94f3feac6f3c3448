//! Stacked tasks: each starts on the frozen work of the task below, before that has landed.

use iop_overlay::{ChangeSet, Result};

use super::changes::{self, ViewChanges};
use crate::ledger::Survive;
use crate::resources::Resources;
use crate::task::{InheritedChanges, Pin, Task, TaskCheckpoint, TaskEvent};
use crate::workspace_lock::WorkspaceLock;
use crate::{kept, rules, views};

/// What a stacked task stands on.
pub struct Footing {
    pub below: Task,
    pub pin: Pin,
    /// From that snapshot to the last revision of the task below, with all that this stands on.
    pub work: ChangeSet,
}

impl Footing {
    /// `None` once the task below has finished, since the workspace is then all there is to stand on.
    pub fn of(res: &Resources, task: &Task) -> Result<Option<Self>> {
        let below = task.below().map(|key| res.ledger.task(key)).transpose()?;
        let Some(below) = below.filter(|it| !it.is_finished()) else { return Ok(None) };
        let revision = below.exportable().ok_or_else(|| {
            let hint =
                format!("{} can stand on it once it is submitted and passes its gate", task.id());
            below.refusal("has no frozen work").hint(hint)
        })?;
        let (pin, inherited) = (revision.base, changes::inherited(&res.storage, &below)?);
        let work = res.storage.composed(inherited.map(|it| it.hash), revision.change_set)?;
        Ok(Some(Self { work: res.storage.change_set(work)?, below, pin }))
    }

    /// That a view which began as `layer` holds this.
    pub fn event(&self, layer: Option<String>) -> TaskEvent {
        let inherited = Some(InheritedChanges { change_set: self.work.hash, layer });
        TaskEvent::Stacked { on: self.below.revision().map(|it| it.change_set), inherited }
    }
}

/// Dispatches the stacked tasks whose footing is there. It comes before every landing, so what a
/// task starts on does not depend on how soon the one below lands.
pub fn dispatch(locked: &WorkspaceLock) -> Result<()> {
    let res = locked.res;
    for task in res.ledger.read(|rows| rows.stackable())? {
        let has_footing = task.below().map(|key| res.ledger.task(key)).transpose()?;
        if task.dispatched.is_some() || has_footing.is_none_or(|it| it.exportable().is_none()) {
            continue;
        }
        let task = rules::refresh_locked(locked, task)?;
        let Some(footing) = Footing::of(res, &task)? else { continue };
        // Without it the view is made from the change set, and only the caches are colder.
        let frozen = frozen_view(res, &task, &footing).unwrap_or_default();
        res.ledger.write(Survive::PowerCut, |rows| {
            let (key, pin) = (&task.key, footing.pin);
            rows.append(key, TaskEvent::Dispatched { pin, deferred: false, inherited: None })?;
            rows.append(key, footing.event(None))?;
            let Some((checkpoint, _sealed)) = &frozen else { return Ok(()) };
            let (from, checkpoint) = (footing.below.full_name(), checkpoint.clone().into());
            rows.append(key, TaskEvent::Forked { from, checkpoint }).map(drop)
        })?;
    }
    Ok(())
}

/// A checkpoint of the view below, if that still holds just its revision.
fn frozen_view(
    res: &Resources,
    task: &Task,
    footing: &Footing,
) -> Result<Option<(TaskCheckpoint, iop_overlay::layer::Checkpoint)>> {
    let below = &footing.below;
    let view = views::enter(res, &below.key)?;
    let sealed = view.seal()?;
    let holds = ViewChanges::read(&res.storage, below, &view)?.hash();
    if below.revision().is_none_or(|it| it.change_set != holds)
        || task.spec.isolation != below.spec.isolation
    {
        return Ok(None);
    }
    let mut checkpoint = kept::describe(below, &view, "below".into(), &sealed)?;
    let layer = Some(checkpoint.origin.clone());
    checkpoint.inherited = Some(InheritedChanges { change_set: footing.work.hash, layer });
    // The work below may have changed what a setup installs.
    (checkpoint.synced, checkpoint.set_up) = (None, Vec::new());
    Ok(Some((checkpoint, sealed)))
}
