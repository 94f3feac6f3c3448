//! The moments at which someone who has walked away should come back.

use iop_overlay::Error;

use crate::task::{Task, TaskEvent, TaskState};

pub enum Alert<'a> {
    /// It stays as it is until the user acts.
    NeedsUser(&'a Task),
    /// Nothing more can be done for these tasks without the user, or they are finished.
    RunEnded { tasks: &'a [Task], error: Option<&'a Error> },
}

/// Whether an event has left a task to the user. What they did themselves is no news to them.
pub fn calls_user(before: &Task, event: &TaskEvent, after: &Task) -> bool {
    use TaskEvent::{Dispatched, Rejected, Rewound, Stopped};
    let is_theirs = matches!(event, Rejected(_) | Stopped | Rewound { .. });
    if is_theirs || after.state == before.state || after.try_of.is_some() {
        return false;
    }
    match &after.state {
        TaskState::Blocked(blocker) => !blocker.superseded,
        TaskState::Reviewing => !after.is_automatic(),
        TaskState::Picking => true,
        // One that waited for others opens while nobody looks.
        TaskState::Open => matches!(event, Dispatched { .. }) && !after.predecessors.is_empty(),
        _ => false,
    }
}
