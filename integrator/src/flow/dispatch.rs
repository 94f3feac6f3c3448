//! Adding tasks, and giving those that are ready their snapshot and ordinals.

use iop_overlay::{Error, Result, pin};

use crate::ledger::Survive;
use crate::spec::Spec;
use crate::task::{State, Task};
use crate::workspace::{Event, Locked, Workspace};

impl Workspace {
    /// Forgets a task that was added just now and never got a view, so that its id is free again.
    pub fn withdraw(&self, id: &str) -> Result<()> {
        self.ledger.write(Survive::Crash, |rows| rows.delete(id))
    }
}

impl Locked<'_> {
    /// Adds tasks in plan order and dispatches those that wait for nothing. After an error none is
    /// added. `deferred` ones get no ordinal until they are submitted.
    pub fn add(&self, specs: Vec<Spec>, options: &pin::Options, deferred: bool) -> Result<()> {
        if specs.is_empty() {
            return Ok(());
        }
        for spec in &specs {
            if let Some(task) = self.ledger.read(|rows| rows.find(&spec.id))? {
                let message = format!("there is a task {} already: it is {}", spec.id, task.state);
                return Err(Error::usage(message).hint("choose another id"));
            }
            self.guard(spec.guard)?;
        }
        let (pin, _snapshot) = self.pin(options)?;
        let mut tasks: Vec<_> =
            specs.into_iter().map(|it| Task::new(it, options.clone())).collect();
        self.ledger.write(Survive::PowerCut, |rows| {
            for task in &mut tasks {
                let landed =
                    |id: &String| Ok(rows.find(id)?.is_some_and(|it| it.state == State::Landed));
                if task
                    .spec
                    .after
                    .iter()
                    .map(landed)
                    .collect::<Result<Vec<_>>>()?
                    .iter()
                    .all(|it| *it)
                {
                    task.enter(task.working_state());
                    task.dispatched = Some(pin);
                    task.ordinal = (!deferred).then(|| rows.take_ordinal()).transpose()?;
                }
                rows.save(task)?;
            }
            Ok(())
        })?;
        tasks.iter().for_each(|task| (self.observer)(Event::Changed(task)));
        Ok(())
    }

    /// Dispatches the tasks whose last predecessor has landed. It comes after each landing and
    /// before the next, so a crash between the two changes no snapshot and no ordinal.
    pub fn dispatch_ready(&self) -> Result<()> {
        let mut ready = self.ledger.read(|rows| rows.ready())?;
        while let Some(options) = ready.first().map(|task| task.options.clone()) {
            let mut batch: Vec<_> = ready.extract_if(.., |task| task.options == options).collect();
            let (pin, _snapshot) = self.pin(&options)?;
            self.ledger.write(Survive::PowerCut, |rows| {
                batch.iter_mut().try_for_each(|task| {
                    if task.revisions.is_empty() {
                        task.enter(task.working_state());
                        task.dispatched = Some(pin);
                    } else {
                        // A shard has done its work already.
                        task.queue();
                    }
                    task.ordinal = Some(rows.take_ordinal()?);
                    rows.save(task)
                })
            })?;
            batch.iter().for_each(|task| (self.observer)(Event::Changed(task)));
        }
        Ok(())
    }

    /// Takes up a plan's new word on a task that it added before. One that is on its way keeps the
    /// rules of its dispatch.
    pub fn amend(&self, known: &Task, mut spec: Spec, options: &pin::Options) -> Result<()> {
        known.given_verify.iter().for_each(|command| spec.set_verify(command));
        let (id, differs) = (known.id(), known.spec != spec || known.options != *options);
        if differs && matches!(known.state, State::Waiting | State::Blocked) {
            self.update(id, Survive::Crash, |task, _| {
                if task.state == State::Waiting || task.options.scope == options.scope {
                    task.options = options.clone();
                }
                task.spec = spec;
                Ok(())
            })?;
        } else if (&known.spec.run, &known.spec.prompt) != (&spec.run, &spec.prompt) {
            let state = known.state;
            self.notice(format!(
                "{id} has changed in the plan, but is {state}: a new id runs it anew"
            ));
        }
        Ok(())
    }
}
