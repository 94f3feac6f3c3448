//! A shard's side: starting dependents although nothing lands, and writing the exports.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use iop_overlay::{Context, Result};

use super::file::{Export, ExportHeader};
use super::foundation::{PredecessorWork, ShardFoundation, ancestors};
use super::split::{Shard, assign, plan_hash};
use crate::flow::changes;
use crate::ledger::Survive;
use crate::resources::Resources;
use crate::rules;
use crate::spec::Spec;
use crate::task::{Task, TaskEvent, TaskKey, TaskState};
use crate::workspace_lock::WorkspaceLock;

/// Dispatches a waiting task whose predecessors are all exportable or landed, on their snapshot
/// and with their work in its view.
pub fn dispatch_on_unlanded(res: &Resources, key: &TaskKey) -> Result<()> {
    let locked = WorkspaceLock::take(res)?;
    let task = rules::refresh_locked(&locked, res.ledger.task(key)?)?;
    let mut predecessors = res.ledger.read(|rows| rows.unlanded_predecessors(&task))?.into_iter();
    let base = |it: Task| it.exportable().map(|revision| revision.base);
    let is_due = task.state == TaskState::Waiting && task.revisions.is_empty();
    let pin = predecessors.next().and_then(base);
    let Some(pin) = pin.filter(|_| is_due && predecessors.all(|it| base(it).is_some())) else {
        return Ok(());
    };
    let event = match ShardFoundation::lay(res, pin, unlanded_work(res, &task)?)? {
        Ok(foundation) => {
            let inherited = Some(foundation.store(&res.storage.state.change_sets())?.hash);
            TaskEvent::Dispatched { pin, deferred: false, inherited }
        }
        Err(blocker) => TaskEvent::Blocked(blocker),
    };
    res.ledger.append(key, Survive::PowerCut, event).map(drop)
}

fn unlanded_work(res: &Resources, task: &Task) -> Result<Vec<PredecessorWork>> {
    let after = |task: &Task| task.predecessors.iter().map(|it| it.as_str().into()).collect();
    ancestors(after(task), |key| {
        let task = res.ledger.task(&TaskKey::new(key))?;
        let Some(revision) = task.revision().filter(|_| !task.has_landed()) else {
            return Ok(None);
        };
        let change_set = res.storage.change_set(revision.change_set)?;
        let inherited = changes::inherited(&res.storage, &task)?;
        Ok(Some(PredecessorWork { id: key.into(), after: after(&task), change_set, inherited }))
    })
}

/// Writes a file for each of the shard's exportable tasks, and returns how many. A file that an
/// earlier run left for another of its tasks is removed.
pub fn write_all(
    res: &Resources,
    run: u64,
    plan: &[Spec],
    shard: Shard,
    dir: &Path,
) -> Result<u64> {
    fs::create_dir_all(dir).at("create", dir)?;
    let (hash, mut exported) = (plan_hash(plan), 0);
    let placed = plan.iter().zip(assign(plan, shard.count)).zip(1..);
    for ((spec, _), position) in placed.filter(|it| it.0.1 == shard) {
        let task = res.ledger.read(|rows| rows.task(&rows.key_in(run, &spec.id)?))?;
        let path = Export::path_in(dir, &spec.id);
        let Some(revision) = task.exportable() else {
            match fs::remove_file(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                removed => removed.at("remove", &path)?,
            }
            continue;
        };
        let mut after = BTreeMap::new();
        for other in res.ledger.read(|rows| rows.unlanded_predecessors(&task))? {
            after.extend(other.revision().map(|it| (other.id().into(), it.change_set)));
        }
        let change_set = res.storage.change_set(revision.change_set)?;
        let header = ExportHeader {
            task: spec.id.clone(),
            plan: hash,
            tasks: plan.len() as u32,
            position,
            shard,
            after,
            change_set: change_set.hash,
            length: change_set.file().len(),
        };
        Export::write(&path, &header, change_set.file()).at("export", &path)?;
        exported += 1;
    }
    Ok(exported)
}
