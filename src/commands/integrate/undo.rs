//! `iop-agent integrate undo`

use iop_integrator::queue::Integrator;
use iop_integrator::task::BlockerKind;
use iop_overlay::{Error, Result};
use serde_json::json;

use crate::output::progress::Show;
use crate::output::{self, json};
use crate::session::{Exit, Global, Intent, UNFINISHED};

/// Take a landing back: its inverse is merged, verified and landed; `integrate retry` lands it again
#[derive(clap::Args)]
pub struct Undo {
    /// The task's id
    pub id: String,
    /// Merge with edits that you have since made to the same files
    #[arg(long)]
    pub accept_drift: bool,
}

pub fn invert(
    global: &Global,
    id: &str,
    undo: bool,
    accept_drift: bool,
    verify: Option<String>,
) -> Result<Exit> {
    let session = global.open(Intent::Change)?;
    session.supervise(Show::Little)?;
    let mut integrator = Integrator::new(&session.workspace, 1);
    integrator.verify = verify;
    let Some(blocker) = integrator.invert(id, undo, accept_drift)? else {
        return session.conclude(&session.workspace.task(id)?);
    };
    global.json.then(|| output::json(&json!({"id": id, "blocker": json::blocker(&blocker)})));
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
    Ok(UNFINISHED)
}
