//! Starting and resuming runs, and importing the work of shards.

use std::path::{Path, PathBuf};

use iop_overlay::{Error, Result, pin};

use crate::flow::dispatch;
use crate::flow::start::{self, RunChoice, RunRequest};
use crate::lock::Lock;
use crate::queue::landing_plan::CallChecks;
use crate::resources::Resources;
use crate::rules;
use crate::schedule::Goal;
use crate::schedule::driver::{self, Driver};
use crate::shard::{self, Delivery, Export, Shard, export, import};
use crate::spec::{Overrides, Spec};
use crate::storage::SharedLock;
use crate::task::{Stage, Task, TaskKey};
use crate::workspace_lock::WorkspaceLock;

pub struct RunApi<'a>(pub(super) &'a Resources);

/// How a run is carried out.
#[derive(Debug, Clone)]
pub struct RunOptions {
    pub jobs: usize,
    /// Whether it lands what it can. An export never does.
    pub integrate: bool,
    /// Run only this shard, and write its change sets into this directory.
    pub export: Option<(Shard, PathBuf)>,
    /// Leave no view mounted.
    pub unmount: bool,
}

/// What a command that drove tasks answers for.
pub struct RunReport {
    pub goal: Goal,
    /// The tasks that it was asked to take to the goal.
    pub asked: Vec<TaskKey>,
    /// Those, and all others that it moved on.
    pub involved: Vec<TaskKey>,
    /// An error that came after the tasks were added. The tasks are still worth reporting.
    pub ended: Result<()>,
}

pub struct ImportRequest {
    pub exports: Vec<Export>,
    /// The plan that the shards ran, and its tasks. Without tasks, each gets `defaults`.
    pub plan: Option<PathBuf>,
    pub planned: Vec<Spec>,
    pub defaults: Spec,
    pub overrides: Overrides,
    pub options: pin::Options,
    /// Go on although shards or tasks are missing.
    pub partial: bool,
}

impl RunOptions {
    fn goal(&self) -> Goal {
        match self.export {
            Some(_) => Goal::Export,
            None if self.integrate => Goal::Land,
            None => Goal::Queue,
        }
    }
}

impl RunApi<'_> {
    /// Adds a request's tasks, or finds them again, and starts nothing. A request with no tasks
    /// stands for all that are unfinished.
    pub fn add(&self, request: &RunRequest) -> Result<Vec<TaskKey>> {
        Ok(self.enter(request, None)?.keys)
    }

    /// Adds a request's tasks, and goes on until nothing more can be started or landed.
    pub fn run(&self, mut request: RunRequest, options: &RunOptions) -> Result<RunReport> {
        let (res, goal) = (self.0, options.goal());
        let lock = res.storage.lock_path(SharedLock::Scheduling);
        // What an interrupted run left is taken up. What a live one has is its own.
        let alone = !Lock::is_shared(&lock) && goal != Goal::Export;
        let scheduling = Lock::share(&lock)?;
        if goal == Goal::Export {
            shard::hide_exports(&mut request.options);
        }
        let EnteredRun { number, whole, keys } =
            self.enter(&request, options.export.as_ref().map(|it| it.0))?;
        let only = (!alone).then(|| keys.iter().cloned().collect());
        let mut driver = Driver::new(res, goal, options.jobs, only);
        let ran = driver.run(request.overrides.verify.map(CallChecks::Also).unwrap_or_default());
        drop(scheduling);

        driver.handled.extend(keys.iter().cloned());
        let involved: Vec<_> = driver.handled.into_iter().collect();
        let unmount = options.unmount || goal == Goal::Export || res.host.is_stopped();
        let left = driver::leave_views(res, &involved, unmount);
        let exported = options.export.iter().try_for_each(|(shard, dir)| {
            let count = export::write_all(res, number, &whole, *shard, dir)?;
            let (plural, dir) = (if count == 1 { "" } else { "s" }, dir.display());
            res.observer
                .notice(format!("shard {shard} wrote {count} change set{plural} into {dir}"));
            Ok(())
        });
        let ended = ran.and(left).and(exported);
        super::alerts::runs_ended(res, &involved, &ended, false);
        Ok(RunReport { goal, asked: keys, involved, ended })
    }

    fn enter(&self, request: &RunRequest, shard: Option<Shard>) -> Result<EnteredRun> {
        let (res, locked) = (self.0, WorkspaceLock::take(self.0)?);
        locked.require_own_tree()?;
        if request.planned.is_empty() && request.given.is_empty() {
            let mut keys = Vec::new();
            for task in res.ledger.read(|rows| rows.unfinished())? {
                keys.push(rules::amend(&locked, task, &request.overrides, None)?.key.clone());
            }
            keys.retain(|_| shard.is_none());
            dispatch::ready(&locked)?;
            return Ok(EnteredRun { number: 0, whole: Vec::new(), keys });
        }
        let mut specs = request.planned.iter().chain(&request.given);
        let forks = |it: &&Spec| it.on.is_some() || request.overrides.tries.unwrap_or(it.tries) > 1;
        if let Some(spec) = specs.find(forks).filter(|_| shard.is_some()) {
            return Err(Error::usage(format!(
                "a shard cannot run `tries` or `on`, which task {:?} has",
                spec.id
            ))
            .hint("use `after`, or run this plan where it is to land"));
        }
        let (chosen, whole) = start::choose(res, request, shard.is_some())?;
        let (number, specs) = (chosen.run.number, shard.unwrap_or(Shard::WHOLE).share(&whole));
        require_agents(res, number, &specs, &request.overrides)?;
        for spec in specs.iter().filter(|_| shard.is_some() && request.choice != RunChoice::New) {
            // Exports are named by id, so other work must neither pass for the plan's nor lose its file.
            let known = res.ledger.read(|rows| rows.namesakes(&spec.id))?;
            let is_done = |it: &&Task| {
                !it.is_finished() && !matches!(it.stage(), Stage::Waiting | Stage::Blocked)
            };
            if let Some(known) =
                known.iter().filter(is_done).find(|it| it.spec.work() != spec.work())
            {
                let message = format!("{} is {} here, with other work", spec.id, known.stage());
                return Err(Error::usage(message).hint("`--new` starts this plan afresh"));
            }
        }
        Ok(EnteredRun { number, whole, keys: start::begin(&locked, &chosen, specs, request)? })
    }

    /// Checks shards' files, queues their change sets in plan order, and runs their reviews.
    pub fn import(&self, request: ImportRequest, jobs: usize) -> Result<RunReport> {
        let ImportRequest { exports, plan, planned, defaults, overrides, mut options, partial } =
            request;
        let res = self.0;
        let is_here = |id: &str| {
            res.ledger.read(|rows| rows.named(id)).is_ok_and(|task| task.revision().is_some())
        };
        let delivery = Delivery::new(exports, &planned, &defaults, &is_here)?;
        match &delivery.missing {
            Some(missing) if partial => res.observer.notice(missing),
            Some(missing) => {
                return Err(Error::new(missing)
                    .hint("a blocked task has no file; `--partial` imports what there is"));
            }
            None => {}
        }
        shard::hide_exports(&mut options);
        let plan: Option<&Path> = plan.as_deref().filter(|_| !planned.is_empty());
        let imported =
            import::import(&WorkspaceLock::take(res)?, &delivery, plan, &overrides, &options)?;
        match imported.keys.len() - imported.new {
            0 => {}
            1 => res.observer.notice("1 task had been here before"),
            known => res.observer.notice(format!("{known} tasks had been here before")),
        }
        // A review by a command runs here, since a file's word for it would be worth nothing.
        let (goal, keys) = (Goal::Queue, imported.keys);
        let only = Some(keys.iter().cloned().collect());
        let reviewed = Driver::new(res, goal, jobs, only).run(CallChecks::AsTheyAre);
        let ended = reviewed.and(driver::leave_views(res, &keys, true));
        Ok(RunReport { goal, asked: keys.clone(), involved: keys, ended })
    }
}

/// Refuses, before anything is pinned, an agent that a task still needs and that is not installed.
pub(super) fn require_agents(
    res: &Resources,
    run: u64,
    specs: &[Spec],
    overrides: &Overrides,
) -> Result<()> {
    let mut found = Vec::new();
    for spec in specs.iter().filter(|it| overrides.agent.is_some() || it.agents().next().is_some())
    {
        let known = res.ledger.read(|rows| rows.in_run(run, &spec.id))?;
        if known.as_ref().is_some_and(|it| it.is_finished()) {
            continue;
        }
        let overrides = known.map_or(overrides.clone(), |it| overrides.or(&it.overrides));
        for agent in overrides.lay_over(spec.clone()).agents() {
            if !found.contains(&agent.program) {
                agent.require()?;
                found.push(agent.program.clone());
            }
        }
    }
    Ok(())
}

struct EnteredRun {
    number: u64,
    /// The tasks of all shards.
    whole: Vec<Spec>,
    /// The tasks that this call answers for.
    keys: Vec<TaskKey>,
}
