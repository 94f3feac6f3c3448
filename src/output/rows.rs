//! Tasks as aligned rows, ending in what to do next.

use std::path::Path;
use std::time::Duration;

use console::{StyledObject, style};
use iop_integrator::api::{AgentStatus, NextAction, Situation, tail};
use iop_integrator::patch::Totals;
use iop_integrator::task::{Stage, TaskState, now, some_of};
use iop_integrator::{Api, Task};

use super::{count, line, plain};

pub fn state(state: Stage) -> StyledObject<String> {
    let text = style(format!("{:9}", state.to_string()));
    match state {
        Stage::Landed | Stage::Branched => text.green(),
        Stage::Blocked | Stage::Absent => text.red(),
        Stage::Waiting | Stage::Discarded => text.dim(),
        Stage::Open | Stage::Reviewing => text.yellow(),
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
    let size =
        task.settlement.iter().fold(size, |size, it| format!("{size}  {}", plain(&it.to_string())));
    match (&task.state, &task.synced) {
        (TaskState::Blocked(blocker), _) => plain(&blocker.summary).replace('\n', " "),
        (TaskState::Trying, _) => format!("{} tries", task.tries.len()),
        (TaskState::Picking, _) => "waits for a pick among its tries".into(),
        (TaskState::Contending { passed }, _) => size + if *passed { "  passed" } else { "" },
        _ if task.has_newer_edits() => format!("{size}; newer edits in its view"),
        _ if task.has_landed() || task.is_queued() || task.stage() == Stage::Reviewing => size,
        (TaskState::Branched(Some(name)), _) => format!("{size}; on the branch {name}"),
        (TaskState::Branched(None), _) => size,
        (TaskState::Discarded { undone: true }, _) => "undone".into(),
        (TaskState::Discarded { .. }, _) => String::new(),
        (TaskState::AwaitingResolver, _) => "to be resolved in its turn".into(),
        (_, Some(paths)) if paths.is_empty() => "synced, with no conflict".into(),
        (_, Some(paths)) => format!("synced; conflict in {}", some_of(paths)),
        (TaskState::Running { .. }, _) if task.failures > 0 => {
            format!("attempt {}", task.failures + 1)
        }
        _ => String::new(),
    }
}

pub fn detail(api: &Api, situation: &Situation, task: &Task) -> String {
    if situation.is_absent(task) {
        return "its work was taken out of the workspace".into();
    }
    let elapsed = humantime::format_duration(Duration::from_secs(now().saturating_sub(task.since)));
    let awaited: Vec<_> = situation
        .awaited(task)
        .map(|it| match situation.stage(it) {
            stage @ (Stage::Blocked | Stage::Discarded | Stage::Absent) => {
                format!("{} ({stage})", it.id())
            }
            _ => it.id().into(),
        })
        .collect();
    let agent = api.agents().status(task);
    let more = match (situation.holder(task), &task.state) {
        (Some(holder), _) => format!("held by {}", situation.name(holder)),
        _ if !awaited.is_empty() => {
            format!("{} {}", if task.below().is_some() { "on" } else { "after" }, some_of(&awaited))
        }
        _ if situation.claimed.contains(&task.key) => {
            let activity = agent.as_ref().and_then(|it| it.activity.as_deref()).map(plain);
            format!(
                "{elapsed}  {}",
                activity.unwrap_or_else(|| last_line(&api.reports().log(task)))
            )
        }
        (_, TaskState::Verifying) if situation.draining => elapsed.to_string(),
        (_, TaskState::Running { started: false } | TaskState::AwaitingResolver) => {
            "not started".into()
        }
        (_, state) if task.is_automatic() || *state == TaskState::Verifying => "interrupted".into(),
        (_, TaskState::Open) if task.ordinal.is_none() && task.synced.is_none() => {
            "deferred".into()
        }
        _ => String::new(),
    };
    let is_at_work = task.state == TaskState::Open || situation.claimed.contains(&task.key);
    let port = is_at_work.then(|| api.reports().view(task)?.port).flatten();
    let port = port.map(|port| format!("port {port}  ")).unwrap_or_default();
    let used = agent.as_ref().and_then(usage).map(|it| it + "  ").unwrap_or_default();
    format!("{}  {used}{port}{more}", outcome(task)).trim().into()
}

/// `31k tokens  $0.41`
pub fn usage(agent: &AgentStatus) -> Option<String> {
    let cost = agent.cost.map(|cost| format!("  ${cost:.2}")).unwrap_or_default();
    let thousands = indicatif::HumanCount(agent.tokens.div_ceil(1000));
    (agent.tokens > 0 || agent.cost.is_some()).then(|| format!("{thousands}k tokens{cost}"))
}

/// In queue order, then those without an ordinal.
pub fn lines(api: &Api, situation: &Situation, tasks: &[&Task]) -> Vec<String> {
    let mut tasks = tasks.to_vec();
    tasks.sort_by_key(|task| (task.ordinal.unwrap_or(u64::MAX), task.number));
    let ordinal = |task: &Task| task.ordinal.map_or("-".into(), |it| it.to_string());
    let digits = tasks.iter().map(|task| ordinal(task).len()).max().unwrap_or(0);
    let width = tasks.iter().map(|task| situation.name(task).len()).max().unwrap_or(0);
    let row = |task: &&Task| {
        let (place, id, detail) =
            (ordinal(task), situation.name(task), detail(api, situation, task));
        format!("  {place:>digits$}  {id:width$}  {} {detail}", state(situation.stage(task)))
            .trim_end()
            .to_owned()
    };
    tasks.iter().map(row).collect()
}

pub fn table(api: &Api, situation: &Situation, tasks: &[&Task]) {
    if !tasks.is_empty() {
        line(lines(api, situation, tasks).join("\n"));
    }
}

/// `2 landed, uncommitted; 1 blocked`
pub fn tally(stages: impl Iterator<Item = Stage> + Clone, just_landed: bool) -> String {
    use Stage::*;
    let states = [
        Landed, Branched, Verifying, Queued, Reviewing, Checking, Running, Open, Blocked, Absent,
        Waiting, Discarded,
    ];
    let part = |state: Stage| match stages.clone().filter(|stage| *stage == state).count() {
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

pub fn next_line(action: &NextAction) -> String {
    let why = style(plain(&format!("({}: {})", action.role, action.reason))).dim();
    format!("{} {}   {why}", style("NEXT:").bold(), action.command)
}

pub fn next(action: Option<&NextAction>) {
    action.map(|action| line(next_line(action)));
}
