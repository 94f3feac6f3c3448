//! `iop-agent integrate list`, `pause` and `resume`

use iop_integrator::api::Selection;
use iop_overlay::Result;

use crate::output::{self, json, rows};
use crate::session::{DONE, Exit, Global, Intent, Session};

pub fn list(session: &Session) -> Result<Exit> {
    let (api, situation) =
        (&session.api, session.api.reports().situation(Selection::Current(&[]))?);
    let tasks =
        situation.tasks().iter().filter(|task| task.is_in_line() || task.blocker().is_some());
    let mut tasks: Vec<_> = tasks.collect();
    tasks.sort_by_key(|task| task.ordinal);
    if session.json {
        output::json(&json::report(api, &situation, &tasks));
        return Ok(DONE);
    }
    rows::table(api, &situation, &tasks);
    let tally = if tasks.is_empty() {
        "the queue is empty".into()
    } else {
        rows::tally(tasks.iter().map(|it| it.stage()), false)
    };
    output::line(format!("{tally}{}", if situation.paused { "; paused" } else { "" }));
    rows::next(situation.next().map(|next| next.1).as_ref());
    Ok(DONE)
}

pub fn set_paused(global: &Global, paused: bool) -> Result<Exit> {
    let session = global.open(Intent::Start)?;
    session.api.queue().set_paused(paused)?;
    list(&session)
}
