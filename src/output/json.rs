//! The JSON forms of tasks and change sets. docs/json.md describes them.

use std::path::Path;

use iop_integrator::next::Situation;
use iop_integrator::task::Blocker;
use iop_integrator::{Task, Workspace};
use iop_overlay::path::{as_bytes, exact};
use iop_overlay::{Operation, RepoPath};
use serde_json::{Value, json};

pub const SCHEMA: u32 = 1;

pub fn path(path: &Path) -> String {
    exact(as_bytes(path))
}

pub fn paths(paths: &[RepoPath]) -> Vec<String> {
    paths.iter().map(RepoPath::exact).collect()
}

pub fn blocker(blocker: &Blocker) -> Value {
    json!({
        "kind": blocker.kind,
        "paths": paths(&blocker.paths),
        "detail": blocker.detail(),
        "with": blocker.with,
    })
}

pub fn operations(operations: &[Operation]) -> Vec<Value> {
    let one = |it: &Operation| {
        let (repository, path) = (&it.at.repository, exact(&it.at.path));
        json!({"operation": it.verb(), "repository": repository, "path": path, "old": it.old, "new": it.new})
    };
    operations.iter().map(one).collect()
}

/// What the ledger alone says of a task.
pub fn facts(task: &Task) -> Value {
    let revision = task.revision();
    json!({
        "id": task.id(),
        "state": task.state,
        "since": task.since,
        "ordinal": task.ordinal,
        "after": task.spec.after,
        "revision": (!task.revisions.is_empty()).then_some(task.revisions.len()),
        "change_set": revision.map(|it| it.change_set),
        "totals": revision.map(|it| it.totals),
        "left_out": revision.map_or(&Vec::new(), |it| &it.left_out),
        "isolation": task.backing.map_or(json!(task.spec.isolation), |it| json!(it)),
        "blocker": task.blocker.as_ref().map(blocker),
    })
}

pub fn task(workspace: &Workspace, situation: &Situation, task: &Task) -> Value {
    let view = workspace.view(task.id()).ok().flatten();
    let server = view.as_ref().and_then(|view| view.layer().server());
    let mut value = facts(task);
    value["view"] = json!(view.map(|view| path(&view.path())));
    value["server_pid"] = json!(server.map(|pid| pid.as_raw_nonzero()));
    value["held_by"] = json!(situation.holder(task).map(Task::id));
    value["next"] = json!(situation.action(task));
    value
}

/// Some tasks, and the one next action of the whole workspace.
pub fn report(workspace: &Workspace, situation: &Situation, tasks: &[&Task]) -> Value {
    json!({
        "schema": SCHEMA,
        "workspace": path(&workspace.root),
        "paused": situation.paused,
        "tasks": tasks.iter().map(|it| task(workspace, situation, it)).collect::<Vec<_>>(),
        "next": situation.next().map(|next| next.1),
    })
}
