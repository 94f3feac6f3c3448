//! A candidate's view: the merged source, the workspace's ignored files, and the verify cache over
//! those. Nothing that a worker left ignored is in it.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use iop_overlay::{Context, Operation, RepoPath, Result, Snapshot, State, View, disk, view};
use parking_lot::Mutex;

use crate::cache::{self, SealedFiles, VerifyCache, WarmStart};
use crate::history::MergedChanges;
use crate::resources::Resources;
use crate::role::RoleCommand;
use crate::spec::Spec;
use crate::task::{Pin, Role, Task};
use crate::{operations, teardown, views};

/// The start of every candidate view's name.
pub const CANDIDATE: &str = "--candidate-";
/// The start of the name of a [`SpentScratch`].
const SPENT: &str = "--spent-";

/// The names in use. Only the holder of the queue's lock makes candidates.
static NAMES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// The workspace as it is now, which candidates are made on.
#[derive(Clone)]
pub struct CandidateBase {
    pub pin: Pin,
    pub snapshot: Arc<Snapshot>,
    pub cache: VerifyCache,
}

impl CandidateBase {
    pub fn new(
        res: &Resources,
        spec: &Spec,
        (pin, snapshot): (Pin, Arc<Snapshot>),
    ) -> Result<Self> {
        Ok(Self { cache: VerifyCache::open(res, spec, &snapshot)?, pin, snapshot })
    }
}

/// Removes the throwaway views that a killed command left. The caller holds the queue lock.
pub fn sweep_candidates(state: &State) -> Result<()> {
    for view in View::all(state)?.iter().filter(|it| it.is_throwaway_like(CANDIDATE)) {
        // Its check may still be ending. The next sweep gets it then.
        let _ = views::remove(view);
    }
    for entry in fs::read_dir(state.scratch()).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(SPENT.as_bytes()) {
            drop(SpentScratch(entry.path()));
        }
    }
    crate::flow::prepare::sweep(state)
}

/// The lowest name that is free. So one candidate after another has one path, also where no
/// namespace shows it at the workspace's.
struct CandidateName(String);

impl CandidateName {
    fn take(state: &State) -> Result<Self> {
        let (mut taken, mut number) = (NAMES.lock(), 0);
        loop {
            let name = format!("{CANDIDATE}{number}");
            if !taken.contains(&name)
                && View::open(state, &name)?.is_none_or(|left| views::remove(&left).is_ok())
            {
                taken.insert(name.clone());
                return Ok(Self(name));
            }
            number += 1;
        }
    }
}

impl Drop for CandidateName {
    fn drop(&mut self) {
        NAMES.lock().remove(&self.0);
    }
}

/// The temporary files of a candidate that is gone, which are deleted when this is dropped. Tests
/// can leave thousands, and the queue need not wait for that.
pub struct SpentScratch(PathBuf);

impl Drop for SpentScratch {
    fn drop(&mut self) {
        let _ = disk::remove_tree(&self.0);
    }
}

/// It is torn down and removed when dropped.
pub struct CandidateView<'a> {
    res: &'a Resources,
    task: &'a Task,
    spec: &'a Spec,
    snapshot: &'a Snapshot,
    view: View,
    start: Arc<WarmStart>,
    place: Option<String>,
    /// From the snapshot to this tree.
    operations: Vec<Operation>,
    /// `$IOP_BASE`
    head: Option<String>,
    /// Tells its logs from those of other candidates.
    number: u64,
    spent: &'a Mutex<Vec<SpentScratch>>,
    _name: CandidateName,
}

impl<'a> CandidateView<'a> {
    /// `before` is committed in it, and `own` is not.
    pub fn make(
        res: &'a Resources,
        task: &'a Task,
        spec: &'a Spec,
        base: &'a CandidateBase,
        [before, own]: [&MergedChanges; 2],
        spent: &'a Mutex<Vec<SpentScratch>>,
    ) -> Result<Self> {
        let (snapshot, name) = (&base.snapshot, CandidateName::take(&res.storage.state)?);
        let place = (!res.host.starts_at_workspace(spec)?).then(|| name.0.clone());
        let start = base.cache.start(spec, snapshot, &place)?;
        let view = views::make_on(
            res,
            &name.0,
            &spec.for_throwaway_view(),
            base.pin,
            snapshot,
            start.foundation(),
        )?;
        let mut operations = before.operations.clone();
        operations::compose(&mut operations, &own.operations);
        let (head, number) = (None, iop_overlay::unique());
        let mut made = Self {
            res,
            task,
            spec,
            snapshot,
            view,
            start,
            place,
            operations,
            head,
            number,
            spent,
            _name: name,
        };
        made.fill(before, own).map(|()| made)
    }

    fn fill(&mut self, before: &MergedChanges, own: &MergedChanges) -> Result<()> {
        let (view, snapshot) = (&self.view, self.snapshot);
        if self.place.is_none() {
            view.expect_git_at(snapshot, &snapshot.scope().base)?;
        }
        self.start.settle(view, snapshot, &self.operations)?;
        if !before.operations.is_empty() {
            view.apply(snapshot, &before.operations, before)?;
            view::commit_prior(view, snapshot, &before.operations)?;
        }
        view.apply(snapshot, &own.operations, own)?;
        self.head = view.stage_candidate(snapshot, &own.operations)?;
        tracing::debug!(view = view.name, "the candidate is ready");
        Ok(())
    }

    /// A command in it, with a log of its own that is called after `name`.
    pub fn command<'s>(
        &'s self,
        role: Role,
        name: &str,
        stop: &'s AtomicBool,
    ) -> Result<RoleCommand<'s>> {
        let mut command = RoleCommand::new(self.res, self.task, role, &self.view, self.snapshot)?;
        let dir = self.res.storage.task_dir(&self.task.key).join("checks");
        fs::create_dir_all(&dir).at("create", &dir)?;
        command.log = dir.join(format!("{:x}-{name}.log", self.number));
        (command.stop, command.sandbox.lease) = (Some(stop), None);
        command.variables.extend(self.head.as_ref().map(|head| ("IOP_BASE", head.into())));
        Ok(command)
    }

    /// Whether the task's own `setup` has passed on these inputs and ignored files.
    pub fn skips_setup(&self) -> Result<bool> {
        self.start.skips_setup(self.spec, self.snapshot, &self.operations)
    }

    /// Where its commands have changed source.
    pub fn changed_source(&self) -> Result<Vec<RepoPath>> {
        let frozen = self.view.freeze(self.snapshot)?;
        Ok(cache::unexpected_source(&frozen, &self.operations, &self.start, self.snapshot))
    }

    /// The verify cache, should this candidate land. Its setups and checks have passed.
    pub fn seal(&self) -> Result<Option<SealedFiles>> {
        let (snapshot, frozen) = (self.snapshot, self.view.freeze(self.snapshot)?);
        let changed = cache::unexpected_source(&frozen, &self.operations, &self.start, snapshot);
        let is_set_up = self.spec.can_skip_setup()
            && cache::setup_inputs_among(self.spec, snapshot.scope(), &changed)?.is_empty();
        SealedFiles::of(&self.view, snapshot, &frozen, self.place.clone(), is_set_up)
    }
}

impl Drop for CandidateView<'_> {
    fn drop(&mut self) {
        teardown::run(self.res, self.task, &self.view);
        let scratch = self.view.scratch();
        let aside = scratch.with_file_name(format!("{SPENT}{:x}", self.number));
        self.spent.lock().extend(fs::rename(scratch, &aside).map(|()| SpentScratch(aside)));
        if let Err(error) = views::remove(&self.view) {
            self.res.observer.notice(error.to_string());
        }
    }
}
