//! Tasks as aligned rows, ending in what to do next.

use std::path::Path;
use std::time::Duration;

use console::{StyledObject, style};
use iop_integrator::next::{Action, Situation};
use iop_integrator::patch::Totals;
use iop_integrator::role::tail;
use iop_integrator::task::{Resolution, State, now, some_of};
use iop_integrator::{Task, Workspace};

use super::{count, line, plain};

pub fn state(state: State) -> StyledObject<String> {
    let text = style(format!("{:9}", state.to_string()));
    match state {
        State::Landed => text.green(),
        State::Blocked => text.red(),
        State::Waiting | State::Discarded => text.dim(),
        State::Open | State::Reviewing => text.yellow(),
        _ => text.cyan(),
    }
}

pub fn totals(totals: Totals) -> String {
    let part =
        |sign: char, lines: u64| if lines == 0 { String::new() } else { format!(" {sign}{lines}") };
    let text = format!(
        "{:8}{}{}",
        count(totals.files, "file"),
        part('+', totals.added),
        part('-', totals.removed)
    );
    if totals.files == 0 { "no changes".into() } else { text.trim_end().into() }
}

/// The last thing that a task's command printed.
pub fn last_line(log: &Path) -> String {
    let text = tail(log, 0, 2048);
    let last = text.rsplit(['\n', '\r']).map(plain).find(|it| !it.trim().is_empty());
    let last = last.filter(|it| !it.starts_with("--- ")).unwrap_or_default().replace('\t', " ");
    console::truncate_str(last.trim(), 100, "…").into()
}

/// What there is to say of a task, given only the task.
pub fn outcome(task: &Task) -> String {
    let size = task.revision().map(|revision| totals(revision.totals)).unwrap_or_default();
    match (task.state, &task.blocker, &task.resolution) {
        (_, Some(blocker), _) => plain(&blocker.summary).replace('\n', " "),
        (State::Landed, ..) if task.newer_edits => format!("{size}; newer edits in its view"),
        (State::Landed | State::Queued | State::Verifying | State::Reviewing, ..) => size,
        (State::Discarded, ..) if task.undone => "undone".into(),
        (State::Discarded, ..) => String::new(),
        (_, _, Some(Resolution::Due)) => "to be resolved in its turn".into(),
        (_, _, Some(Resolution::Synced(paths))) if paths.is_empty() => {
            "synced, with no conflict".into()
        }
        (_, _, Some(Resolution::Synced(paths))) => {
            format!("synced; conflict in {}", some_of(paths))
        }
        (State::Running, ..) if task.failures > 0 => format!("attempt {}", task.failures + 1),
        _ => String::new(),
    }
}

pub fn detail(workspace: &Workspace, situation: &Situation, task: &Task) -> String {
    let elapsed = humantime::format_duration(Duration::from_secs(now().saturating_sub(task.since)));
    let awaited: Vec<_> = situation.awaited(task).iter().map(|it| it.id()).collect();
    let more = match situation.holder(task) {
        Some(holder) => format!("held by {}", holder.id()),
        None if !awaited.is_empty() => format!("after {}", some_of(&awaited)),
        None if situation.claimed.contains(task.id()) => {
            format!("{elapsed}  {}", last_line(&workspace.log_path(task.id())))
        }
        None if task.state == State::Verifying && situation.draining => elapsed.to_string(),
        None if task.state == State::Running && !task.started => "not started".into(),
        None if task.is_automatic() || task.state == State::Verifying => "interrupted".into(),
        None if task.state == State::Open
            && task.ordinal.is_none()
            && task.resolution.is_none() =>
        {
            "deferred".into()
        }
        None => String::new(),
    };
    format!("{}  {more}", outcome(task)).trim().into()
}

/// In queue order, then those without an ordinal.
pub fn lines(workspace: &Workspace, situation: &Situation, tasks: &[&Task]) -> Vec<String> {
    let mut tasks = tasks.to_vec();
    tasks.sort_by_key(|task| (task.ordinal.unwrap_or(u64::MAX), task.number));
    let ordinal = |task: &Task| task.ordinal.map_or("-".into(), |it| it.to_string());
    let digits = tasks.iter().map(|task| ordinal(task).len()).max().unwrap_or(0);
    let width = tasks.iter().map(|task| task.id().len()).max().unwrap_or(0);
    let row = |task: &&Task| {
        let (place, id, detail) = (ordinal(task), task.id(), detail(workspace, situation, task));
        format!("  {place:>digits$}  {id:width$}  {} {detail}", state(task.state))
            .trim_end()
            .to_owned()
    };
    tasks.iter().map(row).collect()
}

pub fn table(workspace: &Workspace, situation: &Situation, tasks: &[&Task]) {
    if !tasks.is_empty() {
        line(lines(workspace, situation, tasks).join("\n"));
    }
}

/// `2 landed, uncommitted; 1 blocked`
pub fn tally(tasks: &[&Task], just_landed: bool) -> String {
    use State::*;
    let states = [
        Landed, Verifying, Queued, Reviewing, Checking, Running, Open, Blocked, Waiting, Discarded,
    ];
    let part = |state: State| match tasks.iter().filter(|task| task.state == state).count() {
        0 => None,
        number if state == Landed && just_landed => Some(format!("{number} landed, uncommitted")),
        number => Some(format!("{number} {state}")),
    };
    let parts: Vec<_> = states.into_iter().filter_map(part).collect();
    if parts.is_empty() { "no tasks".into() } else { parts.join("; ") }
}

/// Names what tasks wrote that does not land.
pub fn left_out(tasks: &[&Task]) {
    let with_revisions =
        tasks.iter().filter_map(|task| Some((task.id(), &task.revision()?.left_out)));
    for (id, left_out) in with_revisions.filter(|it| !it.1.is_empty()).take(20) {
        line(style(format!("left out of {id}: {}", some_of(left_out))).dim());
    }
}

/// The end of a blocker's evidence.
pub fn evidence(task: &Task) {
    let text = task.blocker.as_ref().map(|blocker| plain(&blocker.evidence)).unwrap_or_default();
    let lines: Vec<_> = text.trim_end().lines().collect();
    if lines.len() > 20 {
        line(style(format!("    … `iop-agent task show {}` has the rest", task.id())).dim());
    }
    for text in &lines[lines.len().saturating_sub(20)..] {
        line(format!("    {text}").trim_end());
    }
}

pub fn next_line(action: &Action) -> String {
    let why = style(plain(&format!("({}: {})", action.role, action.reason))).dim();
    format!("{} {}   {why}", style("NEXT:").bold(), action.command)
}

pub fn next(action: Option<&Action>) {
    action.map(|action| line(next_line(action)));
}
