//! The `teardown` command, which ends what a view's commands left running outside it.

use std::time::Duration;

use iop_overlay::{Result, View};

use crate::resources::Resources;
use crate::role::RoleCommand;
use crate::task::{BlockerKind, Role, Task, TaskKey, TaskState};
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
        (command.sandbox.lease, command.sandbox.niceness) = (None, 0);
        Ok(command.run(script)?.failure(BlockerKind::Worker, "teardown").map(|it| it.summary))
    };
    if let Some(cause) = failure().unwrap_or_else(|error| Some(format!("teardown: {error}"))) {
        let id = task.id();
        res.observer.notice(format!("{id}: {cause}; see `iop-agent task log {id}`"));
    }
}

/// Stops the containers on fixed ports that tasks have left running after their work, for verify
/// could pass on one. True if there was such a container, or is one of a task that still works.
pub fn free_fixed_ports(res: &Resources) -> bool {
    let mut found = false;
    for scratch in std::fs::read_dir(res.storage.state.scratch()).into_iter().flatten().flatten() {
        let Some(&port) = iop_guard::container_ports(&scratch.path()).first() else { continue };
        let key = TaskKey::new(scratch.file_name().to_string_lossy());
        let Ok(task) = res.ledger.task(&key) else { continue };
        found = true;
        let is_at_work = match task.state {
            TaskState::Open => true,
            // It holds its claim during its own verify.
            TaskState::Branching => false,
            _ => res.storage.is_claimed(&key),
        };
        let stopped = (!is_at_work).then(|| iop_guard::stop_fixed_port_containers(&scratch.path()));
        res.observer.notice(match stopped {
            Some(Ok(())) => format!("stopped the container that {key} left on port {port}, since verify could pass on it"),
            Some(Err(error)) => format!("verify waits while a container of {key} has port {port}: {error}"),
            None => format!("verify waits while a container of {key} has port {port}"),
        });
    }
    found
}
