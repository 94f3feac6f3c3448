//! `iop-agent integrate`

use std::num::NonZeroUsize;

use iop_integrator::api::Goal;
use iop_overlay::Result;

use crate::commands::report::{self, ReportFiles};
use crate::output::progress::Show;
use crate::session::{DONE, Exit, Global, Intent, UNFINISHED};

pub fn drain(
    global: &Global,
    verify: Option<String>,
    jobs: Option<NonZeroUsize>,
    files: &ReportFiles,
) -> Result<Exit> {
    let files = files.resolve(global)?;
    let session = global.open(Intent::Change)?;
    session.supervise(if console::user_attended_stderr() { Show::Tasks } else { Show::Little })?;
    std::env::set_current_dir("/")?;
    let report = session.api.queue().drain(verify, session.jobs(jobs), files.are_wanted())?;
    let situation = report::close(&session, &files, &report.involved, Goal::Land)?;
    report.ended.and(session.fail_if_stopped("integrate"))?;
    let all_landed =
        report.asked.iter().filter_map(|it| situation.task(it)).all(|it| it.is_finished());
    Ok(if all_landed && situation.unreconciled.is_empty() { DONE } else { UNFINISHED })
}
