//! Adding tasks that no plan has, for a program that stays open and runs them itself.

use std::collections::HashSet;

use iop_overlay::{Error, Result, pin};

use super::runs::{RunApi, require_agents};
use crate::flow::{dispatch, start};
use crate::spec::{Overrides, Spec};
use crate::task::TaskKey;
use crate::workspace_lock::WorkspaceLock;

impl RunApi<'_> {
    /// Adds all of these tasks or none, on one snapshot, and starts nothing. `after` names only
    /// tasks that came before, so there is no cycle.
    pub fn add_by_hand(&self, specs: Vec<Spec>, options: &pin::Options) -> Result<Vec<TaskKey>> {
        let ids: Vec<_> = specs.iter().map(|spec| spec.id.clone()).collect();
        let mut later: HashSet<_> = ids.iter().collect();
        for Spec { id, after, .. } in &specs {
            if let Some(other) = after.iter().find(|it| later.contains(it)) {
                return Err(Error::usage(format!(
                    "{id} comes after {other}, which is not before it"
                ))
                .hint("list each task below those that it waits for"));
            }
            later.remove(id);
        }
        let locked = WorkspaceLock::take(self.0)?;
        locked.require_own_tree()?;
        let run = self.0.ledger.read(|rows| start::by_hand(rows, &ids))?;
        require_agents(self.0, run.number, &specs, &Overrides::default())?;
        dispatch::add(&locked, &run, specs, &Overrides::default(), options, false, |_| Ok(()))
    }
}
