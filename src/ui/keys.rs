//! The keys that act on tasks: one table for the keyboard, the footer and the help.

use iop_integrator::Task;
use iop_integrator::api::Situation;
use iop_integrator::task::{Stage, TaskState};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Approve,
    Reject,
    Tell,
    Attach,
    Pick,
    Stop,
    Retry,
    Sync,
    Submit,
    Shell,
    Defer,
    Undo,
    Discard,
}

/// The key, its word in the footer, and its line in the help.
pub const VERBS: &[(Verb, char, &str, &str)] = &[
    (Verb::Approve, 'a', "approve", "approve its change set"),
    (Verb::Reject, 'x', "reject", "reject it, with a reason"),
    (Verb::Tell, 't', "tell", "tell its agent what to change"),
    (Verb::Attach, 'c', "attach", "open its agent's conversation"),
    (Verb::Pick, 'p', "pick", "pick it, or one of its tries"),
    (Verb::Stop, 's', "stop", "stop its agent or command"),
    (Verb::Retry, 'r', "retry", "give it another go"),
    (Verb::Sync, 'y', "sync", "sync it with the workspace"),
    (Verb::Submit, 'm', "submit", "submit what its view holds"),
    (Verb::Shell, 'o', "shell", "open a shell in its view"),
    (Verb::Defer, 'f', "defer", "let later tasks land first"),
    (Verb::Undo, 'u', "undo", "undo its landing"),
    (Verb::Discard, 'd', "discard", "discard it"),
];

pub const OTHER_KEYS: &[(&str, &str)] = &[
    ("↑ ↓ j k", "choose a task"),
    ("g G", "the first, the last"),
    ("/", "filter the list"),
    ("← → 1-5", "choose a pane"),
    ("PgUp PgDn", "scroll it; also K J"),
    ("Home End", "its start, its end"),
    ("Enter", "enlarge it"),
    ("n", "start a new task"),
    ("P", "pause or resume landing"),
    ("R", "go on after an error"),
    ("Ctrl-Z", "suspend"),
    ("q", "quit"),
];

impl Verb {
    pub fn of_key(key: char) -> Option<Self> {
        VERBS.iter().find(|it| it.1 == key).map(|it| it.0)
    }

    pub fn key_and_word(self) -> (char, &'static str) {
        VERBS.iter().find(|it| it.0 == self).map(|it| (it.1, it.2)).expect("each verb has a key")
    }

    /// The verb that does what a command does, such as `iop-agent task sync ID`.
    pub fn of_command(command: &str) -> Option<Self> {
        let word = command.split(' ').nth(2)?;
        VERBS.iter().find(|it| it.2 == word).map(|it| it.0)
    }

    /// What the footer offers. Every key works on every task, and the API refuses what cannot be.
    pub fn likely(situation: &Situation, task: &Task) -> Vec<Self> {
        use Verb::*;
        let usual: &[Self] = match situation.stage(task) {
            _ if task.state == TaskState::Picking => &[Pick, Discard],
            Stage::Queued if task.try_of.is_some() => &[Pick, Shell],
            _ if task.is_automatic() => &[Stop, Defer],
            Stage::Running | Stage::Verifying => &[Stop],
            Stage::Reviewing => &[Approve, Reject, Tell, Attach, Shell],
            Stage::Blocked => &[Tell, Retry, Attach, Shell, Submit, Discard],
            Stage::Open => &[Tell, Shell, Submit, Attach, Defer, Discard],
            Stage::Queued => &[Tell, Reject, Defer],
            Stage::Landed => &[Undo],
            Stage::Absent | Stage::Waiting => &[Discard],
            Stage::Discarded if task.is_undone() => &[Retry],
            _ => &[],
        };
        let action = situation.action(task).filter(|_| situation.needs_user(task));
        let first = action.and_then(|it| Self::of_command(&it.command));
        let has_agent = !task.agent.conversations.is_empty();
        let fits = |it: &Self| Some(*it) != first && (has_agent || !matches!(it, Tell | Attach));
        first.into_iter().chain(usual.iter().copied().filter(fits)).collect()
    }
}
