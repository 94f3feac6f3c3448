//! Keeping a task's commands and checks in step with the user's files.
//!
//! The files as they are decide, with one exception: what a landing has edited in them since a run
//! began cannot weaken that run. Each such edit is read before and after, and a gate that still
//! stands as the edit left it counts as it stood before.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use iop_overlay::{Contents, Result, Version};

use crate::ledger::Survive;
use crate::prompt::Templates;
use crate::resources::Resources;
use crate::run::{Origin, Run};
use crate::settings::{PlanReading, RulesStamp, RunRules};
use crate::spec::{Drift, Overrides, Spec};
use crate::task::{Task, TaskEvent, TaskKey};
use crate::workspace_lock::WorkspaceLock;

/// Brings a task up to date, before one of its roles starts.
pub fn refresh(res: &Resources, task: Task) -> Result<Task> {
    let run = res.ledger.read(|rows| rows.run(task.run))?;
    let rules = match cached(res, &run) {
        Some(rules) => rules,
        None => read(&WorkspaceLock::take(res)?, &run, &task)?,
    };
    let (overrides, predecessors) = (task.overrides.clone(), task.predecessors.clone());
    store(res, present_spec(&run, &rules, &task, &overrides), task, overrides, predecessors)
}

/// As [`refresh`], for whoever holds the lock.
pub fn refresh_locked(locked: &WorkspaceLock, task: Task) -> Result<Task> {
    amend(locked, task, &Overrides::default(), None)
}

/// As [`refresh_locked`], with more from the command line, and with other predecessors.
pub fn amend(
    locked: &WorkspaceLock,
    task: Task,
    overrides: &Overrides,
    after: Option<(&Spec, Vec<TaskKey>)>,
) -> Result<Task> {
    let run = locked.res.ledger.read(|rows| rows.run(task.run))?;
    let rules = read(locked, &run, &task)?;
    let overrides = overrides.or(&task.overrides);
    let (named, predecessors) = after.unwrap_or_else(|| (&task.spec, task.predecessors.clone()));
    let spec = Spec {
        after: named.after.clone(),
        on: named.on.clone(),
        ..present_spec(&run, &rules, &task, &overrides)
    };
    store(locked.res, spec, task, overrides, predecessors)
}

/// The templates of a task's run, as they were at its last [`refresh`].
pub fn templates(res: &Resources, task: &Task) -> Templates {
    let rules = res.rulebook.read.lock().get(&task.run).cloned();
    templates_by(res, rules.as_deref(), task)
}

/// As [`templates`], from the files as they are now. Nothing is locked, so a report can ask.
pub fn present_templates(res: &Resources, task: &Task) -> Result<Templates> {
    let run = res.ledger.read(|rows| rows.run(task.run))?;
    Ok(templates_by(res, Some(&read_files(res, &run, task)?), task))
}

/// A reviewer's template is a gate.
fn templates_by(res: &Resources, rules: Option<&RunRules>, task: &Task) -> Templates {
    let present = rules.and_then(|it| it.present.as_ref());
    let mut templates =
        present.map_or(&res.rulebook.preferences.templates, |it| &it.templates).clone();
    for [before, after] in rules.iter().flat_map(|it| &it.landed_edits) {
        if templates.reviewer == after.templates.reviewer {
            templates.reviewer = before.templates.reviewer.clone();
        }
    }
    if let Some(kept) = &task.overrides.reviewer_template {
        templates.reviewer = kept.text.clone();
    }
    templates
}

fn store(
    res: &Resources,
    spec: Spec,
    task: Task,
    overrides: Overrides,
    predecessors: Vec<TaskKey>,
) -> Result<Task> {
    if (&spec, &overrides, &predecessors) == (&task.spec, &task.overrides, &task.predecessors) {
        return Ok(task);
    }
    let event = TaskEvent::Amended { spec: spec.into(), overrides, predecessors };
    res.ledger.append(&task.key, Survive::Crash, event)
}

fn plan_path(res: &Resources, run: &Run) -> Option<PathBuf> {
    run.plan().map(|plan| res.root.join(plan)).filter(|plan| plan.exists())
}

fn stamp(res: &Resources, run: &Run) -> RulesStamp {
    let files = res.rulebook.reader.files(plan_path(res, run).as_deref());
    let stamp = |file: &PathBuf| {
        let found = file.metadata().ok()?;
        Some((found.modified().ok()?, found.len(), found.ino()))
    };
    (run.landing, files.iter().map(stamp).collect())
}

fn cached(res: &Resources, run: &Run) -> Option<Arc<RunRules>> {
    let rules = res.rulebook.read.lock().get(&run.number).cloned();
    rules.filter(|rules| rules.stamp == stamp(res, run))
}

/// Under the lock, so that no landing has changed a file without being in the ledger yet.
fn read(locked: &WorkspaceLock, run: &Run, task: &Task) -> Result<Arc<RunRules>> {
    let res = locked.res;
    // Another task may have read them while this one waited for the lock.
    if let Some(rules) = cached(res, run) {
        return Ok(rules);
    }
    let rules = Arc::new(read_files(res, run, task)?);
    res.rulebook.read.lock().insert(run.number, rules.clone());
    Ok(rules)
}

fn read_files(res: &Resources, run: &Run, task: &Task) -> Result<RunRules> {
    let (reader, stamp, plan) = (&res.rulebook.reader, stamp(res, run), plan_path(res, run));
    let present = reader.read(plan.as_deref(), None).map(PlanReading::from);
    let present = present.map_err(|error| {
        res.observer.notice(format!("going on without settings: {error}"));
    });
    let files = reader.files(plan.as_deref()).into_iter();
    let files = files.filter_map(|file| {
        // A landing writes the file that a symlink leads to.
        let real = file.canonicalize().unwrap_or_else(|_| file.clone());
        let tree_path = real.strip_prefix(&task.scope().base).ok()?;
        Some((task.scope().locate(iop_overlay::path::as_bytes(tree_path))?, file))
    });
    let mut edits = Vec::new();
    for (at, file) in files {
        let found = res.ledger.read(|rows| rows.writes_to(&at, run.landing))?;
        edits.extend(
            found.into_iter().map(|(landing, it)| (landing, [it.old, it.new], file.clone())),
        );
    }
    edits.sort_by_key(|(landing, ..)| landing.number);
    let (mut landed_edits, mut last_readable) = (Vec::new(), None);
    for (landing, versions, file) in edits {
        let change_set = res.storage.change_set(landing.change_set)?;
        let reading = |file: &Path, version: Option<Version>| {
            let text = version.map(|it| change_set.content(it.hash)).transpose()?;
            reader.read(plan.as_deref(), Some((file, text.as_deref()))).map(PlanReading::from)
        };
        // Edits that leave the files unreadable in between count as one.
        let [before, after] = versions.map(|version| reading(&file, version).ok());
        match (last_readable.take().or(before), after) {
            (Some(before), Some(after)) => landed_edits.insert(0, [before, after]),
            (before, _) => last_readable = before,
        }
    }
    Ok(RunRules { stamp, present: present.ok(), landed_edits })
}

fn present_spec(run: &Run, rules: &RunRules, task: &Task, overrides: &Overrides) -> Spec {
    let id = &task.try_of.as_ref().map_or(&task.key, |it| &it.task).id();
    let (stored, planned) = (overrides.lay_over(task.spec.clone()), run.plans(id));
    let Some(present) = &rules.present else { return stored };
    if run.origin == Origin::Migrated || planned && !present.tasks.contains_key(id) {
        // Its plan is unknown or has dropped it. It is still never less checked than any task.
        let checks = if stored.checks.is_empty() { &present.defaults } else { &stored };
        return within_scope(
            Spec { checks: checks.checks.clone(), ..stored.clone() },
            stored,
            task,
        );
    }
    let spec_in = |reading: &PlanReading| {
        let spec = reading.tasks.get(id).filter(|_| planned);
        overrides.lay_over(spec.unwrap_or(&reading.defaults).clone())
    };
    let present = spec_in(present);
    let mut spec = present.clone();
    for [before, after] in &rules.landed_edits {
        restore_gates(&mut spec, &spec_in(before), &spec_in(after));
    }
    if !rules.landed_edits.is_empty() {
        spec.add_checks(&present.checks);
    }
    if let Some(tried) = &task.try_of {
        spec = spec.of_try(tried.number);
    } else if let Some(number) = task.picked {
        spec.run = spec.performer_of_try(number);
    }
    // What it was asked stays as it was once its worker is done, or its work would pass for another.
    if task.is_past_worker() || !planned {
        (spec.run, spec.prompt) = (stored.run.clone(), stored.prompt.clone());
    }
    (spec.id, spec.after, spec.on) = (stored.id.clone(), stored.after.clone(), stored.on.clone());
    within_scope(spec, stored, task)
}

/// Rules for a repository that was declared after a task's dispatch cannot hold for that task.
fn within_scope(spec: Spec, stored: Spec, task: &Task) -> Spec {
    let checked = spec.checks.iter().flat_map(|it| it.repository.iter().chain(&it.reads));
    match checked.chain(spec.repositories.keys()).all(|id| task.scope().repository(id).is_ok()) {
        true => spec,
        false => Spec { checks: stored.checks, repositories: stored.repositories, ..spec },
    }
}

/// Takes back what one landed edit did to the gates, where the user has not changed them since.
fn restore_gates(spec: &mut Spec, before: &Spec, after: &Spec) {
    fn restore<T: PartialEq + Clone + Default>(now: &mut T, before: &T, after: &T) {
        if now == after && *before != T::default() {
            *now = before.clone();
        }
    }
    restore(&mut spec.review, &before.review, &after.review);
    restore(&mut spec.selfcheck, &before.selfcheck, &after.selfcheck);
    restore(&mut spec.paths, &before.paths, &after.paths);
    restore(&mut spec.repositories, &before.repositories, &after.repositories);
    restore(&mut spec.max_cost, &before.max_cost, &after.max_cost);
    restore(&mut spec.pick, &before.pick, &after.pick);
    restore(&mut spec.drift, &before.drift, &after.drift);
    if spec.drift == after.drift && after.drift == Drift::Merge {
        spec.drift = before.drift;
    }
    if spec.fine_merge == after.fine_merge {
        spec.fine_merge &= before.fine_merge;
    }
    if spec.regenerate == after.regenerate {
        spec.regenerate = before.regenerate.clone();
    }
    // It runs outside the guard, so a task must not be able to set it.
    if spec.notify == after.notify {
        spec.notify = before.notify.clone();
    }
    if spec.verify_mode == after.verify_mode {
        spec.verify_mode = before.verify_mode;
    }
    if spec.changes == after.changes {
        spec.changes = before.changes;
    }
    if spec.guard == after.guard {
        spec.guard = before.guard;
    }
    let find = |spec: &Spec, name: &str| spec.checks.iter().find(|it| it.name == name).cloned();
    let earlier = before.checks.iter().filter_map(|check| match find(spec, &check.name) {
        now if now == find(after, &check.name) => Some(check.clone()),
        now => now,
    });
    let later = spec.checks.iter().filter(|it| find(before, &it.name).is_none()).cloned();
    spec.checks = earlier.chain(later).collect();
}
