//! Ending a task's role on the user's word.

use std::time::Duration;

use iop_overlay::Result;

use super::tries;
use crate::ledger::Survive;
use crate::resources::Resources;
use crate::task::{Task, TaskEvent, TaskKey, TaskState};
use crate::workspace_lock::WorkspaceLock;

/// Blocks a task. Whichever process runs its command sees that in the ledger, and ends it. This
/// returns once it has.
pub fn stop(res: &Resources, key: &TaskKey) -> Result<Task> {
    // So that it is not landing just now.
    let (locked, task) = (WorkspaceLock::take(res)?, res.ledger.task(key)?);
    let mut keys = vec![key.clone()];
    if task.state == TaskState::Trying {
        let at_work = tries::all(res, &task)?.into_iter().filter(|it| it.is_automatic());
        keys.extend(at_work.map(|it| it.key.clone()));
    }
    res.ledger.write(Survive::PowerCut, |rows| {
        keys.iter().try_for_each(|key| rows.append(key, TaskEvent::Stopped).map(drop))
    })?;
    drop(locked);
    keys.iter().for_each(|key| await_release(res, key));
    res.ledger.task(key)
}

/// Ends the view of a try that was discarded, once its command has seen that and ended.
pub fn end_try(res: &Resources, key: &TaskKey) -> Result<()> {
    await_release(res, key);
    match crate::views::find(&res.storage, key)? {
        Some(_) => super::retire::discard(res, key).map(drop),
        None => Ok(()),
    }
}

fn await_release(res: &Resources, key: &TaskKey) {
    while res.storage.is_claimed(key) && !res.host.is_stopped() {
        std::thread::sleep(Duration::from_millis(10));
    }
}
