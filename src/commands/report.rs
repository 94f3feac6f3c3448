//! The closing report of a command that has run or landed tasks.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use iop_integrator::api::{Goal, NextAction, RepositoryUse, Selection, Situation};
use iop_integrator::task::{Role, TaskKey};
use iop_integrator::{Api, Task};
use iop_overlay::{Context, Error, Result};
use rustix::fs::Access;
use rustix::io::Errno;

use crate::output::{self, Case, json, junit, markdown, rows};
use crate::session::{Global, Session};

/// Reports in files, for CI.
#[derive(clap::Args, Default)]
pub struct ReportFiles {
    /// Write a JUnit report, with a test case for each task; implies --unmount
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Append a Markdown summary; implies --unmount
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
}

impl ReportFiles {
    /// With absolute paths that can be written, so that no work ends in a report that cannot be.
    pub fn resolve(&self, global: &Global) -> Result<Self> {
        let resolve = |it: &Option<PathBuf>| it.as_ref().map(|it| writable(global, it, false));
        let (junit, summary) = (resolve(&self.junit), resolve(&self.summary));
        Ok(Self { junit: junit.transpose()?, summary: summary.transpose()? })
    }

    pub fn are_wanted(&self) -> bool {
        self.junit.is_some() || self.summary.is_some()
    }

    fn write(&self, api: &Api, situation: &Situation, tasks: &[&Task], goal: Goal) -> Result<()> {
        let case = |task| Case {
            task,
            stage: situation.stage(task),
            detail: rows::detail(api, situation, task),
            passed: goal.is_met(situation, task),
        };
        let cases: Vec<_> = tasks.iter().copied().filter(|_| self.are_wanted()).map(case).collect();
        if let Some(path) = &self.junit {
            put(path, &junit::render(api, &cases)?, false).at("write", path)?;
        }
        if let Some(path) = &self.summary {
            put(path, markdown::render(&cases).as_bytes(), true).at("write", path)?;
        }
        Ok(())
    }
}

/// The absolute path of a file or directory that can be written or made. Nothing is made yet, since
/// a new file in the workspace would be pinned.
pub fn writable(global: &Global, path: &Path, is_dir: bool) -> Result<PathBuf> {
    let path = global.dir()?.join(path);
    let existing = path.ancestors().find(|it| it.exists()).unwrap_or(&path);
    let checked = match (existing.is_dir(), is_dir || existing != path) {
        (true, false) => Err(Errno::ISDIR),
        (false, true) => Err(Errno::NOTDIR),
        _ => rustix::fs::access(existing, Access::WRITE_OK),
    };
    checked.at("write", &path).map_err(|error| Error::usage(error).hint("give another path"))?;
    Ok(path)
}

fn put(path: &Path, bytes: &[u8], append: bool) -> std::io::Result<()> {
    path.parent().map(std::fs::create_dir_all).transpose()?;
    let mut options = File::options();
    options.create(true).write(true).append(append).truncate(!append).open(path)?.write_all(bytes)
}

/// Writes the files, and prints the summary of these tasks.
pub fn close(
    session: &Session,
    files: &ReportFiles,
    keys: &[TaskKey],
    goal: Goal,
) -> Result<Situation> {
    let api = &session.api;
    let situation = api.reports().situation(Selection::Current(keys))?;
    let mut tasks: Vec<_> = keys.iter().filter_map(|key| situation.task(key)).collect();
    tasks.retain(|task| task.try_of.is_none());
    tasks.sort_by_key(|task| task.number);
    files.write(api, &situation, &tasks, goal)?;
    let repositories = api.reports().repository_use(&situation, &tasks)?;
    session.reporter.clear();
    if session.json {
        let mut report = json::report(api, &situation, &tasks);
        (report["event"], report["repositories"]) =
            ("summary".into(), serde_json::json!(repositories));
        output::json(&report);
        return Ok(situation);
    }
    rows::table(api, &situation, &tasks);
    rows::left_out(&tasks);
    if let [only] = tasks.iter().filter(|task| task.blocker().is_some()).collect::<Vec<_>>()[..] {
        output::excerpt(only);
    }
    repositories.inspect(print_repositories);
    let stages = tasks.iter().map(|task| situation.stage(task));
    output::line(if tasks.is_empty() {
        "nothing to land".into()
    } else {
        rows::tally(stages, true)
    });
    rows::next(next(&situation, &tasks, goal).as_ref());
    Ok(situation)
}

/// A shard's queue is not for landing, so there the way on is a task's own, or the import.
fn next(situation: &Situation, tasks: &[&Task], goal: Goal) -> Option<NextAction> {
    if goal != Goal::Export {
        return situation.next().map(|next| next.1);
    }
    let mut unmet = tasks.iter().filter(|it| !goal.is_met(situation, it));
    let import =
        NextAction::new(Role::Integrator, "integrate import DIR", "where they are to land");
    unmet.find_map(|it| situation.action(it)).or(Some(import))
}

fn print_repositories(RepositoryUse { read, written, verified, to_land }: &RepositoryUse) {
    let parts =
        [("read", read), ("written", written), ("verified", verified), ("still to land", to_land)];
    let parts = parts.map(|(heading, ids)| {
        let ids: Vec<_> = ids.iter().map(String::as_str).collect();
        format!("{heading}: {}", if ids.is_empty() { "none".into() } else { ids.join(", ") })
    });
    output::line(format!("repositories {}", parts.join("; ")));
}
