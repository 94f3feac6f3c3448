//! The importer's side: from checked files to tasks in the queue, all or none.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use iop_overlay::{ChangeSet, Context, Error, Hash, Result, Snapshot, gc, pin};

use super::delivery::Delivery;
use super::file::Export;
use super::foundation::{PredecessorWork, ShardFoundation, ancestors};
use super::validate;
use crate::flow::{gate, start};
use crate::history::History;
use crate::ledger::{Rows, Survive};
use crate::patch::Totals;
use crate::resources::Resources;
use crate::run::Origin;
use crate::spec::{Overrides, Spec};
use crate::task::{Pin, Revision, Task, TaskEvent, TaskKey, TaskState};
use crate::workspace_lock::WorkspaceLock;

pub struct Imported {
    /// The tasks of the files, whether they were here before or not.
    pub keys: Vec<TaskKey>,
    /// How many of them are new.
    pub new: usize,
}

/// The snapshots that change sets were made on, by fingerprint.
type Bases = HashMap<Hash, (Pin, Arc<Snapshot>)>;
/// By id: each stored revision, and the work that it was made on.
type Admitted = HashMap<String, (Revision, Option<Hash>)>;

/// The delivery's files have been checked on their own. Nothing is stored before all are known to
/// fit this workspace. Without `plan`, the run is known by the plan's hash.
pub fn import(
    locked: &WorkspaceLock,
    delivery: &Delivery,
    plan: Option<&Path>,
    overrides: &Overrides,
    options: &pin::Options,
) -> Result<Imported> {
    let (res, mut known, mut new) = (locked.res, HashMap::new(), Vec::new());
    for (spec, export) in &delivery.tasks {
        let change_set = &export.change_set;
        validate::in_scope(&options.scope, &change_set.operations).at("import", &export.path)?;
        let has_it = |it: &Task| it.revisions.iter().any(|it| it.change_set == change_set.hash);
        match res.ledger.read(|rows| rows.namesakes(&spec.id))?.into_iter().find(has_it) {
            Some(task) => _ = known.insert(&spec.id, task),
            None => new.push((spec, export)),
        }
    }
    let hash = delivery.tasks.first().map(|it| it.1.header.plan).unwrap_or_default();
    let origin = plan.map_or(Origin::Line(hash), |plan| start::origin_of(&res.root, plan));
    let run = res.ledger.read(|rows| match known.values().map(|it| it.run).max() {
        Some(run) => rows.run(run),
        None => rows.newest_run(&origin)?.map_or_else(|| rows.next_run(origin.clone()), Ok),
    })?;
    for (spec, export) in &new {
        if let Some(task) = res.ledger.read(|rows| rows.in_run(run.number, &spec.id))? {
            let error = format!("{} is {} here, with other work", task.id(), task.stage());
            return Err(Error::new(error).hint("import in a fresh checkout"))
                .at("import", &export.path);
        }
    }
    let (bases, mut admitted) = admit(locked, &new, delivery, options)?;
    let keys = res.ledger.write(Survive::PowerCut, |rows| {
        rows.enter_run(&run)?;
        let specs = delivery.tasks.iter().map(|it| &it.0);
        let mut keys: HashMap<_, _> = known.iter().map(|(id, it)| (*id, it.key.clone())).collect();
        for (spec, _) in &new {
            keys.insert(&spec.id, rows.key_in(run.number, &spec.id)?);
        }
        for (spec, _) in &new {
            let key = |id: &String| {
                keys.get(id).cloned().map_or_else(|| rows.predecessor(run.number, id), Ok)
            };
            let predecessors = spec.after.iter().map(key).collect::<Result<_>>()?;
            rows.add(run.number, (*spec).clone(), overrides, predecessors, options)?;
        }
        for (spec, export) in &delivery.tasks {
            place(rows, &rows.task(&keys[&spec.id])?, export, admitted.remove(&spec.id))?;
        }
        let pins: Vec<Pin> = bases.values().map(|base| base.0).collect();
        match delivery.missing {
            Some(_) if pins.is_empty() => {}
            Some(_) => rows.set("import bases", &pins)?,
            None => rows.set("import bases", &[(); 0])?,
        }
        Ok(specs.map(|spec| keys[&spec.id].clone()).collect())
    })?;
    Ok(Imported { keys, new: new.len() })
}

/// A dependent gets its ordinal when its last predecessor lands, as it would have in a plain run.
fn place(
    rows: &Rows,
    task: &Task,
    export: &Export,
    admitted: Option<(Revision, Option<Hash>)>,
) -> Result<()> {
    let Some((revision, inherited)) = admitted else {
        // A shard that ran in this very workspace left its tasks in its own order.
        if task.dispatched.is_some() && task.state == TaskState::Queued {
            let early = rows.is_early(task)?;
            rows.append(&task.key, if early { TaskEvent::HeldBack } else { TaskEvent::Deferred })?;
        }
        return Ok(());
    };
    let blocker = gate::trespass(task, &export.change_set.operations)?;
    let task = rows.append(&task.key, TaskEvent::Imported { revision, inherited, blocker })?;
    let waits = rows.is_early(&task)? && task.is_approved(export.change_set.hash);
    if task.blocker().is_none() && !waits {
        rows.append(&task.key, TaskEvent::Released)?;
    }
    Ok(())
}

/// Checks change sets against their bases, and then stores them.
fn admit(
    locked: &WorkspaceLock,
    new: &[(&Spec, &Export)],
    delivery: &Delivery,
    options: &pin::Options,
) -> Result<(Bases, Admitted)> {
    if new.is_empty() {
        return Ok(Default::default());
    }
    let (res, present) = (locked.res, locked.pin(options)?);
    let bases = bases(res, &present)?;
    let scratch = tempfile::tempdir_in(res.storage.state.scratch())?;
    let mut foundations =
        ShardFoundations { res, delivery, dir: scratch.path(), made: HashMap::new() };
    let mut used = Bases::new();
    for (spec, Export { path, change_set, .. }) in new {
        let base = bases.get(&change_set.base);
        let base = base.ok_or_else(|| foreign(change_set, &present.1)).at("import", path)?;
        used.insert(change_set.base, base.clone());
        let mut history = History::between(&res.ledger, &res.storage, base.0, base.0)?;
        let inherited = foundations.of(spec, base.0).at("import", path)?;
        inherited.inspect(|inherited| history.assume(&inherited.operations));
        validate::on_tree(&history, &change_set.operations).at("import", path)?;
    }
    let mut admitted = HashMap::new();
    for (spec, Export { change_set, .. }) in new {
        let inherited = foundations.made.get(&spec.id);
        for part in inherited.into_iter().chain([change_set]) {
            part.copy_into(&res.storage.state.change_sets())?;
        }
        let revision = Revision {
            change_set: change_set.hash,
            base: used[&change_set.base].0,
            seen: present.0,
            totals: Totals::of(&change_set.operations, change_set)?,
            left_out: Vec::new(),
            generation: None,
        };
        admitted.insert(spec.id.clone(), (revision, inherited.map(|it| it.hash)));
    }
    Ok((used, admitted))
}

/// The workspace as it is now, and the kept snapshots of the same repositories.
fn bases(res: &Resources, present: &(Pin, Arc<Snapshot>)) -> Result<Bases> {
    let marked: Vec<Pin> = res.ledger.read(|rows| rows.setting("import bases"))?;
    let mut bases = Bases::new();
    for id in gc::snapshots(&res.storage.state)? {
        let snapshot = res.storage.snapshot(id)?;
        // Its last landing only says which tasks a conflict names.
        let pin = marked.iter().find(|pin| pin.snapshot == id).copied();
        let pin = pin.unwrap_or(Pin { snapshot: id, ..present.0 });
        if snapshot.scope() == present.1.scope() {
            bases.insert(snapshot.fingerprint(), (pin, snapshot));
        }
    }
    bases.insert(present.1.fingerprint(), present.clone());
    Ok(bases)
}

/// What each dependent was made on, worked out again from its predecessors' files.
struct ShardFoundations<'a> {
    res: &'a Resources,
    delivery: &'a Delivery,
    dir: &'a Path,
    made: HashMap<String, ChangeSet>,
}

impl ShardFoundations<'_> {
    fn of(&mut self, spec: &Spec, pin: Pin) -> Result<Option<&ChangeSet>> {
        let ancestors = self.parts(&spec.id)?.into_iter().filter(|it| !it.after.is_empty());
        let own = (!spec.after.is_empty()).then(|| spec.id.clone());
        for id in ancestors.map(|it| it.id).chain(own) {
            if !self.made.contains_key(&id) {
                let foundation = ShardFoundation::lay(self.res, pin, self.parts(&id)?)?;
                let foundation = foundation.map_err(|blocker| Error::new(blocker.summary))?;
                self.made.insert(id, foundation.store(self.dir)?);
            }
        }
        Ok(self.made.get(&spec.id))
    }

    fn parts(&self, id: &str) -> Result<Vec<PredecessorWork>> {
        ancestors(self.delivery.made_on(id), |id| {
            let inherited = self.made.get(id).cloned();
            Ok(self.delivery.part(id).map(|part| PredecessorWork { inherited, ..part }))
        })
    }
}

fn foreign(change_set: &ChangeSet, present: &Snapshot) -> Error {
    let (theirs, ours) = (change_set.base.short(), present.fingerprint().short());
    Error::new(format!("it has the foreign base {theirs}; this workspace is at {ours}")).hint(
        "check out what the shards ran on; edits and untracked files count, so see `git status`",
    )
}
