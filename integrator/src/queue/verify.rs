//! Running `setup` and the checks on a candidate, and keeping their receipts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use iop_overlay::{Hash, Operation, Result, Snapshot, path};
use parking_lot::Mutex;

use super::candidate::{CandidateBase, CandidateView, SpentScratch};
use super::servers;
use crate::cache::SealedFiles;
use crate::history::MergedChanges;
use crate::ledger::{Receipt, Survive};
use crate::operations;
use crate::resources::Resources;
use crate::role::{CommandEnd, setup_name};
use crate::spec::{Check, Spec};
use crate::task::{Blocker, BlockerKind, Role, Task, TaskKey, some_of};

/// The files in which a change usually calls for an install.
const MANIFESTS: [&str; 7] = [
    "package.json",
    "pyproject.toml",
    "requirements.txt",
    "Pipfile",
    "Gemfile",
    "composer.json",
    "mix.exs",
];

/// A tree to verify, for a task.
pub struct Candidate {
    pub task: Task,
    /// The later tasks of its batch.
    pub others: Vec<TaskKey>,
    /// The task's, with the checks to run.
    pub spec: Spec,
    pub base: CandidateBase,
    /// From the base to the tree that this merge would land on.
    pub before: MergedChanges,
    /// From there to the candidate.
    pub own: MergedChanges,
    pub stop: Arc<AtomicBool>,
    /// A failure will be tried again alone, since it may be that of another task.
    pub crowded: Arc<AtomicBool>,
    pub spent: Mutex<Vec<SpentScratch>>,
}

pub enum Verified {
    Passed(PassedCandidate),
    Failed(Blocker),
    Stopped,
}

impl Verified {
    pub const PASSED: Self = Self::Passed(PassedCandidate::Nothing);
}

/// What a pass leaves for the verify cache.
pub enum PassedCandidate {
    /// Nothing ran, or its view could not be sealed.
    Nothing,
    /// All the ignored files that it has beyond the workspace's.
    Files(Option<Box<SealedFiles>>),
}

/// One run of checks on one tree.
struct CheckRun<'a> {
    res: &'a Resources,
    candidate: &'a Candidate,
    own: &'a MergedChanges,
    /// From the base to that tree.
    operations: Vec<Operation>,
    baseline: bool,
}

/// How a run ended, and with which check if it failed.
type Ending<'a> = (Verified, Option<&'a Check>);

pub fn verify(res: &Resources, candidate: &Candidate) -> Result<Verified> {
    let _span = tracing::debug_span!("verify", key = candidate.task.key.as_str()).entered();
    let nothing = MergedChanges::default();
    let run = |baseline, checks| {
        let own = if baseline { &nothing } else { &candidate.own };
        let mut operations = candidate.before.operations.clone();
        operations::compose(&mut operations, &own.operations);
        CheckRun { res, candidate, own, operations, baseline }.run(checks)
    };
    let (mut blocker, check) = match run(false, candidate.spec.checks.iter().collect())? {
        (Verified::Failed(blocker), Some(check)) if !candidate.crowded.load(Relaxed) => {
            (blocker, check)
        }
        (verified, _) => return Ok(verified),
    };
    blocker.summary += &match run(true, candidate.spec.with_predecessors(check))?.0 {
        Verified::Passed(_) => {
            format!("; it passes without this change set{}", install_hint(candidate))
        }
        Verified::Failed(_) => "; it also fails without this change set".into(),
        Verified::Stopped => return Ok(Verified::Stopped),
    };
    Ok(Verified::Failed(blocker))
}

/// Work that passed in its view may lack in the candidate what the task installed or generated.
fn install_hint(candidate: &Candidate) -> String {
    let left_out = candidate.task.revision().map_or(&[][..], |it| &it.left_out);
    let left_out = Vec::from_iter(left_out.iter().map(|it| path::printable(&it.path)));
    let is_manifest =
        |it: &Operation| MANIFESTS.iter().any(|name| path::split(&it.at.path).1 == name.as_bytes());
    let remedy = match &candidate.spec.setup {
        None => "set `setup`",
        Some(_) if candidate.spec.can_skip_setup() => "see to `setup` and `setup_inputs`",
        Some(_) => "see to `setup`",
    };
    if !left_out.is_empty() {
        format!("; if it needs {}, which stayed in the view, {remedy}", some_of(&left_out))
    } else if candidate.spec.setup.is_none() && candidate.own.operations.iter().any(is_manifest) {
        format!("; if it needs an install, {remedy}")
    } else {
        String::new()
    }
}

impl<'a> CheckRun<'a> {
    fn snapshot(&self) -> &'a Snapshot {
        &self.candidate.base.snapshot
    }

    /// The fingerprint of each repository that a check depends on, and a key for all that its
    /// result is taken to depend on.
    fn inputs(&self, check: &Check) -> Result<(BTreeMap<String, Hash>, Hash)> {
        let (snapshot, mut repositories) = (self.snapshot(), BTreeMap::new());
        for repository in snapshot.scope().repositories.iter().filter(|it| check.depends_on(&it.id))
        {
            let fingerprint = snapshot.fingerprint_after(&repository.root, &self.operations)?;
            repositories.insert(repository.id.clone(), fingerprint);
        }
        let (setup, epoch) = (&self.candidate.spec.setup, self.candidate.base.cache.epoch);
        let inputs = (&check.run, &check.repository, setup, &repositories, epoch);
        let key = Hash::of(&serde_json::to_vec(&inputs)?);
        Ok((repositories, key))
    }

    /// Runs the checks that have no passing receipt.
    fn run(&self, checks: Vec<&'a Check>) -> Result<Ending<'a>> {
        let (res, Candidate { task, spec, base, before, stop, .. }) = (self.res, self.candidate);
        let mut pending = Vec::new();
        for check in &checks {
            let key = self.inputs(check)?.1;
            match res.ledger.read(|rows| rows.passed(key))? {
                Some(_) if self.baseline => {}
                Some(receipt) => self.keep(key, &Receipt { baseline: false, ..receipt })?,
                None => pending.push(*check),
            }
        }
        // What a check waits for may build what it needs, so that runs again with it.
        let needed: Vec<_> = pending.iter().flat_map(|it| spec.with_predecessors(it)).collect();
        let pending: Vec<_> = checks.into_iter().filter(|it| needed.contains(it)).collect();
        if pending.is_empty() {
            return Ok((Verified::PASSED, None));
        }
        while servers::wait_for_none(res, task, stop) {
            let view = CandidateView::make(
                res,
                task,
                spec,
                base,
                [before, self.own],
                &self.candidate.spent,
            )?;
            let ended = match self.set_up(&view)? {
                Some(ended) => (ended, pending.first().copied()),
                None => {
                    servers::watch(res, stop, |halt| self.run_in(&view, pending.clone(), halt))?
                }
            };
            // If a task's server has stopped it, it begins again in a new view.
            if !matches!(ended.0, Verified::Stopped) {
                return Ok(ended);
            }
        }
        Ok((Verified::Stopped, None))
    }

    /// Returns how it ended, unless the checks may start.
    fn set_up(&self, view: &CandidateView) -> Result<Option<Verified>> {
        let mut command = view.command(Role::Setup, "setup", &self.candidate.stop)?;
        for (id, cwd, script) in command.setups() {
            if id.is_empty() && view.skips_setup()? {
                continue;
            }
            command.sandbox.cwd = cwd;
            let (ran, name) =
                (command.run(&script)?, format!("{} for the candidate", setup_name(&id)));
            let blocker = match ran.failure(BlockerKind::Verify, &name) {
                _ if ran.end == CommandEnd::Stopped => return Ok(Some(Verified::Stopped)),
                Some(blocker) => blocker,
                None => match view.changed_source()? {
                    paths if paths.is_empty() => continue,
                    paths => Blocker::changed_source(BlockerKind::Verify, &name, paths),
                },
            };
            return Ok(Some(Verified::Failed(blocker)));
        }
        Ok(None)
    }

    fn run_in(
        &self,
        view: &CandidateView,
        mut pending: Vec<&'a Check>,
        halt: &AtomicBool,
    ) -> Result<Ending<'a>> {
        while !pending.is_empty() {
            let waits = |check: &&Check| pending.iter().any(|it| check.after.contains(&it.name));
            let (later, ready): (Vec<_>, Vec<_>) = pending.iter().copied().partition(waits);
            let results: Vec<_> = std::thread::scope(|threads| {
                let running: Vec<_> =
                    ready.iter().map(|it| threads.spawn(|| self.check(view, it, halt))).collect();
                running
                    .into_iter()
                    .map(|thread| thread.join().expect("it does not panic"))
                    .collect()
            });
            for (result, check) in results.into_iter().zip(ready) {
                if let Some(ended) = result? {
                    return Ok((ended, Some(check)));
                }
            }
            pending = later;
        }
        let left = match (!self.baseline).then(|| view.seal()) {
            Some(Ok(files)) => PassedCandidate::Files(files.map(Box::new)),
            Some(Err(error)) => {
                self.res.observer.notice(format!("the verify cache stays as it was: {error}"));
                PassedCandidate::Nothing
            }
            None => PassedCandidate::Nothing,
        };
        Ok((Verified::Passed(left), None))
    }

    /// Returns how it ended, unless it passed.
    fn check(
        &self,
        view: &CandidateView,
        check: &Check,
        halt: &AtomicBool,
    ) -> Result<Option<Verified>> {
        let mut command = view.command(Role::Verify, &check.name, halt)?;
        command.timeout = check.timeout.or(command.timeout);
        if let Some(id) = &check.repository {
            command.sandbox.cwd = command.cwd_in(&self.snapshot().scope().repository(id)?.root);
        }
        let ran = command.run(&check.run)?;
        if ran.end == CommandEnd::Stopped || halt.load(Relaxed) || servers::any_listens(self.res) {
            return Ok(Some(Verified::Stopped));
        }
        let (repositories, key) = self.inputs(check)?;
        let receipt = Receipt {
            check: check.name.clone(),
            command: check.run.clone(),
            fingerprint: fingerprint(self.snapshot(), &self.operations)?,
            repositories,
            exit_status: if let CommandEnd::Exited(status) = ran.end { Some(status) } else { None },
            milliseconds: ran.duration.as_millis() as u64,
            log: command.log,
            baseline: self.baseline,
        };
        self.keep(key, &receipt)?;
        let name =
            if check.name == "verify" { "verify".into() } else { format!("check {}", check.name) };
        Ok(ran.failure(BlockerKind::Verify, &name).map(Verified::Failed))
    }

    fn keep(&self, key: Hash, receipt: &Receipt) -> Result<()> {
        let mut tasks = [&self.candidate.task.key].into_iter().chain(&self.candidate.others);
        self.res.ledger.write(Survive::Crash, |rows| {
            tasks.try_for_each(|task| rows.add_receipt(key, task, receipt))
        })
    }
}

pub fn fingerprint(snapshot: &Snapshot, operations: &[Operation]) -> Result<Hash> {
    snapshot.fingerprint_after(b"", operations)
}
