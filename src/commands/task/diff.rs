//! `iop-agent task diff`

use iop_integrator::api::TaskDiff;
use iop_integrator::patch::{Patch, Totals};
use iop_overlay::Result;
use serde_json::json;

use crate::output::{self, json};
use crate::session::{DONE, Exit, Global, Intent};

/// Show a task's source changes, as a patch that `git apply` takes
#[derive(clap::Args)]
pub struct Diff {
    /// The task's id, or RUN/ID
    id: String,
    /// List the files, with their lines added and removed
    #[arg(long)]
    stat: bool,
    /// Show this revision, counted from 1, in place of what the view holds now
    #[arg(long, value_name = "N")]
    revision: Option<usize>,
    /// Show what has changed in the view since this checkpoint
    #[arg(long, value_name = "NAME", conflicts_with = "revision")]
    since: Option<String>,
    /// Show the work of this try, counted from 1
    #[arg(long = "try", value_name = "K")]
    one_try: Option<u32>,
}

impl Diff {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let session = global.open(Intent::Report)?;
        let one = self.one_try.map(|number| session.api.tasks().one_try(&self.id, number));
        let id = one.transpose()?.map_or(self.id.clone(), |it| it.full_name());
        let diff = match &self.since {
            Some(name) => session.api.checkpoints().diff(&id, name)?,
            None => session.api.reports().diff(&id, self.revision)?,
        };
        let TaskDiff { task, operations, left_out, .. } = &diff;
        let (hash, contents) = (diff.change_set, &*diff.contents);
        if global.json {
            let patch = (!self.stat).then(|| Patch::new(task.scope(), operations, contents));
            let report = json!({
                "schema": json::SCHEMA,
                "id": task.id(),
                "change_set": hash,
                "totals": Totals::of(operations, contents)?,
                "operations": json::operations(operations),
                "left_out": left_out,
            });
            return output::diff::json(&report, patch).map(|()| DONE);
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
