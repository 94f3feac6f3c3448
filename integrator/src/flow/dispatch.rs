//! Adding tasks, and giving those that are ready their snapshot and ordinals.

use std::collections::HashSet;

use iop_overlay::{Result, pin};

use crate::ledger::{Rows, Survive};
use crate::presence::Presence;
use crate::rules;
use crate::run::Run;
use crate::spec::{Overrides, Spec};
use crate::task::{TaskEvent, TaskKey};
use crate::workspace_lock::WorkspaceLock;

/// Enters a run, adds tasks to it in plan order, and dispatches those that wait for nothing.
/// `first` is part of the same transaction, so after an error nothing has changed. `deferred` tasks
/// get no ordinal until they are submitted.
pub fn add(
    locked: &WorkspaceLock,
    run: &Run,
    specs: Vec<Spec>,
    overrides: &Overrides,
    options: &pin::Options,
    deferred: bool,
    first: impl FnOnce(&Rows) -> Result<()>,
) -> Result<Vec<TaskKey>> {
    let res = locked.res;
    let as_run = specs.iter().map(|spec| overrides.lay_over(spec.clone()));
    res.host.admit(as_run, &options.scope, &res.storage.state)?;
    res.ledger.read(|rows| super::other_revision::admit(rows, &specs, overrides))?;
    // Tasks that were ready before these came get the earlier ordinals.
    if !specs.is_empty() {
        ready(locked)?;
    }
    let pin = (!specs.is_empty())
        .then(|| locked.pin_from(options, overrides.from.as_deref()))
        .transpose()?;
    let ids: HashSet<_> = specs.iter().map(|spec| spec.id.clone()).collect();
    let outside: HashSet<_> =
        specs.iter().flat_map(Spec::predecessors).filter(|it| !ids.contains(*it)).collect();
    let (mut presence, mut absent) = (Presence::new(&res.ledger), HashSet::new());
    for id in outside {
        for task in res.ledger.read(|rows| rows.namesakes(id))? {
            absent.extend(presence.is_absent(&task)?.then(|| task.key.clone()));
        }
    }
    res.ledger.write(Survive::PowerCut, |rows| {
        rows.enter_run(run)?;
        first(rows)?;
        let mut keys = Vec::new();
        for spec in specs {
            let key = |id: &String| match ids.contains(id) {
                true => rows.key_in(run.number, id),
                false => rows.predecessor(run.number, id),
            };
            let predecessors: Vec<_> = spec.predecessors().map(key).collect::<Result<_>>()?;
            let mut is_ready = true;
            for key in &predecessors {
                is_ready &=
                    rows.find(key)?.is_some_and(|it| it.has_landed()) && !absent.contains(key);
            }
            let key = rows.add(run.number, spec, overrides, predecessors, options)?.key.clone();
            if let Some((pin, _)) = pin.as_ref().filter(|_| is_ready) {
                rows.append(&key, TaskEvent::Dispatched { pin: *pin, deferred, inherited: None })?;
            }
            keys.push(key);
        }
        Ok(keys)
    })
}

/// Dispatches the tasks whose last predecessor has landed. It comes after each landing and before
/// the next, so a crash between the two changes no snapshot and no ordinal. Returns the absent
/// predecessors that keep others waiting.
pub fn ready(locked: &WorkspaceLock) -> Result<HashSet<TaskKey>> {
    let (ledger, mut ready, mut absent) = (&locked.res.ledger, Vec::new(), HashSet::new());
    super::stack::dispatch(locked)?;
    let mut presence = Presence::new(ledger);
    for task in ledger.read(|rows| rows.ready())? {
        let lacking = presence.absent_predecessors(&task)?;
        if lacking.is_empty() && ledger.read(|rows| rows.unlanded_predecessors(&task))?.is_empty() {
            ready.push(rules::refresh_locked(locked, task)?);
        }
        absent.extend(lacking);
    }
    while let Some(options) = ready.first().map(|task| task.options.clone()) {
        let batch: Vec<_> = ready.extract_if(.., |task| task.options == options).collect();
        let (pin, _snapshot) = locked.pin(&options)?;
        ledger.write(Survive::PowerCut, |rows| {
            batch.iter().try_for_each(|task| {
                let event = match task.revision() {
                    None => TaskEvent::Dispatched { pin, deferred: false, inherited: None },
                    // A shard has done its work already.
                    Some(_) => TaskEvent::Released,
                };
                rows.append(&task.key, event).map(drop)
            })
        })?;
    }
    Ok(absent)
}
