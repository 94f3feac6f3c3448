//! `iop-agent task branch`

use iop_overlay::Result;

use crate::commands::branch::report;
use crate::commands::change;
use crate::session::{DONE, Exit, Global};

/// Commit one task's work on a new branch, and land nothing
///
/// The branch starts at the commit that the task started from. It has the task's own commits, and
/// one more for what the task left uncommitted. It has none of your uncommitted work: a task whose
/// changes cannot be told apart from that is refused.
///
/// HEAD, the index and the working tree stay as they are. No hook runs, and nothing is signed.
#[derive(clap::Args)]
pub struct TaskBranchCommand {
    /// The task's id, or RUN/ID
    id: String,
    /// The new branch's name [default: iop/ID]
    name: Option<String>,
}

impl TaskBranchCommand {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let session = change::open(global)?;
        let branch = session.api.tasks().branch(&self.id, self.name.as_deref())?;
        session.reporter.clear();
        report(global, &branch.name, &branch.repositories);
        Ok(DONE)
    }
}
