//! `iop-agent task diff`

use iop_integrator::Task;
use iop_integrator::patch::{Patch, Totals};
use iop_integrator::task::State;
use iop_overlay::snapshot::LeftOut;
use iop_overlay::{Contents, Error, Hash, Operation, Result};
use serde_json::json;

use crate::output::{self, json};
use crate::session::{DONE, Exit, Global, Intent};

/// Show a task's source changes, as a patch that `git apply` takes
#[derive(clap::Args)]
pub struct Diff {
    /// The task's id
    id: String,
    /// List the files, with their lines added and removed
    #[arg(long)]
    stat: bool,
    /// Show this revision, counted from 1, in place of what the view holds now
    #[arg(long, value_name = "N")]
    revision: Option<usize>,
}

impl Diff {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let workspace = &global.open(Intent::Report)?.workspace;
        let (task, id) = (workspace.task(&self.id)?, &self.id);
        let has_landed = task.state == State::Landed && !task.newer_edits;
        if self.revision.is_none() && !has_landed && workspace.view(id)?.is_some() {
            let changes = workspace.changes(&task, &workspace.ready_view(&task)?)?;
            return self.print(
                global,
                &task,
                changes.hash(),
                &changes.operations,
                &changes,
                &changes.frozen.left_out,
            );
        }
        let number = self.revision.unwrap_or(task.revisions.len());
        let Some(revision) = task.revisions.get(number.wrapping_sub(1)) else {
            let known = output::count(task.revisions.len() as u64, "revision");
            return Err(Error::usage(format!("{id} is {}, and has {known}", task.state))
                .hint(format!("`iop-agent task show {id}` says what there is of it")));
        };
        let change_set = workspace.change_set(revision.change_set).map_err(|error| {
            if task.state.is_finished() {
                error.hint("gc frees the change sets of finished tasks")
            } else {
                error
            }
        })?;
        self.print(
            global,
            &task,
            change_set.hash,
            &change_set.operations,
            &change_set,
            &revision.left_out,
        )
    }

    fn print(
        &self,
        global: &Global,
        task: &Task,
        hash: Hash,
        operations: &[Operation],
        contents: &dyn Contents,
        left_out: &[LeftOut],
    ) -> Result<Exit> {
        if global.json {
            let patch = (!self.stat)
                .then(|| Patch::new(task.scope(), operations, contents).bytes())
                .transpose()?;
            output::json(&json!({
                "schema": json::SCHEMA,
                "id": task.id(),
                "change_set": hash,
                "totals": Totals::of(operations, contents)?,
                "operations": json::operations(operations),
                "left_out": left_out,
                "patch": patch.map(|it| String::from_utf8_lossy(&it).into_owned()),
            }));
            return Ok(DONE);
        }
        match self.stat {
            true => output::diff::stat(operations, contents)?,
            false => output::diff::patch(task.scope(), operations, contents)?,
        }
        if !left_out.is_empty() {
            output::to_stderr(output::list(left_out.iter().map(|it| format!("left out {it}"))));
        }
        Ok(DONE)
    }
}
