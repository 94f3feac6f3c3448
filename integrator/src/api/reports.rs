//! Reading. Only [`ReportApi::diff`] and [`ReportApi::preflight`] ever enter a view.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use iop_overlay::snapshot::LeftOut;
use iop_overlay::view::Backing;
use iop_overlay::{Contents, Error, Fault, Hash, Operation, RepoPath, Result};
use serde::Serialize;

use super::preflight::{self, Preflight};
use crate::flow::changes::ViewChanges;
use crate::flow::start::{self, RunChoice};
use crate::ledger::Receipt;
use crate::lock::Lock;
use crate::resources::Resources;
use crate::schedule::survey::{Selection, survey};
use crate::schedule::{NextAction, Situation};
use crate::storage::SharedLock;
use crate::task::{Role, Stage, Task, TaskKey, TaskState, TimelineEntry};
use crate::views::{self, ViewInUse};

#[derive(Clone, Copy)]
pub struct ReportApi<'a>(pub(super) &'a Resources);

pub struct ViewPlace {
    pub path: PathBuf,
    /// The process that serves an overlay.
    pub server: Option<u32>,
    /// Whether its files can be reached now.
    pub mounted: bool,
    /// The first of its ports.
    pub port: Option<u16>,
}

pub struct TaskDetails {
    pub timeline: Vec<TimelineEntry>,
    pub receipts: Vec<Receipt>,
    /// The commits and ignored files that an earlier release copied out.
    pub evidence: Vec<PathBuf>,
}

pub struct TaskDiff {
    pub task: Task,
    pub change_set: Hash,
    pub operations: Vec<Operation>,
    pub contents: Box<dyn Contents>,
    pub left_out: Vec<LeftOut>,
    /// Contents are read from it.
    pub(super) _view: Option<ViewInUse>,
}

/// The one thing to do now.
pub struct NextStep {
    pub action: NextAction,
    pub task: Option<Task>,
    /// For the roles that work in a view.
    pub view: Option<PathBuf>,
    pub prompt: Option<String>,
}

/// The ids of the declared repositories, by what some tasks did with them.
#[derive(Default, Serialize)]
pub struct RepositoryUse {
    pub read: BTreeSet<String>,
    pub written: BTreeSet<String>,
    pub verified: BTreeSet<String>,
    pub to_land: BTreeSet<String>,
}

impl ReportApi<'_> {
    pub fn task(&self, name: &str) -> Result<Task> {
        self.0.ledger.read(|rows| rows.named(name))
    }

    /// Whether any run has a task with this id.
    pub fn knows(&self, id: &str) -> bool {
        self.0.ledger.read(|rows| rows.namesakes(id)).is_ok_and(|tasks| !tasks.is_empty())
    }

    /// Grows with every change to any task, so it is 0 until there is one.
    pub fn version(&self) -> Result<u64> {
        self.0.ledger.read(|rows| rows.version())
    }

    pub fn situation(&self, selection: Selection) -> Result<Situation> {
        survey(&self.0.ledger, &self.0.storage, selection)
    }

    /// `None` when all is complete, the tasks of the workspace's own `plan` too.
    pub fn next(&self, plan: &Path) -> Result<Option<NextStep>> {
        let mut situation = self.situation(Selection::Current(&[]))?;
        if situation.next().is_none() && plan.exists() {
            match self.unfinished_plan(plan)? {
                Ok(action) => {
                    return Ok(Some(NextStep { action, task: None, view: None, prompt: None }));
                }
                Err(keys) => situation = self.situation(Selection::Current(&keys))?,
            }
        }
        situation.next().map(|(task, action)| self.brief(&situation, task, action)).transpose()
    }

    /// What a plan still needs, or else its tasks.
    fn unfinished_plan(&self, plan: &Path) -> Result<Result<NextAction, Vec<TaskKey>>> {
        let planned = self.0.rulebook.reader.read(Some(plan), None)?.tasks;
        let chosen = match start::choose_for_plan(self.0, plan, &planned, RunChoice::Ask) {
            Err(error) if error.fault == Fault::Ambiguous => {
                let reason = format!("{error}; or `run --resume` counts it as done");
                return Ok(Ok(NextAction::new(Role::User, "run --new", reason)));
            }
            chosen => chosen?,
        };
        let known = self.0.ledger.read(|rows| rows.tasks_of(chosen.run.number))?;
        let known: BTreeMap<_, _> =
            known.iter().chain(&chosen.adopted).map(|it| (it.id(), it)).collect();
        let keys = planned.iter().filter_map(|spec| Some(known.get(&*spec.id)?.key.clone()));
        let (keys, file) =
            (keys.collect::<Vec<_>>(), plan.file_name().unwrap_or_default().display());
        let reason = match planned.len() - keys.len() {
            0 => return Ok(Err(keys)),
            1 => format!("dispatch 1 task of {file}"),
            new => format!("dispatch {new} tasks of {file}"),
        };
        Ok(Ok(NextAction::new(Role::Integrator, "run", reason)))
    }

    /// Adds the view and the prompt, for the roles that have them. A view that is needed and is not
    /// mounted makes mounting it the step.
    fn brief(
        &self,
        situation: &Situation,
        task: Option<&Task>,
        mut action: NextAction,
    ) -> Result<NextStep> {
        let (mut view, mut prompt) = (None, None);
        let in_view = matches!(action.role, Role::Worker | Role::Reviewer | Role::Resolver);
        if let Some(task) = task.filter(|_| in_view) {
            let place = self.view(task);
            view = place.as_ref().map(|it| it.path.clone());
            if place.is_some_and(|it| it.mounted) || action.command.contains(" task sync ") {
                let shown = view.as_ref().map_or("its view".into(), |it| it.display().to_string());
                prompt = crate::rules::present_templates(self.0, task)?.fill(
                    &self.0.ledger,
                    action.role,
                    task,
                    &shown,
                )?;
            } else {
                let (command, reason) =
                    (format!("task mount {}", situation.name(task)), "its view is needed");
                action = NextAction::new(Role::Integrator, command, reason);
            }
        }
        Ok(NextStep { action, task: task.cloned(), view, prompt })
    }

    pub fn view(&self, task: &Task) -> Option<ViewPlace> {
        let view = views::find(&self.0.storage, &task.key).ok()??;
        let server = view.layer().server().map(|pid| pid.as_raw_nonzero().get() as u32);
        // Inside a task, no server can be seen.
        let mounted =
            server.is_some() || view.record.backing != Backing::Overlay || !self.0.storage.writable;
        let port = iop_guard::claimed_ports(&view.scratch());
        Some(ViewPlace { path: view.path(), server, mounted, port })
    }

    pub fn details(&self, task: &Task) -> Result<TaskDetails> {
        let (timeline, receipts) = self
            .0
            .ledger
            .read(|rows| Ok((rows.timeline(&task.key)?, rows.receipts_of(&task.key)?)))?;
        let kept = fs::read_dir(self.0.storage.task_dir(&task.key)).into_iter().flatten().flatten();
        let is_evidence = |it: &PathBuf| {
            it.ends_with("ignored") || it.extension().is_some_and(|it| it == "bundle")
        };
        Ok(TaskDetails {
            timeline,
            receipts,
            evidence: kept.map(|it| it.path()).filter(is_evidence).collect(),
        })
    }

    /// Where a task's own commands print.
    pub fn log(&self, task: &Task) -> PathBuf {
        self.0.storage.log_path(&task.key)
    }

    /// The task's own log, then its checks' in the order that they were last written.
    pub fn logs(&self, task: &Task) -> Vec<PathBuf> {
        let checks = fs::read_dir(self.0.storage.task_dir(&task.key).join("checks"));
        let mut logs: Vec<_> = checks.into_iter().flatten().flatten().map(|it| it.path()).collect();
        logs.sort_by_cached_key(|log| log.metadata().and_then(|it| it.modified()).ok());
        logs.insert(0, self.log(task));
        logs
    }

    /// Whether some command is at work that may yet add to a task's logs.
    pub fn is_moving(&self, task: &Task) -> bool {
        let storage = &self.0.storage;
        let driven = storage.is_claimed(&task.key)
            || Lock::is_shared(&storage.lock_path(SharedLock::Scheduling))
            || Lock::is_held(&storage.lock_path(SharedLock::Queue));
        driven && (task.is_automatic() || task.is_queued() || task.state == TaskState::Waiting)
    }

    /// What a task's view holds now or, without one or with `revision`, what was frozen.
    pub fn diff(&self, name: &str, revision: Option<usize>) -> Result<TaskDiff> {
        let (storage, task) = (&self.0.storage, self.task(name)?);
        let is_done = task.has_landed() && !task.has_newer_edits();
        if revision.is_none() && !is_done && views::find(storage, &task.key)?.is_some() {
            let view = views::enter(self.0, &task.key)?;
            let changes = ViewChanges::read(storage, &self.0.ledger.task(&task.key)?, &view)?;
            let (change_set, operations) = (changes.hash(), changes.operations.clone());
            let (left_out, contents) = (changes.frozen.left_out.clone(), Box::new(changes));
            return Ok(TaskDiff {
                task,
                change_set,
                operations,
                contents,
                left_out,
                _view: Some(view),
            });
        }
        let count = task.revisions.len();
        let Some(revision) = task.revisions.get(revision.unwrap_or(count).wrapping_sub(1)).cloned()
        else {
            let plural = if count == 1 { "" } else { "s" };
            let message = format!("{name} is {}, and has {count} revision{plural}", task.stage());
            return Err(Error::of(Fault::NotFound, message)
                .hint(format!("`iop-agent task show {name}` says what there is of it")));
        };
        let frozen =
            storage.change_set(revision.change_set).map_err(|error| match task.is_finished() {
                true => error.hint("gc frees the change sets of finished tasks"),
                false => error,
            })?;
        let (change_set, operations, left_out) =
            (frozen.hash, frozen.operations.clone(), revision.left_out);
        Ok(TaskDiff {
            task,
            change_set,
            operations,
            contents: Box::new(frozen),
            left_out,
            _view: None,
        })
    }

    /// Merges and compares with the disk as a landing would, and writes nothing to the workspace.
    pub fn preflight(&self, name: &str) -> Result<Preflight> {
        preflight::preflight(self.0, &self.task(name)?.key)
    }

    /// The pinned files that more than one task at work has changed, with those tasks.
    pub fn overlaps(&self, situation: &Situation) -> BTreeMap<RepoPath, Vec<String>> {
        let storage = &self.0.storage;
        let at_work =
            |it: &&Task| it.state == TaskState::Open || situation.claimed.contains(&it.key);
        let with_views = situation.tasks().iter().filter(at_work);
        let with_views =
            with_views.filter_map(|task| Some((task, views::find(storage, &task.key).ok()??)));
        let (with_views, mut writers) =
            (with_views.collect::<Vec<_>>(), BTreeMap::<_, Vec<_>>::new());
        for (task, view) in with_views.iter().filter(|_| with_views.len() > 1) {
            let Ok(snapshot) = storage.snapshot(view.record.snapshot) else { continue };
            // A plain directory is only read, and an overlay's server is only asked.
            let touched = match view.record.backing {
                Backing::Overlay => view.peek_touched(),
                _ => view.touched(&snapshot).ok(),
            };
            let source = touched.into_iter().flatten().filter(|it| snapshot.source(it).is_some());
            for at in source.filter_map(|it| snapshot.scope().locate(&it)) {
                writers.entry(at).or_default().push(situation.name(task));
            }
        }
        writers.retain(|_, tasks| tasks.len() > 1);
        writers
    }

    /// `None` for a project that declares no repository.
    pub fn repository_use(
        &self,
        situation: &Situation,
        tasks: &[&Task],
    ) -> Result<Option<RepositoryUse>> {
        if tasks.iter().all(|task| task.scope().repositories.iter().all(|it| it.id == ".")) {
            return Ok(None);
        }
        let mut used = RepositoryUse::default();
        for task in tasks.iter().filter(|task| task.stage() != Stage::Discarded) {
            let in_scope =
                task.scope().repositories.iter().filter(|it| task.access(&it.id).is_some());
            used.read.extend(in_scope.map(|repository| repository.id.clone()));
            let landed = situation.stage(task) == Stage::Landed;
            let frozen =
                task.revision().and_then(|it| self.0.storage.change_set(it.change_set).ok());
            let written =
                frozen.into_iter().flat_map(|it| it.operations).map(|it| it.at.repository);
            if landed { &mut used.written } else { &mut used.to_land }.extend(written);
            let receipts = self.0.ledger.read(|rows| rows.receipts_of(&task.key))?.into_iter();
            let vouching = receipts.filter(|it| it.passed() && !it.baseline && landed);
            used.verified.extend(vouching.flat_map(|it| it.repositories.into_keys()));
        }
        Ok(Some(used))
    }
}
