//! Deciding which run a command means, and adding the tasks that it lacks.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use iop_overlay::{Error, Fault, Hash, Result, pin};

use super::dispatch;
use crate::ledger::{Rows, Survive};
use crate::presence::Presence;
use crate::resources::Resources;
use crate::rules;
use crate::run::{GivenLine, Origin, Run};
use crate::spec::{Overrides, Spec};
use crate::task::{Blocker, BlockerKind, Stage, Task, TaskEvent, TaskKey, TaskState, some_of};
use crate::workspace_lock::WorkspaceLock;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum RunChoice {
    /// Stop where it is unclear whether work would be skipped or done twice.
    #[default]
    Ask,
    New,
    Resume,
}

/// The tasks that a `run` command names.
pub struct RunRequest {
    /// The plan file, if it has tasks.
    pub plan: Option<PathBuf>,
    pub planned: Vec<Spec>,
    /// The command line's tasks. They get their ids here.
    pub given: Vec<Spec>,
    pub choice: RunChoice,
    pub overrides: Overrides,
    pub options: pin::Options,
}

pub fn origin_of(workspace: &Path, plan: &Path) -> Origin {
    let plan = plan.canonicalize().unwrap_or_else(|_| plan.into());
    Origin::Plan(plan.strip_prefix(workspace).unwrap_or(&plan).into())
}

/// A run, with what is to be done to earlier ones for it.
pub struct ChosenRun {
    pub run: Run,
    /// Migrated tasks that are this plan's.
    pub adopted: Vec<Task>,
    /// Unfinished tasks whose work it does afresh.
    superseded: Vec<Task>,
}

fn unclear(cause: String) -> Error {
    Error::of(Fault::Ambiguous, cause).hint(
        "`--new` starts this plan afresh; `--resume` goes on, and counts what has landed as done",
    )
}

/// Only reads.
pub fn choose_for_plan(
    res: &Resources,
    plan: &Path,
    planned: &[Spec],
    choice: RunChoice,
) -> Result<ChosenRun> {
    let origin = origin_of(&res.root, plan);
    let (last, fresh, elsewhere) = res.ledger.read(|rows| {
        let last = rows.newest_run(&origin)?;
        let migrated = rows.newest_run(&Origin::Migrated)?.map(|it| it.number);
        let mut elsewhere = Vec::new();
        for spec in planned {
            let tasks = rows.namesakes(&spec.id)?;
            let own = tasks.iter().find(|it| Some(it.run) == last.as_ref().map(|it| it.number));
            let is_twin =
                |it: &&Task| it.stage() != Stage::Discarded && it.spec.work() == spec.work();
            let old = tasks.iter().find(|it| Some(it.run) == migrated);
            let twin = || tasks.iter().find(is_twin).filter(|_| last.is_none());
            let found = own.or(old.filter(|_| last.is_none())).or_else(twin);
            elsewhere.extend(found.map(|it| (spec, it.clone(), Some(it.run) == migrated)));
        }
        Ok((last, rows.next_run(origin.clone())?, elsewhere))
    })?;
    if choice == RunChoice::New {
        let mut superseded: Vec<_> = elsewhere.into_iter().map(|it| it.1).collect();
        if let Some(last) = last {
            superseded = res.ledger.read(|rows| rows.tasks_of(last.number))?;
        }
        superseded.retain(|it| !it.is_finished());
        return Ok(ChosenRun { run: fresh, adopted: Vec::new(), superseded });
    }
    let (mut presence, mut changed, mut twins) = (Presence::new(&res.ledger), vec![], vec![]);
    for (spec, task, migrated) in &elsewhere {
        if task.has_landed() && task.spec.work() != spec.work() {
            changed.push(task.id());
        } else if last.is_none() && !migrated && !presence.is_absent(task)? {
            twins.push(task);
        }
    }
    if choice == RunChoice::Ask && !changed.is_empty() {
        let ids = some_of(&changed);
        return Err(unclear(format!("the command or prompt of {ids} has changed since it landed")));
    } else if choice == RunChoice::Ask && !twins.is_empty() {
        let names = some_of(&twins.iter().map(|it| it.full_name()).collect::<Vec<_>>());
        return Err(unclear(format!("this plan has the id and the work of {names}, from another")));
    }
    let twins: HashSet<_> = twins.iter().map(|it| it.number).collect();
    let adopted = elsewhere.into_iter().filter(|it| it.2 || twins.contains(&it.1.number));
    let adopted: Vec<_> = adopted.map(|it| it.1).collect();
    // Landings that could not weaken an unfinished task in its old run cannot in its new one.
    let mut run = last.unwrap_or(fresh);
    for task in adopted.iter().filter(|it| !it.is_finished()) {
        run.landing = run.landing.min(res.ledger.read(|rows| rows.run(task.run))?.landing);
    }
    Ok(ChosenRun { run, adopted, superseded: Vec::new() })
}

fn choose_for_line(rows: &Rows, hash: Hash, choice: RunChoice) -> Result<ChosenRun> {
    let last = rows.newest_run(&Origin::Line(hash))?;
    let mut superseded = last.as_ref().map_or(Ok(Vec::new()), |it| rows.tasks_of(it.number))?;
    superseded.retain(|it| !it.is_finished());
    let resumes = choice == RunChoice::Resume || choice == RunChoice::Ask && !superseded.is_empty();
    Ok(match last.filter(|_| resumes) {
        Some(run) => ChosenRun { run, adopted: Vec::new(), superseded: Vec::new() },
        None => ChosenRun { run: rows.next_run(Origin::Line(hash))?, adopted: vec![], superseded },
    })
}

/// The run of a request, and all its tasks with their ids. `fixed_ids`: the command line's tasks
/// are `t1` onwards whatever else there is, as every shard must give a command the same id.
pub fn choose(
    res: &Resources,
    request: &RunRequest,
    fixed_ids: bool,
) -> Result<(ChosenRun, Vec<Spec>)> {
    let from = request.overrides.from.as_deref().map(Some);
    let work: Vec<_> = request.given.iter().map(Spec::work).chain(from).collect();
    let (hash, mut whole) = (Hash::of(&serde_json::to_vec(&work)?), request.planned.clone());
    let mut chosen = match &request.plan {
        Some(plan) => choose_for_plan(res, plan, &whole, request.choice)?,
        None => res.ledger.read(|rows| choose_for_line(rows, hash, request.choice))?,
    };
    if request.given.is_empty() {
        return Ok((chosen, whole));
    }
    let (run, planned) = (&mut chosen.run, whole.iter().map(|it| &*it.id).collect::<HashSet<_>>());
    let ids = res.ledger.read(|rows| {
        if let Some(line) = run.given.iter().rfind(|line| line.hash == hash) {
            let tasks = rows.tasks_of(run.number)?;
            let is_open =
                tasks.iter().any(|it| !it.is_finished() && line.ids.contains(&it.spec.id));
            if is_open || fixed_ids || request.choice == RunChoice::Resume {
                return Ok(line.ids.clone());
            }
        }
        let mut ids = Vec::new();
        for id in (1..).map(|number| format!("t{number}")).filter(|id| !planned.contains(&**id)) {
            let is_taken = |it: &Task| it.run == run.number || !it.is_finished();
            if ids.len() == request.given.len() {
                break;
            } else if fixed_ids || !rows.namesakes(&id)?.iter().any(is_taken) {
                ids.push(id);
            }
        }
        run.given.push(GivenLine { hash, ids: ids.clone() });
        Ok(ids)
    })?;
    whole.extend(request.given.iter().zip(ids).map(|(it, id)| Spec { id, ..it.clone() }));
    Ok((chosen, whole))
}

/// Stores a run, brings its known tasks up to date, and adds and dispatches the new ones. Returns
/// the keys of `specs`.
pub fn begin(
    locked: &WorkspaceLock,
    chosen: &ChosenRun,
    specs: Vec<Spec>,
    request: &RunRequest,
) -> Result<Vec<TaskKey>> {
    let (res, run) = (locked.res, &chosen.run);
    let is_unverified = |it: &&Spec| it.checks.is_empty() && request.overrides.verify.is_none();
    if let Some(spec) = specs.iter().filter(|it| it.fine_merge).find(is_unverified) {
        return Err(Error::usage(format!("{} has `fine_merge` and no `verify`", spec.id))
            .hint("set `verify` to the command that tests the project: only that can tell whether two changes work together"));
    }
    let claim = |task: &Task| res.storage.require_claim(&task.key);
    let _claims = chosen.superseded.iter().map(claim).collect::<Result<Vec<_>>>()?;
    let mut known: HashMap<_, _> = (res.ledger.read(|rows| rows.tasks_of(run.number))?.iter())
        .chain(&chosen.adopted)
        .map(|it| (it.id().to_owned(), it.key.clone()))
        .collect();
    let (old, new): (Vec<_>, Vec<_>) = specs.into_iter().partition(|it| known.contains_key(&it.id));
    let earlier = old.iter().map(|spec| res.ledger.task(&known[&spec.id]));
    super::other_revision::refuse_other_start(
        &earlier.collect::<Result<Vec<_>>>()?,
        &request.overrides,
    )?;
    let added =
        dispatch::add(locked, run, new, &request.overrides, &request.options, false, |rows| {
            for task in &chosen.superseded {
                rows.append(&task.key, supersede(task, run))?;
            }
            let mut joining = chosen.adopted.iter().flat_map(|it| it.tries.iter().chain([&it.key]));
            joining.try_for_each(|key| {
                rows.append(key, TaskEvent::Joined { run: run.number }).map(drop)
            })
        })?;
    let mut keys = Vec::new();
    for spec in old {
        keys.extend(known.remove(&spec.id));
        update(locked, run, res.ledger.task(&keys[keys.len() - 1])?, spec, request)?;
    }
    dispatch::ready(locked)?;
    Ok([keys, added].concat())
}

/// Work that exists is kept, and must not land beside the same work done afresh.
fn supersede(task: &Task, by: &Run) -> TaskEvent {
    if task.backing.is_none() && task.revision().is_none() {
        return TaskEvent::Discarded;
    }
    let blocker =
        Blocker::new(BlockerKind::Worker, format!("run {} does its work afresh", by.number));
    TaskEvent::Blocked(Blocker { superseded: true, ..blocker })
}

fn update(
    locked: &WorkspaceLock,
    run: &Run,
    task: Task,
    spec: Spec,
    request: &RunRequest,
) -> Result<()> {
    let (ledger, options, key) = (&locked.res.ledger, &request.options, task.key.clone());
    if task.is_finished() {
        // The user has said that what landed stands for the new words, so it is not asked again.
        if task.has_landed() && task.spec.work() != spec.work() {
            let (overrides, predecessors) = (task.overrides.clone(), task.predecessors.clone());
            let event = TaskEvent::Amended { spec: spec.into(), overrides, predecessors };
            ledger.append(&key, Survive::Crash, event)?;
        }
        return Ok(());
    }
    let waits = task.state == TaskState::Waiting;
    let can_repin = waits || task.blocker().is_some() && task.options.scope == options.scope;
    let task = match can_repin && task.options != *options {
        true => ledger.append(&key, Survive::Crash, TaskEvent::Repinned(options.clone().into()))?,
        false => task,
    };
    let after = (waits || task.blocker().is_some())
        && task.stacked.is_none()
        && (&task.spec.after, &task.spec.on) != (&spec.after, &spec.on)
        && (task.dispatched.is_none() || spec.on.is_none());
    let keys = || {
        ledger.read(|rows| spec.predecessors().map(|id| rows.predecessor(run.number, id)).collect())
    };
    let after = after.then(|| keys().map(|keys| (&spec, keys))).transpose()?;
    let task = rules::amend(locked, task, &request.overrides, after)?;
    if task.spec.work() != spec.work() {
        let (id, stage) = (task.id(), task.stage());
        locked.res.observer.notice(format!(
            "{id} has changed in the plan, but its worker is done and it is {stage}: `run --new` runs it anew"
        ));
    }
    Ok(())
}

/// The run that `task new` adds these ids to: the last one, if that was made by hand too.
pub fn by_hand(rows: &Rows, ids: &[String]) -> Result<Run> {
    let mut run = rows.newest_run(&Origin::ByHand)?;
    let last = rows.last_run()?.number;
    run.take_if(|run| run.number != last);
    let mut seen = HashSet::new();
    for id in ids {
        if !seen.insert(id) {
            return Err(
                Error::usage(format!("the id {id} is given twice")).hint("give each task its own")
            );
        }
        let tasks = rows.namesakes(id)?;
        if let Some(task) = tasks.first().filter(|it| !it.is_finished() || it.has_newer_edits()) {
            let message = format!("there is a task {id} already: it is {}", task.stage());
            return Err(Error::of(Fault::Refused, message).hint("choose another id"));
        }
        run.take_if(|run| tasks.iter().any(|it| it.run == run.number));
    }
    match run {
        Some(run) if rows.is_run_finished(run.number)? => {
            Ok(Run { landing: rows.last_landing()?, ..run })
        }
        Some(run) => Ok(run),
        None => rows.next_run(Origin::ByHand),
    }
}
