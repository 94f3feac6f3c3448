//! `iop-agent integrate`

use std::collections::HashSet;
use std::num::NonZeroUsize;

use iop_integrator::Task;
use iop_integrator::queue::{Drained, Integrator};
use iop_integrator::task::State;
use iop_overlay::Result;

use crate::commands::report::{self, Reports};
use crate::output::progress::Show;
use crate::scheduler::{self, Goal};
use crate::session::{DONE, Exit, Global, Intent, UNFINISHED};

pub fn drain(
    global: &Global,
    verify: Option<String>,
    jobs: Option<NonZeroUsize>,
    reports: &Reports,
) -> Result<Exit> {
    let reports = reports.resolve(global)?;
    let session = global.open(Intent::Change)?;
    session.supervise(if console::user_attended_stderr() { Show::Tasks } else { Show::Little })?;
    std::env::set_current_dir("/")?;
    let mut integrator = Integrator::new(&session.workspace, session.jobs(jobs));
    integrator.verify = verify;
    let drained = integrator.drain();

    let situation = session.workspace.situation()?;
    let is_imported = |task: &Task| task.state == State::Waiting && task.revision().is_some();
    let queued = situation.tasks.iter().filter(|task| task.state.is_queued() || is_imported(task));
    let mut ids: HashSet<_> =
        queued.map(|task| task.id().to_owned()).chain(integrator.handled).collect();
    let all_landed =
        ids.iter().filter_map(|id| situation.task(id)).all(|task| task.state.is_finished());
    ids.extend(situation.head().map(|head| head.id().to_owned()));
    if reports.are_wanted() {
        reports.write(&session.workspace, &situation, &ids, Goal::Land)?;
        scheduler::leave_views(&session.workspace, &ids, true)?;
    }
    report::summary(&session, &situation, &ids, Goal::Land)?;
    let drained = drained?;
    session.fail_if_stopped("integrate")?;
    Ok(if all_landed && drained != Drained::Unreconciled { DONE } else { UNFINISHED })
}
