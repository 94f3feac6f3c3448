//! The closing report of a command that has run or landed tasks.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use iop_integrator::next::Situation;
use iop_integrator::task::State;
use iop_integrator::{Task, Workspace};
use iop_overlay::Result;
use serde::Serialize;

use crate::output::{self, json, rows};
use crate::session::Session;

pub fn summary(session: &Session, situation: &Situation, ids: &HashSet<String>) -> Result<()> {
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
    rows::next(situation.next().map(|next| next.1).as_ref());
    Ok(())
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
