//! `iop-agent integrate`

use std::collections::HashSet;
use std::num::NonZeroUsize;

use iop_integrator::queue::{Drained, Integrator};
use iop_overlay::Result;

use crate::commands::report;
use crate::output::progress::Show;
use crate::session::{DONE, Exit, Global, Intent, UNFINISHED};

pub fn drain(global: &Global, verify: Option<String>, jobs: Option<NonZeroUsize>) -> Result<Exit> {
    let session = global.open(Intent::Change)?;
    session.supervise(if console::user_attended_stderr() { Show::Tasks } else { Show::Little })?;
    std::env::set_current_dir("/")?;
    let mut integrator = Integrator::new(&session.workspace, session.jobs(jobs));
    integrator.verify = verify;
    let drained = integrator.drain();

    let situation = session.workspace.situation()?;
    let queued = situation.tasks.iter().filter(|task| task.state.is_queued());
    let mut ids: HashSet<_> =
        queued.map(|task| task.id().to_owned()).chain(integrator.handled).collect();
    let all_landed =
        ids.iter().filter_map(|id| situation.task(id)).all(|task| task.state.is_finished());
    ids.extend(situation.head().map(|head| head.id().to_owned()));
    report::summary(&session, &situation, &ids)?;
    let drained = drained?;
    session.fail_if_stopped("integrate")?;
    Ok(if all_landed && drained != Drained::Unreconciled { DONE } else { UNFINISHED })
}
