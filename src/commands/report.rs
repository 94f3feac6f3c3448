//! The closing report of a command that has run or landed tasks.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use iop_integrator::next::{Action, Situation};
use iop_integrator::task::{Role, State};
use iop_integrator::{Task, Workspace};
use iop_overlay::{Context, Error, Result};
use rustix::fs::Access;
use rustix::io::Errno;
use serde::Serialize;

use crate::output::{self, Case, json, junit, markdown, rows};
use crate::scheduler::Goal;
use crate::session::{Global, Session};

/// Reports in files, for CI.
#[derive(clap::Args)]
pub struct Reports {
    /// Write a JUnit report, with a test case for each task; implies --unmount
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Append a Markdown summary; implies --unmount
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
}

impl Reports {
    /// With absolute paths that can be written, so that no work ends in a report that cannot be.
    pub fn resolve(&self, global: &Global) -> Result<Self> {
        let resolve = |it: &Option<PathBuf>| it.as_ref().map(|it| writable(global, it, false));
        let (junit, summary) = (resolve(&self.junit), resolve(&self.summary));
        Ok(Self { junit: junit.transpose()?, summary: summary.transpose()? })
    }

    pub fn are_wanted(&self) -> bool {
        self.junit.is_some() || self.summary.is_some()
    }

    pub fn write(
        &self,
        workspace: &Workspace,
        situation: &Situation,
        ids: &HashSet<String>,
        goal: Goal,
    ) -> Result<()> {
        let tasks = situation.tasks.iter().filter(|task| ids.contains(task.id()));
        let cases: Vec<_> = tasks
            .filter(|_| self.are_wanted())
            .map(|task| Case {
                task,
                detail: rows::detail(workspace, situation, task),
                passed: goal.is_met(task),
            })
            .collect();
        if let Some(path) = &self.junit {
            put(path, &junit::render(workspace, &cases)?, false).at("write", path)?;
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

pub fn summary(
    session: &Session,
    situation: &Situation,
    ids: &HashSet<String>,
    goal: Goal,
) -> Result<()> {
    let workspace = &session.workspace;
    let tasks: Vec<_> = situation.tasks.iter().filter(|task| ids.contains(task.id())).collect();
    let repositories = Repositories::of(workspace, &tasks)?;
    session.reporter.clear();
    if session.json {
        let mut report = json::report(workspace, situation, &tasks);
        (report["event"], report["repositories"]) =
            ("summary".into(), serde_json::json!(repositories));
        output::json(&report);
        return Ok(());
    }
    rows::table(workspace, situation, &tasks);
    rows::left_out(&tasks);
    let blocked: Vec<_> = tasks.iter().filter(|task| task.state == State::Blocked).collect();
    if let [only] = blocked[..] {
        rows::evidence(only);
    }
    repositories.inspect(Repositories::print);
    output::line(if tasks.is_empty() {
        "nothing to land".into()
    } else {
        rows::tally(&tasks, true)
    });
    rows::next(next(situation, &tasks, goal).as_ref());
    Ok(())
}

/// A shard's queue is not for landing, so there the way on is a task's own, or the import.
fn next(situation: &Situation, tasks: &[&Task], goal: Goal) -> Option<Action> {
    if goal != Goal::Export {
        return situation.next().map(|next| next.1);
    }
    let unmet = tasks.iter().filter(|it| !goal.is_met(it)).find_map(|it| situation.action(it));
    unmet.or(Some(Action::new(Role::Integrator, "integrate import DIR", "where they are to land")))
}

/// Repository ids under each of `read`, `written`, `verified` and `to_land`.
#[derive(Serialize)]
struct Repositories(BTreeMap<&'static str, BTreeSet<String>>);

const HEADINGS: [(&str, &str); 4] = [
    ("read", "read"),
    ("written", "written"),
    ("verified", "verified"),
    ("to_land", "still to land"),
];

impl Repositories {
    /// `None` for a project that declares no repository.
    fn of(workspace: &Workspace, tasks: &[&Task]) -> Result<Option<Self>> {
        if tasks.iter().all(|task| task.scope().repositories.iter().all(|it| it.id == ".")) {
            return Ok(None);
        }
        let mut sets: BTreeMap<_, BTreeSet<String>> =
            HEADINGS.map(|it| (it.0, BTreeSet::new())).into();
        let mut add = |heading: &'static str, id: &String| {
            _ = sets.entry(heading).or_default().insert(id.clone())
        };
        for task in tasks.iter().filter(|task| task.state != State::Discarded) {
            let in_scope =
                task.scope().repositories.iter().filter(|it| task.access(&it.id).is_some());
            in_scope.for_each(|repository| add("read", &repository.id));
            let heading = if task.state == State::Landed { "written" } else { "to_land" };
            let change_set =
                task.revision().and_then(|it| workspace.change_set(it.change_set).ok());
            change_set
                .iter()
                .flat_map(|it| &it.operations)
                .for_each(|it| add(heading, &it.at.repository));
            let receipts = workspace.ledger.read(|rows| rows.receipts_of(task.id()))?;
            let vouching = receipts
                .iter()
                .filter(|it| it.passed() && !it.baseline && task.state == State::Landed);
            vouching.flat_map(|it| it.repositories.keys()).for_each(|id| add("verified", id));
        }
        Ok(Some(Self(sets)))
    }

    fn print(&self) {
        let part = |(key, heading): (&str, &str)| {
            let ids: Vec<_> = self.0[key].iter().map(String::as_str).collect();
            format!("{heading}: {}", if ids.is_empty() { "none".into() } else { ids.join(", ") })
        };
        output::line(format!("repositories {}", HEADINGS.map(part).join("; ")));
    }
}
