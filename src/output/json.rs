//! The JSON forms of tasks and change sets. docs/json.md describes them.

use std::path::Path;

use iop_integrator::api::Situation;
use iop_integrator::task::TaskState;
use iop_integrator::task::{Blocker, SettledFile, Settlement, TaskCheckpoint};
use iop_integrator::{Api, Task};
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

pub fn settled(settlement: Option<&Settlement>) -> Vec<Value> {
    let files = settlement.iter().flat_map(|all| all.files.iter().map(move |it| (&all.with, it)));
    let one = |(with, it): (_, &SettledFile)| {
        let how = if it.command.is_some() { "regenerate" } else { "fine-merge" };
        json!({"path": it.at.exact(), "how": how, "with": with, "command": it.command, "hunks": it.hunks, "result": it.result})
    };
    files.map(one).collect()
}

pub fn operations(operations: &[Operation]) -> Vec<Value> {
    let one = |it: &Operation| {
        let (repository, path) = (&it.at.repository, exact(&it.at.path));
        json!({"operation": it.verb(), "repository": repository, "path": path, "old": it.old, "new": it.new})
    };
    operations.iter().map(one).collect()
}

pub fn checkpoint(checkpoint: &TaskCheckpoint) -> Value {
    json!({"name": checkpoint.name, "time": checkpoint.made / iop_overlay::stat::SECOND})
}

/// What the ledger alone says of a task.
pub fn facts(task: &Task) -> Value {
    let revision = task.revision();
    json!({
        "id": task.id(),
        "run": task.run,
        "state": task.stage(),
        "since": task.since,
        "ordinal": task.ordinal,
        "branch": if let TaskState::Branched(name) = &task.state { json!(name) } else { Value::Null },
        "after": task.spec.after,
        "revision": (!task.revisions.is_empty()).then_some(task.revisions.len()),
        "change_set": revision.map(|it| it.change_set),
        "totals": revision.map(|it| it.totals),
        "left_out": revision.map_or(&Vec::new(), |it| &it.left_out),
        "isolation": task.backing.map_or(json!(task.spec.isolation), |it| json!(it)),
        "checkpoints": task.checkpoints.iter().map(checkpoint).collect::<Vec<_>>(),
        "settled": settled(task.settlement.as_ref()),
        "blocker": task.blocker().map(blocker),
    })
}

pub fn task(api: &Api, situation: &Situation, task: &Task) -> Value {
    let view = api.reports().view(task);
    let mut value = facts(task);
    value["state"] = json!(situation.stage(task));
    value["view"] = json!(view.as_ref().map(|view| path(&view.path)));
    value["port"] = json!(view.as_ref().and_then(|view| view.port));
    value["server_pid"] = json!(view.and_then(|view| view.server));
    value["held_by"] = json!(situation.holder(task).map(|it| situation.name(it)));
    value["agent"] = json!(api.agents().status(task));
    value["next"] = json!(situation.action(task));
    value
}

/// Some tasks, and the one next action of the whole workspace.
pub fn report(api: &Api, situation: &Situation, tasks: &[&Task]) -> Value {
    json!({
        "schema": SCHEMA,
        "workspace": path(api.root()),
        "paused": situation.paused,
        "tasks": tasks.iter().map(|it| task(api, situation, it)).collect::<Vec<_>>(),
        "next": situation.next().map(|next| next.1),
    })
}
