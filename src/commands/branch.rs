//! `iop-agent branch`

use iop_integrator::api::NewBranch;
use iop_overlay::Result;
use serde_json::json;

use crate::output::{self, json};
use crate::session::{DONE, Exit, Global, Intent};

/// Commit the landed work that HEAD lacks on a new branch, one commit for each landing
///
/// HEAD, the index and the working tree stay as they are. The branch starts at HEAD, in each
/// repository that the landings wrote: all get it, or none. A superproject's branch does not point
/// at its submodule's new commits.
///
/// Uncommitted edits that a landing built on get a commit of their own before it. A landing that
/// was undone is left out with its undo, and so is a file that you have put back as it was.
/// Files are converted as `git add` would now. No hook runs,
/// and nothing is signed.
///
/// Once HEAD has moved, a path with nothing uncommitted counts as done, and a landing on any other
/// is merged onto the new commits. Landings that `gc` has freed are left out.
///
/// `git reset NAME` then makes these commits your own branch's, and changes no file.
#[derive(clap::Args)]
pub struct BranchCommand {
    /// The new branch's name
    name: String,
}

impl BranchCommand {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let (session, name) = (global.open(Intent::Change)?, &self.name);
        let branches = session.api.queue().branch(name)?;
        report(global, name, &branches);
        Ok(DONE)
    }
}

pub fn report(global: &Global, name: &str, branches: &[NewBranch]) {
    if global.json {
        let each = branches.iter().map(|branch| {
                json!({"path": json::path(&branch.work_tree), "base": branch.base, "commits": branch.commits})
            });
        let each: Vec<_> = each.collect();
        output::json(&json!({"schema": json::SCHEMA, "branch": name, "repositories": each}));
        return;
    }
    if branches.is_empty() {
        output::line("no branch made: HEAD lacks no landed work");
    }
    for branch in branches {
        let count = output::count(branch.commits.len() as u64, "commit");
        let commits = branch.commits.iter().map(|it| format!("  {:.8}  {}", it.id, it.subject));
        let (place, commits) = (branch.work_tree.display(), output::list(commits));
        output::line(output::plain(&format!("{name}: {count} in {place}\n{commits}")));
    }
}
