//! The list of tasks and the state of the queue, as plain data that is ready to draw.

use iop_integrator::api::{NextAction, Situation};
use iop_integrator::task::{Stage, some_of};
use iop_integrator::{Api, Task};
use iop_overlay::Hash;

use super::keys::Verb;
use super::text::one_line;
use crate::output::{count, rows};
use crate::pilot::{Message, Overview};

/// The parts of the list, from the top.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    NeedsUser,
    AtWork,
    Waits,
    Finished,
}

#[derive(Debug, Clone, PartialEq)]
pub struct TaskRow {
    /// `RUN/ID`, which no later task can take over.
    pub full_name: String,
    pub name: String,
    pub ordinal: Option<u64>,
    pub urgency: Urgency,
    pub stage: Stage,
    pub since: u64,
    pub cost: Option<f64>,
    pub detail: String,
    pub change_set: Option<Hash>,
    /// For a try: its task's full name, and its number.
    pub try_of: Option<(String, u32)>,
    /// What the user is to do, if it needs them.
    pub action: Option<NextAction>,
    pub verbs: Vec<Verb>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct TaskBoard {
    pub workspace: String,
    pub rows: Vec<TaskRow>,
    /// What the queue is doing, or what holds it.
    pub queue: String,
    pub paused: bool,
    /// Whether quitting would stop work.
    pub is_working: bool,
    pub is_beside_run: bool,
    pub halted: Option<String>,
}

impl TaskBoard {
    pub fn new(api: &Api, overview: &Overview) -> Self {
        let situation = &overview.situation;
        let mut tasks = situation.listed();
        tasks.sort_by_cached_key(|task| match urgency(situation, task) {
            Urgency::Finished => (Urgency::Finished, false, u64::MAX - task.since, !task.number),
            // What holds up the queue comes before the blocked, which hold nobody.
            urgency => (urgency, !task.is_in_line(), task.ordinal.unwrap_or(u64::MAX), task.number),
        });
        Self {
            workspace: one_line(&api.root().file_name().unwrap_or_default().to_string_lossy()),
            rows: tasks.into_iter().map(|task| row(api, situation, task)).collect(),
            queue: one_line(&queue(situation)),
            paused: situation.paused,
            is_working: overview.is_working,
            is_beside_run: overview.is_beside_run,
            halted: overview.halted.as_ref().map(|error| Message::error(error).text),
        }
    }
}

fn urgency(situation: &Situation, task: &Task) -> Urgency {
    let is_verified = task.stage() == Stage::Verifying && situation.draining;
    match () {
        () if situation.needs_user(task) => Urgency::NeedsUser,
        () if is_verified || situation.claimed.contains(&task.key) => Urgency::AtWork,
        () if task.is_finished() => Urgency::Finished,
        () => Urgency::Waits,
    }
}

fn row(api: &Api, situation: &Situation, task: &Task) -> TaskRow {
    let urgency = urgency(situation, task);
    let (cost, doing) =
        api.agents().status(task).map(|it| (it.cost, it.activity)).unwrap_or_default();
    let detail = match urgency {
        Urgency::AtWork => {
            format!("{}  {}", rows::outcome(task), doing.unwrap_or_else(|| last_line(api, task)))
        }
        _ => rows::detail(api, situation, task),
    };
    TaskRow {
        full_name: task.full_name(),
        name: situation.name(task),
        ordinal: task.ordinal.filter(|_| task.is_in_line()),
        urgency,
        stage: situation.stage(task),
        since: task.since,
        cost,
        detail: one_line(detail.trim()),
        change_set: task.revision().map(|it| it.change_set),
        try_of: task.try_of.as_ref().map(|it| (format!("{}/{}", task.run, it.task), it.number)),
        action: situation.action(task).filter(|_| urgency == Urgency::NeedsUser),
        verbs: Verb::likely(situation, task),
    }
}

fn last_line(api: &Api, task: &Task) -> String {
    let log = match task.stage() {
        Stage::Verifying => api.reports().logs(task).into_iter().skip(1).next_back(),
        _ => Some(api.reports().log(task)),
    };
    log.map(|it| rows::last_line(&it)).unwrap_or_default()
}

fn queue(situation: &Situation) -> String {
    let queued = situation.tasks().iter().filter(|it| it.is_queued()).count() as u64;
    let ready = format!("{} ready", count(queued, "task"));
    match situation.head() {
        _ if !situation.unreconciled.is_empty() => {
            format!(
                "stopped at {}: run `iop-agent integrate recover`",
                some_of(&situation.unreconciled)
            )
        }
        _ if situation.paused => format!("paused, with {ready}; P resumes"),
        None => "empty".into(),
        Some(head) => {
            let (name, stage) = (situation.name(head), head.stage());
            match head.is_queued() {
                true if situation.draining => format!("{ready}; landing {name}"),
                true => format!("{ready}; {name} is next"),
                false if queued == 0 => format!("{name} is next, and is {stage}"),
                false => format!("{ready}, held by {name}, which is {stage}"),
            }
        }
    }
}
