//! Which tasks a command means, when it is given several names or all.

use iop_overlay::{Hash, Result};

use crate::resources::Resources;
use crate::task::{Approval, Stage, Task, TaskEvent, TaskState};

/// The commands that take several tasks.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum BulkVerb {
    Submit,
    Approve,
    Discard,
    Stop,
    Retry,
    Defer,
}

impl BulkVerb {
    /// Whether `--all` includes a task. It is narrower than what a name allows: it overrules no
    /// rejection, and hands in nothing that is blocked or at work.
    fn suits(self, task: &Task) -> bool {
        let change_set = task.revision().map_or(Hash::default(), |it| it.change_set);
        match self {
            Self::Submit => task.state == TaskState::Open,
            Self::Approve => {
                let approval = Approval { change_set, by: String::new(), reason: None };
                task.stage() == Stage::Reviewing
                    && !task.is_automatic()
                    && task.permits(&TaskEvent::Approved(approval)).is_ok()
            }
            Self::Discard => true,
            Self::Stop => {
                task.is_automatic()
                    || matches!(task.state, TaskState::Verifying | TaskState::Trying)
            }
            Self::Retry => task.blocker().is_some_and(|it| !it.superseded),
            Self::Defer => {
                task.is_in_line() && !task.is_queued() && task.state != TaskState::Waiting
            }
        }
    }
}

/// The named tasks in their order or, with no name, all that the verb suits in the queue's order.
/// A name that fits no task is an error, before anything is done.
pub(super) fn choose(res: &Resources, verb: BulkVerb, names: &[String]) -> Result<Vec<Task>> {
    res.ledger.read(|rows| {
        let mut tasks = names.iter().map(|name| rows.named(name)).collect::<Result<Vec<_>>>()?;
        if names.is_empty() {
            tasks = rows.unfinished()?;
            tasks.retain(|task| task.try_of.is_none() && verb.suits(task));
            tasks.sort_by_key(|task| task.ordinal.unwrap_or(u64::MAX));
        }
        let mut seen = std::collections::HashSet::new();
        tasks.retain(|task| seen.insert(task.number));
        Ok(tasks)
    })
}
