//! What all commands that change one task share.

use iop_integrator::{Api, Task};
use iop_overlay::Result;

use crate::output::progress::Show;
use crate::session::{Exit, Global, Intent, Session};

/// A session that may run roles, and keeps no view busy.
pub fn open(global: &Global) -> Result<Session> {
    let session = global.open(Intent::Change)?;
    session.supervise(if console::user_attended_stderr() { Show::Tasks } else { Show::Little })?;
    std::env::set_current_dir("/")?;
    Ok(session)
}

/// Does one thing to one task, and reports where that leaves it.
pub fn change(global: &Global, change: impl FnOnce(&Api) -> Result<Task>) -> Result<Exit> {
    let session = open(global)?;
    let task = change(&session.api).inspect_err(|_| session.reporter.clear())?;
    session.conclude(&task)
}
