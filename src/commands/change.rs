//! What all commands that change tasks share.

use iop_integrator::{Api, Task};
use iop_overlay::Result;

use super::arguments::TaskNames;
use crate::output::progress::Show;
use crate::output::{self, json, rows};
use crate::session::{DONE, Exit, Global, Intent, Session, UNFINISHED};
use iop_integrator::api::{BulkVerb, Selection};

/// A session that may run roles, and keeps no view busy.
pub fn open(global: &Global) -> Result<Session> {
    let session = global.open(Intent::Change)?;
    session.supervise(if console::user_attended_stderr() { Show::Tasks } else { Show::Little })?;
    std::env::set_current_dir("/")?;
    Ok(session)
}

/// Does one thing to one task, and reports where that leaves it.
pub fn change(global: &Global, change: impl FnOnce(&Api) -> Result<Task>) -> Result<Exit> {
    let session = open(global)?;
    let task = change(&session.api).inspect_err(|_| session.reporter.clear())?;
    session.conclude(&task)
}

/// Does one thing to several tasks in turn. One that fails stops no other, and the exit status is the
/// worst of them. `change` gives `None` for a task that it has left alone, and said why.
pub fn change_each(
    global: &Global,
    verb: BulkVerb,
    names: &TaskNames,
    change: impl Fn(&Session, &str) -> Result<Option<Task>>,
) -> Result<Exit> {
    let session = open(global)?;
    // Stopping, like discarding, leaves a task just as was asked.
    let exit_of = |task: &Task| {
        if task.blocker().is_some() && verb != BulkVerb::Stop { UNFINISHED } else { DONE }
    };
    if let [name] = &names.ids[..] {
        let task = change(&session, name).inspect_err(|_| session.reporter.clear())?;
        return task.map_or(Ok(UNFINISHED), |task| session.conclude(&task).map(|_| exit_of(&task)));
    }
    let (tasks, mut exit) = (session.api.tasks().choose(verb, &names.ids)?, DONE);
    for task in &tasks {
        session.fail_if_stopped("run")?;
        exit = exit.max(match change(&session, &task.full_name()) {
            Ok(task) => task.as_ref().map_or(UNFINISHED, exit_of),
            Err(error) => {
                output::error(&error);
                if error.is_usage() { 2 } else { 3 }
            }
        });
    }
    let keys: Vec<_> = tasks.iter().map(|task| task.key.clone()).collect();
    let situation = session.api.reports().situation(Selection::Current(&keys))?;
    let tasks: Vec<_> = keys.iter().filter_map(|key| situation.task(key)).collect();
    session.reporter.clear();
    if session.json {
        output::json(&json::report(&session.api, &situation, &tasks));
    } else {
        rows::table(&session.api, &situation, &tasks);
        rows::left_out(&tasks);
        output::line(rows::tally(tasks.iter().map(|task| situation.stage(task)), false));
        rows::next(situation.next().map(|next| next.1).as_ref());
    }
    Ok(exit)
}
