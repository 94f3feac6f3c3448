//! Verifying a candidate in a throwaway view.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use iop_guard::Guard;
use iop_overlay::{Context, Hash, Operation, Result, Snapshot, View};

use crate::history::Merged;
use crate::ledger::{Receipt, Survive};
use crate::role::{End, Job, setup_name};
use crate::spec::{Check, Isolation, Spec};
use crate::task::{Blocker, BlockerKind, Pin, Role, Task};
use crate::workspace::Workspace;

/// The start of every candidate view's name.
pub const CANDIDATE: &str = ".candidate-";

/// A tree to verify, for a task.
pub struct Candidate {
    /// With the checks to run.
    pub task: Task,
    pub present: (Pin, Arc<Snapshot>),
    /// From `present` to the tree that this task's merge would land on.
    pub before: Merged,
    /// From `present` to the candidate.
    pub after: Merged,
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
struct Trial<'a> {
    workspace: &'a Workspace,
    candidate: &'a Candidate,
    tree: &'a Merged,
    baseline: bool,
}

impl Workspace {
    pub(super) fn verify(&self, candidate: &Candidate) -> Result<Verified> {
        let trial = Trial { workspace: self, candidate, tree: &candidate.after, baseline: false };
        let (mut blocker, check) = match trial.run(candidate.task.spec.checks.iter().collect())? {
            (Verified::Failed(blocker), Some(check)) if !candidate.crowded.load(Relaxed) => {
                (blocker, check)
            }
            (verified, _) => return Ok(verified),
        };
        let baseline = Trial { tree: &candidate.before, baseline: true, ..trial };
        blocker.summary += match baseline.run(candidate.task.spec.with_predecessors(check))?.0 {
            Verified::Passed => "; it passes without this change set",
            Verified::Failed(_) => "; it also fails without this change set",
            Verified::Stopped => return Ok(Verified::Stopped),
        };
        Ok(Verified::Failed(blocker))
    }
}

impl<'a> Trial<'a> {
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
        let inputs = (&check.run, &check.repository, &self.task().spec.setup, &repositories);
        let key = Hash::of(&serde_json::to_vec(&inputs)?);
        Ok((repositories, key))
    }

    /// Runs the checks that have no passing receipt. Also says which one failed.
    fn run(&self, checks: Vec<&'a Check>) -> Result<(Verified, Option<&'a Check>)> {
        let mut pending = Vec::new();
        for check in &checks {
            let key = self.inputs(check)?.1;
            match self.workspace.ledger.read(|rows| rows.passed(key))? {
                Some(_) if self.baseline => {}
                Some(receipt) => self.keep(key, &Receipt { baseline: false, ..receipt })?,
                None => pending.push(*check),
            }
        }
        // What a check waits for may build what it needs, so that runs again with it.
        let needed: Vec<_> =
            pending.iter().flat_map(|it| self.task().spec.with_predecessors(it)).collect();
        let pending: Vec<_> = checks.into_iter().filter(|it| needed.contains(it)).collect();
        if pending.is_empty() {
            return Ok((Verified::Passed, None));
        }
        let name = format!("{CANDIDATE}{:x}", iop_overlay::unique());
        let spec = match self.task().spec.isolation {
            Isolation::Worktree => Spec { isolation: Isolation::Auto, ..self.task().spec.clone() },
            _ => self.task().spec.clone(),
        };
        let (pin, snapshot) = &self.candidate.present;
        let view = self.workspace.make_view(&name, &spec, *pin, snapshot)?;
        let result = self.fill(&view).and_then(|()| self.run_in(&view, pending));
        if let Err(error) = view.remove() {
            self.workspace.notice(error.to_string());
        }
        result
    }

    /// The task's caches hold its view's path, so they are of use only where a namespace can show
    /// the candidate there.
    fn fill(&self, view: &View) -> Result<()> {
        let (workspace, task) = (self.workspace, self.task());
        if !self.baseline
            && workspace.guard(task.spec.guard)? == Guard::Namespace
            && task.revision().is_some_and(|revision| !revision.left_out.is_empty())
            && let Some(own) = workspace.view(task.id())?
        {
            own.ready()?;
            let changes = workspace.changes(task, &own)?;
            view.carry(self.snapshot(), &own, &changes.snapshot, &changes.frozen)?;
        }
        view.apply(self.snapshot(), &self.tree.operations, self.tree)
    }

    fn job(&self, view: &'a View, role: Role, name: &str) -> Result<Job<'a>> {
        static STARTED: AtomicU64 = AtomicU64::new(0);
        let (workspace, task) = (self.workspace, self.task());
        let mut job = workspace.job(task, role, view, self.snapshot())?;
        let dir = workspace.task_dir(task.id()).join("checks");
        fs::create_dir_all(&dir).at("create", &dir)?;
        job.log = dir.join(format!("{}-{name}.log", &view.name[CANDIDATE.len()..]));
        job.stop = Some(&self.candidate.stop);
        job.sandbox.lease = None;
        job.sandbox.port = workspace.port(500..600, STARTED.fetch_add(1, Relaxed));
        if job.sandbox.guard == Guard::Namespace {
            let own = View { name: task.id().into(), ..view.clone() };
            job.sandbox.shows.push((view.dir(), own.dir()));
            job.sandbox.cwd = own.path();
            job.variables.push(("IOP_VIEW", own.path().into()));
        }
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
            let ran = job.run(self.workspace, &command)?;
            match ran
                .failure(BlockerKind::Verify, &format!("{} for the candidate", setup_name(&name)))
            {
                _ if ran.end == End::Stopped => return Ok((Verified::Stopped, None)),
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
        let ran = job.run(self.workspace, &check.run)?;
        let exit_status = match ran.end {
            End::Stopped => return Ok(Verified::Stopped),
            End::Exited(status) => Some(status),
            End::TimedOut(_) | End::ServerDied => None,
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
        self.workspace
            .ledger
            .write(Survive::Crash, |rows| rows.add_receipt(key, self.task().id(), receipt))
    }
}

pub fn fingerprint(snapshot: &Snapshot, operations: &[Operation]) -> Result<Hash> {
    snapshot.fingerprint_after(b"", operations)
}
