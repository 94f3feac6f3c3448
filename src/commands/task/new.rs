//! `iop-agent task new`

use std::path::PathBuf;

use iop_integrator::Task;
use iop_integrator::api::Selection;
use iop_integrator::spec::{Isolation, Overrides, Spec};
use iop_overlay::{Error, Result};

use crate::commands::arguments::isolation_parser;
use crate::output::progress::Show;
use crate::output::{self, json};
use crate::plan::check_id;
use crate::session::{DONE, Exit, Global, Intent, Session, UNFINISHED};

/// Make open tasks on one snapshot, and print each view's path
#[derive(clap::Args)]
pub struct New {
    /// The new tasks' ids
    #[arg(required = true, value_name = "ID")]
    pub ids: Vec<String>,
    /// What backs each view [default: the `isolation` setting, or auto: an overlay, else a clone]
    #[arg(long, value_parser = isolation_parser())]
    pub isolation: Option<Isolation>,
    /// Take no place in the queue until submitted
    #[arg(long)]
    pub defer: bool,
    /// Start from another commit, with the workspace's ignored files; the task ends as a branch
    #[arg(long, value_name = "REV")]
    pub from: Option<String>,
    /// Start on the frozen work of another task, without waiting for that to land
    #[arg(long, value_name = "OTHER")]
    pub on: Option<String>,
}

impl New {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let session = global.open(Intent::Start)?;
        let made = self.make(&session)?;
        report(&session, &made)
    }

    pub fn make(&self, session: &Session) -> Result<Vec<(Task, PathBuf)>> {
        self.ids.iter().try_for_each(|id| check_id(id))?;
        let spec = |id: &String| Spec {
            id: id.clone(),
            on: self.on.clone(),
            ..session.settings.defaults.clone()
        };
        let (specs, options) = (self.ids.iter().map(spec).collect(), session.pin_options()?);
        let overrides = Overrides {
            from: self.from.clone(),
            isolation: self.isolation,
            ..Overrides::default()
        };
        session.supervise(Show::Little)?;
        let made =
            session.api.tasks().create(specs, &overrides, &options, self.defer, session.jobs(None));
        session.fail_if_stopped("task path ID").and(made)
    }
}

/// Prints new tasks' views, and says which a setup has blocked.
pub fn report(session: &Session, made: &[(Task, PathBuf)]) -> Result<Exit> {
    if session.json {
        let tasks: Vec<_> = made.iter().map(|(task, _)| task).collect();
        output::json(&json::report(
            &session.api,
            &session.api.reports().situation(Selection::Current(&[]))?,
            &tasks,
        ));
    } else {
        made.iter().for_each(|(_, view)| output::path(view));
    }
    let mut exit = DONE;
    for (id, blocker) in made.iter().filter_map(|(task, _)| Some((task.id(), task.blocker()?))) {
        let hint = format!("`iop-agent integrate retry {id}` runs it again");
        output::error(&Error::new(format!("{id} is blocked: {}", blocker.detail())).hint(hint));
        exit = UNFINISHED;
    }
    Ok(exit)
}
