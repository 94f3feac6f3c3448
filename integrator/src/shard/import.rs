//! The importer's side: from checked files to tasks in the queue, all or none.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use iop_overlay::{ChangeSet, Context, Error, Hash, Result, Snapshot, durable, gc, pin};

use super::prior::{Foundation, Part, ancestors};
use super::{Delivery, Export, fit};
use crate::history::History;
use crate::ledger::{Rows, Survive};
use crate::patch::Totals;
use crate::spec::Spec;
use crate::task::{Pin, Prior, Revision, State, Task};
use crate::workspace::{Locked, Workspace};

pub struct Imported {
    /// The tasks of the files, whether they were here before or not.
    pub ids: Vec<String>,
    /// How many of them are new.
    pub new: usize,
}

/// The snapshots that change sets were made on, by fingerprint.
type Bases = HashMap<Hash, (Pin, Arc<Snapshot>)>;

impl Locked<'_> {
    /// The delivery's files have been checked on their own. Nothing is stored before all are known
    /// to fit this workspace.
    pub fn import(&self, delivery: &Delivery, options: &pin::Options) -> Result<Imported> {
        let (mut new, mut own) = (Vec::new(), Vec::new());
        for (spec, export) in &delivery.tasks {
            let (change_set, path) = (&export.change_set, &export.path);
            fit::in_scope(&options.scope, &change_set.operations).at("import", path)?;
            match self.ledger.read(|rows| rows.find(&spec.id))? {
                None => new.push((spec, export)),
                Some(task) if task.revisions.iter().any(|it| it.change_set == change_set.hash) => {
                    let ran_here = task.dispatched.is_some() && task.state == State::Queued;
                    own.extend(ran_here.then_some(&spec.id));
                }
                Some(task) => {
                    let (id, state) = (task.id(), task.state);
                    let error = Error::new(format!("{id} is {state} here, with other work"));
                    return Err(error.hint("import in a fresh checkout")).at("import", path);
                }
            }
        }
        let (bases, mut tasks) = self.admit(&new, delivery, options)?;
        self.ledger.write(Survive::PowerCut, |rows| {
            for (spec, _) in &delivery.tasks {
                // A shard that ran in this very workspace left its tasks in its own order.
                let task = match tasks.remove(&spec.id) {
                    None if own.contains(&&spec.id) => Some(rows.task(&spec.id)?),
                    task => task,
                };
                task.map(|task| place(task, rows)).transpose()?;
            }
            let pins: Vec<Pin> = bases.values().map(|base| base.0).collect();
            match delivery.missing {
                Some(_) if pins.is_empty() => Ok(()),
                Some(_) => rows.set("import bases", &pins),
                None => rows.set("import bases", &[(); 0]),
            }
        })?;
        let ids = delivery.tasks.iter().map(|(spec, _)| spec.id.clone()).collect();
        Ok(Imported { ids, new: new.len() })
    }

    /// Checks change sets against their bases, then stores them and makes their tasks.
    fn admit(
        &self,
        new: &[(&Spec, &Export)],
        delivery: &Delivery,
        options: &pin::Options,
    ) -> Result<(Bases, HashMap<String, Task>)> {
        if new.is_empty() {
            return Ok(Default::default());
        }
        let present = self.pin(options)?;
        let bases = self.bases(&present)?;
        let scratch = tempfile::tempdir_in(self.state.scratch())?;
        let mut priors =
            Priors { workspace: self, delivery, dir: scratch.path(), made: HashMap::new() };
        let mut used = Bases::new();
        for (spec, Export { path, change_set, .. }) in new {
            let base = bases.get(&change_set.base);
            let base = base.ok_or_else(|| foreign(change_set, &present.1)).at("import", path)?;
            used.insert(change_set.base, base.clone());
            let mut history = History::between(self, base.0, base.0)?;
            let prior = priors.of(spec, base.0).at("import", path)?;
            prior.inspect(|prior| history.assume(&prior.operations));
            fit::on_tree(&history, &change_set.operations).at("import", path)?;
        }
        let mut tasks = HashMap::new();
        for (spec, Export { change_set, .. }) in new {
            let prior = priors.made.get(&spec.id);
            for part in prior.into_iter().chain([change_set]) {
                durable::write(&self.change_set_path(part.hash), part.bytes())?;
            }
            let mut task = Task::new((*spec).clone(), options.clone());
            task.prior = prior.map(|it| Prior { change_set: it.hash, layer: None });
            task.revisions.push(Revision {
                change_set: change_set.hash,
                base: used[&change_set.base].0,
                seen: present.0,
                totals: Totals::of(&change_set.operations, change_set)?,
                left_out: Vec::new(),
                generation: None,
            });
            // Its worker has had its attempts elsewhere.
            task.failures = spec.attempts;
            match task.trespass(&change_set.operations)? {
                Some(blocker) => task.block(blocker),
                None if task.is_approved(change_set.hash) => task.queue(),
                None => task.enter(State::Reviewing),
            }
            tasks.insert(spec.id.clone(), task);
        }
        Ok((used, tasks))
    }

    /// The workspace as it is now, and the kept snapshots of the same repositories.
    fn bases(&self, present: &(Pin, Arc<Snapshot>)) -> Result<Bases> {
        let marked: Vec<Pin> = self.ledger.read(|rows| rows.setting("import bases"))?;
        let mut bases = Bases::new();
        for id in gc::snapshots(&self.state)? {
            let snapshot = self.snapshot(id)?;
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
}

/// What each dependent was made on, worked out again from its predecessors' files.
struct Priors<'a> {
    workspace: &'a Workspace,
    delivery: &'a Delivery,
    dir: &'a Path,
    made: HashMap<String, ChangeSet>,
}

impl Priors<'_> {
    fn of(&mut self, spec: &Spec, pin: Pin) -> Result<Option<&ChangeSet>> {
        let ancestors = self.parts(&spec.id)?.into_iter().filter(|it| !it.after.is_empty());
        let own = (!spec.after.is_empty()).then(|| spec.id.clone());
        for id in ancestors.map(|it| it.id).chain(own) {
            if !self.made.contains_key(&id) {
                let foundation = Foundation::lay(self.workspace, pin, self.parts(&id)?)?;
                let foundation = foundation.map_err(|blocker| Error::new(blocker.summary))?;
                self.made.insert(id, foundation.store(self.dir)?);
            }
        }
        Ok(self.made.get(&spec.id))
    }

    fn parts(&self, id: &str) -> Result<Vec<Part>> {
        ancestors(self.delivery.made_on(id), |id| {
            let prior = self.made.get(id).cloned();
            Ok(self.delivery.part(id).map(|part| Part { prior, ..part }))
        })
    }
}

/// A dependent gets its ordinal when its last predecessor lands, as it would have in a plain run.
fn place(mut task: Task, rows: &Rows) -> Result<()> {
    task.ordinal = None;
    if task.state == State::Queued && rows.is_early(&task)? {
        task.enter(State::Waiting);
    } else if task.state != State::Blocked {
        task.ordinal = Some(rows.take_ordinal()?);
    }
    rows.save(&mut task)
}

fn foreign(change_set: &ChangeSet, present: &Snapshot) -> Error {
    let (theirs, ours) = (change_set.base.short(), present.fingerprint().short());
    Error::new(format!("it has the foreign base {theirs}; this workspace is at {ours}")).hint(
        "check out what the shards ran on; edits and untracked files count, so see `git status`",
    )
}
