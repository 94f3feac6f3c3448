//! `iop-agent integrate list`, `pause` and `resume`

use iop_integrator::task::State;
use iop_overlay::Result;

use crate::output::{self, json, rows};
use crate::session::{DONE, Exit, Global, Intent, Session};

pub fn list(session: &Session) -> Result<Exit> {
    let (workspace, situation) = (&session.workspace, session.workspace.situation()?);
    let tasks =
        situation.tasks.iter().filter(|task| task.is_in_line() || task.state == State::Blocked);
    let mut tasks: Vec<_> = tasks.collect();
    tasks.sort_by_key(|task| task.ordinal);
    if session.json {
        output::json(&json::report(workspace, &situation, &tasks));
        return Ok(DONE);
    }
    rows::table(workspace, &situation, &tasks);
    let tally =
        if tasks.is_empty() { "the queue is empty".into() } else { rows::tally(&tasks, false) };
    output::line(format!("{tally}{}", if situation.paused { "; paused" } else { "" }));
    rows::next(situation.next().map(|next| next.1).as_ref());
    Ok(DONE)
}

pub fn set_paused(global: &Global, paused: bool) -> Result<Exit> {
    let session = global.open(Intent::Start)?;
    session.workspace.set_paused(paused)?;
    list(&session)
}
