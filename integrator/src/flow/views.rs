//! Giving a task its view, and choosing what backs and guards it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use iop_guard::{self as guard, Guard};
use iop_overlay::view::{Backing, Recipe};
use iop_overlay::{Error, Result, Snapshot, View, view};

use crate::ledger::Survive;
use crate::spec::{Isolation, Spec};
use crate::task::{Pin, Task};
use crate::workspace::Workspace;

impl Workspace {
    /// The view that a task has, mounted or not.
    pub fn view(&self, id: &str) -> Result<Option<View>> {
        View::open(&self.state, id)
    }

    /// A task's view, ready to use. An unfinished task that has none gets one.
    pub fn ready_view(&self, task: &Task) -> Result<View> {
        let id = task.id();
        // Its backing is recorded last. Until then, work from elsewhere may be missing in it.
        let is_whole = |it: &Task| {
            let is_plain =
                it.dispatched.is_some() && it.prior.as_ref().is_none_or(|it| it.layer.is_some());
            is_plain || it.backing.is_some()
        };
        if let Some(view) = self.view(id)?.filter(|_| is_whole(task)) {
            return if self.writable { view.ready().map(|()| view) } else { Ok(view) };
        }
        let pin = task.revision().map(|revision| revision.base).or(task.dispatched);
        let Some(pin) = pin.filter(|_| !task.state.is_finished() && self.writable) else {
            return Err(Error::usage(format!("{id} has no view: it is {}", task.state))
                .hint(format!("`iop-agent task show {id}` says what there is of it")));
        };
        let dir = self.task_dir(id);
        std::fs::create_dir_all(&dir)?;
        let _only_maker = crate::lock::Lock::wait(&dir.join("view.lock"))?;
        match self.view(id)? {
            Some(view) if is_whole(&self.task(id)?) => return view.ready().map(|()| view),
            Some(view) => view.remove()?,
            None => {}
        }
        let snapshot = self.snapshot(pin.snapshot)?;
        let view = self.make_view(id, &task.spec, pin, &snapshot)?;
        self.fill(task, &view, &snapshot).inspect_err(|_| drop(view.remove()))?;
        self.update(id, Survive::Crash, |task, _| {
            task.backing = Some(view.record.backing);
            task.set_up.clear();
            task.prior
                .iter_mut()
                .for_each(|it| _ = it.layer.get_or_insert(view.record.layer.clone()));
            Ok(())
        })?;
        Ok(view)
    }

    /// A shard's task builds on others' work, and an imported one has a revision before a view.
    fn fill(&self, task: &Task, view: &View, snapshot: &Snapshot) -> Result<()> {
        let apply = |hash| {
            let change_set = self.change_set(hash)?;
            view.apply(snapshot, &change_set.operations, &change_set)
                .map(|()| change_set.operations)
        };
        if let Some(hash) = task.prior_in(view) {
            view::commit_prior(view, snapshot, &apply(hash)?)?;
        }
        if let Some(revision) = task.revision() {
            view::keep_as_source(view, snapshot, &apply(revision.change_set)?)?;
        }
        if task.prior.is_some() || task.revision().is_some() { view.sync_to_disk() } else { Ok(()) }
    }

    /// With `auto`, the mount itself is the trial.
    pub(crate) fn make_view(
        &self,
        name: &str,
        spec: &Spec,
        pin: Pin,
        snapshot: &Arc<Snapshot>,
    ) -> Result<View> {
        let create = |backing: Backing| {
            let (snapshot, allow_other) = (snapshot.clone(), spec.allow_other);
            View::create(
                &self.state,
                name,
                &Recipe { snapshot, mark: pin.landing, backing, allow_other },
            )
        };
        match spec.isolation {
            Isolation::Overlay => create(Backing::Overlay),
            Isolation::Worktree => create(Backing::Worktree),
            Isolation::Clone => create(Backing::Clone),
            Isolation::Auto if self.cannot_mount.load(Relaxed) => create(Backing::Clone),
            Isolation::Auto => create(Backing::Overlay).or_else(|error| {
                let view = create(Backing::Clone)?;
                if !self.cannot_mount.swap(true, Relaxed) {
                    self.notice(format!(
                        "falling back to clones, which are slower: {error} (see `iop-agent doctor`)"
                    ));
                }
                Ok(view)
            }),
        }
    }

    /// The guard that a wanted one comes to. A fallback is announced.
    pub fn guard(&self, wanted: Guard) -> Result<Guard> {
        let mut guards = self.guards.lock();
        if let Some((_, guard)) = guards.iter().find(|(it, _)| *it == wanted) {
            return Ok(*guard);
        }
        let choice = guard::choose(wanted)?;
        if let Some((_, cause)) = choice.refused.first() {
            let guard = choice.guard;
            self.notice(format!("falling back to guard {guard}: {cause} (see `iop-agent doctor`)"));
        }
        guards.push((wanted, choice.guard));
        Ok(choice.guard)
    }
}

/// What a view is on.
pub fn pin_of(view: &View) -> Pin {
    Pin { snapshot: view.record.snapshot, landing: view.record.mark }
}
