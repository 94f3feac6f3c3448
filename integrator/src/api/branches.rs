//! Getting one task's work out as a git branch.

use iop_overlay::Result;

use super::tasks::TaskApi;
use crate::branch::{self, TaskBranch};
use crate::branching;

impl TaskApi<'_> {
    /// Writes the task alone as a branch, `iop/ID` by default, and lands nothing. That ends an open
    /// task that was made from another revision.
    pub fn branch(&self, name: &str, branch: Option<&str>) -> Result<TaskBranch> {
        let (res, task) = (self.0, self.0.ledger.read(|rows| rows.named(name))?);
        let written = branch::write_task(res, &task, branch)?;
        branching::end_if_open(res, &task.key, &written.name)?;
        Ok(written)
    }
}
