//! Verifying a candidate in a throwaway view.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use iop_guard::Guard;
use iop_overlay::{Context, Hash, Operation, Result, Snapshot, State, View};

use crate::flow::changes::ViewChanges;
use crate::history::MergedChanges;
use crate::ledger::{Receipt, Survive};
use crate::resources::Resources;
use crate::role::{CommandEnd, RoleCommand, setup_name};
use crate::spec::{Check, Isolation, Spec};
use crate::task::{Blocker, BlockerKind, Pin, Role, Task};
use crate::views;

/// The start of every candidate view's name.
pub const CANDIDATE: &str = ".candidate-";

/// A tree to verify, for a task.
pub struct Candidate {
    pub task: Task,
    /// The task's, with the checks to run.
    pub spec: Spec,
    pub present: (Pin, Arc<Snapshot>),
    /// From `present` to the tree that this task's merge would land on.
    pub before: MergedChanges,
    /// From `present` to the candidate.
    pub after: MergedChanges,
    pub stop: Arc<AtomicBool>,
    /// Other candidates are being verified too, so a failure will be tried again alone.
    pub crowded: Arc<AtomicBool>,
}

pub enum Verified {
    Passed,
    Failed(Blocker),
    Stopped,
}

/// One run of checks on one tree.
struct CheckRun<'a> {
    res: &'a Resources,
    candidate: &'a Candidate,
    tree: &'a MergedChanges,
    baseline: bool,
}

pub(super) fn verify(res: &Resources, candidate: &Candidate) -> Result<Verified> {
    let trial = CheckRun { res, candidate, tree: &candidate.after, baseline: false };
    let (mut blocker, check) = match trial.run(candidate.spec.checks.iter().collect())? {
        (Verified::Failed(blocker), Some(check)) if !candidate.crowded.load(Relaxed) => {
            (blocker, check)
        }
        (verified, _) => return Ok(verified),
    };
    let baseline = CheckRun { tree: &candidate.before, baseline: true, ..trial };
    blocker.summary += match baseline.run(candidate.spec.with_predecessors(check))?.0 {
        Verified::Passed => "; it passes without this change set",
        Verified::Failed(_) => "; it also fails without this change set",
        Verified::Stopped => return Ok(Verified::Stopped),
    };
    Ok(Verified::Failed(blocker))
}

/// Removes the candidates that a killed integrator left. The caller holds the queue lock.
pub fn sweep_candidates(state: &State) -> Result<()> {
    for view in View::all(state)?.iter().filter(|it| it.name.starts_with(CANDIDATE)) {
        // Its check may still be ending. The next sweep gets it then.
        let _ = views::remove(view);
    }
    Ok(())
}

impl<'a> CheckRun<'a> {
    fn task(&self) -> &'a Task {
        &self.candidate.task
    }

    fn snapshot(&self) -> &'a Snapshot {
        &self.candidate.present.1
    }

    /// The fingerprint of each repository that a check depends on, and a key for all that its
    /// result is taken to depend on.
    fn inputs(&self, check: &Check) -> Result<(BTreeMap<String, Hash>, Hash)> {
        let (scope, operations) = (self.snapshot().scope(), &self.tree.operations);
        let mut repositories = BTreeMap::new();
        for repository in scope.repositories.iter().filter(|it| check.depends_on(&it.id)) {
            let fingerprint = self.snapshot().fingerprint_after(&repository.root, operations)?;
            repositories.insert(repository.id.clone(), fingerprint);
        }
        let inputs = (&check.run, &check.repository, &self.candidate.spec.setup, &repositories);
        let key = Hash::of(&serde_json::to_vec(&inputs)?);
        Ok((repositories, key))
    }

    /// Runs the checks that have no passing receipt. Also says which one failed.
    fn run(&self, checks: Vec<&'a Check>) -> Result<(Verified, Option<&'a Check>)> {
        let mut pending = Vec::new();
        for check in &checks {
            let key = self.inputs(check)?.1;
            match self.res.ledger.read(|rows| rows.passed(key))? {
                Some(_) if self.baseline => {}
                Some(receipt) => self.keep(key, &Receipt { baseline: false, ..receipt })?,
                None => pending.push(*check),
            }
        }
        // What a check waits for may build what it needs, so that runs again with it.
        let needed: Vec<_> =
            pending.iter().flat_map(|it| self.candidate.spec.with_predecessors(it)).collect();
        let pending: Vec<_> = checks.into_iter().filter(|it| needed.contains(it)).collect();
        if pending.is_empty() {
            return Ok((Verified::Passed, None));
        }
        let name = format!("{CANDIDATE}{:x}", iop_overlay::unique());
        let spec = match self.candidate.spec.isolation {
            Isolation::Worktree => {
                Spec { isolation: Isolation::Auto, ..self.candidate.spec.clone() }
            }
            _ => self.candidate.spec.clone(),
        };
        let (pin, snapshot) = &self.candidate.present;
        let view = views::make(self.res, &name, &spec, *pin, snapshot)?;
        let result = self.fill(&view).and_then(|()| self.run_in(&view, pending));
        crate::teardown::run(self.res, self.task(), &view);
        if let Err(error) = views::remove(&view) {
            self.res.observer.notice(error.to_string());
        }
        result
    }

    /// The task's caches hold its view's path, so they are of use only where a namespace can show
    /// the candidate there.
    fn fill(&self, view: &View) -> Result<()> {
        let (res, task) = (self.res, self.task());
        if !self.baseline
            && res.host.guard(task.spec.guard)? == Guard::Namespace
            && task.revision().is_some_and(|revision| !revision.left_out.is_empty())
            && views::find(&res.storage, &task.key)?.is_some()
        {
            let own = views::enter(res, &task.key)?;
            let changes = ViewChanges::read(&res.storage, task, &own)?;
            view.carry(self.snapshot(), &own, &changes.snapshot, &changes.frozen)?;
        }
        view.apply(self.snapshot(), &self.tree.operations, self.tree)
    }

    fn job(&self, view: &'a View, role: Role, name: &str) -> Result<RoleCommand<'a>> {
        let (res, task) = (self.res, self.task());
        let mut job = RoleCommand::new(res, task, role, view, self.snapshot())?;
        let dir = res.storage.task_dir(&task.key).join("checks");
        fs::create_dir_all(&dir).at("create", &dir)?;
        job.log = dir.join(format!("{}-{name}.log", &view.name[CANDIDATE.len()..]));
        job.stop = Some(&self.candidate.stop);
        job.sandbox.lease = None;
        Ok(job)
    }

    fn run_in(
        &self,
        view: &View,
        mut pending: Vec<&'a Check>,
    ) -> Result<(Verified, Option<&'a Check>)> {
        let mut job = self.job(view, Role::Setup, "setup")?;
        for (name, cwd, command) in job.setups() {
            job.sandbox.cwd = cwd;
            let ran = job.run(&command)?;
            match ran
                .failure(BlockerKind::Verify, &format!("{} for the candidate", setup_name(&name)))
            {
                _ if ran.end == CommandEnd::Stopped => return Ok((Verified::Stopped, None)),
                Some(blocker) => return Ok((Verified::Failed(blocker), pending.first().copied())),
                None => {}
            }
        }
        while !pending.is_empty() {
            let waits = |check: &&Check| pending.iter().any(|it| check.after.contains(&it.name));
            let (later, ready): (Vec<_>, Vec<_>) = pending.iter().copied().partition(waits);
            let results: Vec<_> = std::thread::scope(|threads| {
                let running: Vec<_> =
                    ready.iter().map(|it| threads.spawn(|| self.check(view, it))).collect();
                running
                    .into_iter()
                    .map(|thread| thread.join().expect("it does not panic"))
                    .collect()
            });
            for (result, check) in results.into_iter().zip(ready) {
                match result? {
                    Verified::Passed => {}
                    other => return Ok((other, Some(check))),
                }
            }
            pending = later;
        }
        Ok((Verified::Passed, None))
    }

    fn check(&self, view: &View, check: &Check) -> Result<Verified> {
        let mut job = self.job(view, Role::Verify, &check.name)?;
        job.timeout = check.timeout.or(job.timeout);
        if let Some(id) = &check.repository {
            job.sandbox.cwd = job.cwd_in(&self.snapshot().scope().repository(id)?.root);
        }
        let ran = job.run(&check.run)?;
        let exit_status = match ran.end {
            CommandEnd::Stopped => return Ok(Verified::Stopped),
            CommandEnd::Exited(status) => Some(status),
            CommandEnd::TimedOut(_) | CommandEnd::ServerDied => None,
        };
        let (repositories, key) = self.inputs(check)?;
        let receipt = Receipt {
            check: check.name.clone(),
            command: check.run.clone(),
            fingerprint: fingerprint(self.snapshot(), &self.tree.operations)?,
            repositories,
            exit_status,
            milliseconds: ran.duration.as_millis() as u64,
            log: job.log,
            baseline: self.baseline,
        };
        self.keep(key, &receipt)?;
        let name =
            if check.name == "verify" { "verify".into() } else { format!("check {}", check.name) };
        Ok(ran.failure(BlockerKind::Verify, &name).map_or(Verified::Passed, Verified::Failed))
    }

    fn keep(&self, key: Hash, receipt: &Receipt) -> Result<()> {
        self.res
            .ledger
            .write(Survive::Crash, |rows| rows.add_receipt(key, &self.task().key, receipt))
    }
}

pub fn fingerprint(snapshot: &Snapshot, operations: &[Operation]) -> Result<Hash> {
    snapshot.fingerprint_after(b"", operations)
}
