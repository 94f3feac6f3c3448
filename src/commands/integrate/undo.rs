//! `iop-agent integrate undo` and `retry`

use iop_integrator::Task;
use iop_integrator::task::{Blocker, BlockerKind};
use iop_overlay::{Error, Result};
use serde_json::json;

use crate::commands::arguments::TaskNames;
use crate::commands::change;
use crate::output::{self, json};
use crate::session::{Exit, Global, Session, UNFINISHED};
use iop_integrator::api::BulkVerb;

/// Take a landing back: its inverse is merged, verified and landed; `integrate retry` lands it again
#[derive(clap::Args)]
pub struct Undo {
    /// The task's id, or RUN/ID
    id: String,
    /// Merge with edits that you have since made to the same files
    #[arg(long)]
    accept_drift: bool,
}

impl Undo {
    pub fn run(self, global: &Global, verify: Option<String>) -> Result<Exit> {
        let session = change::open(global)?;
        let outcome = session.api.queue().undo(&self.id, self.accept_drift, verify);
        let task = unless_stopped(&session, &self.id, outcome, self.accept_drift)?;
        task.map_or(Ok(UNFINISHED), |task| session.conclude(&task))
    }
}

pub fn retry(global: &Global, names: &TaskNames, verify: Option<String>) -> Result<Exit> {
    change::change_each(global, BulkVerb::Retry, names, |session, id| {
        unless_stopped(session, id, session.api.queue().retry(id, verify.clone()), true)
    })
}

/// The task, or `None` after saying what kept its landing or its undo from happening.
fn unless_stopped(
    session: &Session,
    id: &str,
    outcome: Result<(Task, Option<Blocker>)>,
    accept_drift: bool,
) -> Result<Option<Task>> {
    session.reporter.clear();
    let (task, blocker) = outcome?;
    let Some(blocker) = blocker else { return Ok(Some(task)) };
    session
        .json
        .then(|| output::json(&json!({"id": task.id(), "blocker": json::blocker(&blocker)})));
    let hint = match blocker.kind {
        BlockerKind::Drift if !accept_drift => "`--accept-drift` merges with your edits".into(),
        BlockerKind::Verify => {
            format!("`iop-agent integrate --verify true undo {id}` does without `verify`")
        }
        _ => format!(
            "undo later landings first, or edit by hand: `iop-agent task diff {id}` shows the change"
        ),
    };
    output::error(&Error::new(format!("nothing was changed: {}", blocker.detail())).hint(hint));
    Ok(None)
}
