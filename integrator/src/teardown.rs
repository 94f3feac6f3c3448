//! The `teardown` command, which ends what a view's commands left running outside it.

use std::time::Duration;

use iop_overlay::{Result, View};

use crate::resources::Resources;
use crate::role::RoleCommand;
use crate::task::{BlockerKind, Role, Task, TaskKey};
use crate::views;

/// Without a `timeout`. It runs after Ctrl-C too, so it must end by itself.
const LIMIT: Duration = Duration::from_secs(120);

/// As [`run`], in the task's view if it has one. Refuses one that a command is using. Call it
/// without the workspace's lock, which a slow teardown would keep from every other task.
pub fn in_own_view(res: &Resources, key: &TaskKey) -> Result<()> {
    let task = res.ledger.task(key)?;
    if task.spec.teardown.is_some()
        && let Some(owned) = views::own(&res.storage, key, views::PATIENT)?
    {
        run(res, &task, &owned.view);
    }
    Ok(())
}

/// Call it for a task's view or its candidate, before that is unmounted to be removed or replaced:
/// a container may be what keeps it busy. A failure is told, and keeps no view from going.
pub fn run(res: &Resources, task: &Task, view: &View) {
    let Some(script) = &task.spec.teardown else { return };
    let failure = || -> Result<Option<String>> {
        let snapshot = res.storage.snapshot(view.record.snapshot)?;
        let mut command = RoleCommand::new(res, task, Role::Teardown, view, &snapshot)?;
        command.timeout = command.timeout.or(Some(LIMIT));
        (command.sandbox.lease, command.sandbox.background) = (None, false);
        Ok(command.run(script)?.failure(BlockerKind::Worker, "teardown").map(|it| it.summary))
    };
    if let Some(cause) = failure().unwrap_or_else(|error| Some(format!("teardown: {error}"))) {
        let id = task.id();
        res.observer.notice(format!("{id}: {cause}; see `iop-agent task log {id}`"));
    }
}
