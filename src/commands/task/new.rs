//! `iop-agent task new`

use std::collections::HashSet;

use iop_integrator::spec::{Isolation, Spec};
use iop_integrator::{Task, Workspace};
use iop_overlay::{Error, Result, View};

use crate::commands::isolation_parser;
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
}

impl New {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let session = global.open(Intent::Start)?;
        let made = self.make(&session)?;
        if session.json {
            let tasks: Vec<_> = made.iter().map(|(task, _)| task).collect();
            output::json(&json::report(
                &session.workspace,
                &session.workspace.situation()?,
                &tasks,
            ));
        } else {
            made.iter().for_each(|(_, view)| output::path(&view.path()));
        }
        let mut exit = DONE;
        for (id, blocker) in
            made.iter().filter_map(|(task, _)| Some((task.id(), task.blocker.as_ref()?)))
        {
            let hint = format!("`iop-agent integrate retry {id}` runs it again");
            output::error(&Error::new(format!("{id} is blocked: {}", blocker.detail())).hint(hint));
            exit = UNFINISHED;
        }
        Ok(exit)
    }

    pub fn make(&self, session: &Session) -> Result<Vec<(Task, View)>> {
        let (workspace, defaults, mut seen) =
            (&session.workspace, &session.settings.defaults, HashSet::new());
        for id in &self.ids {
            check_id(id)?;
            if !seen.insert(id) {
                return Err(Error::usage(format!("the id {id} is given twice"))
                    .hint("give each task its own"));
            }
        }
        let isolation = self.isolation.unwrap_or(defaults.isolation);
        let specs =
            self.ids.iter().map(|id| Spec { id: id.clone(), isolation, ..defaults.clone() });
        session.supervise(Show::Little)?;
        workspace.lock()?.add(specs.collect(), &session.pin_options()?, self.defer)?;
        let made = self.ids.chunks(session.jobs(None)).flat_map(|ids| open_views(workspace, ids));
        let made: Result<Vec<_>> = made.collect();
        if made.is_err() {
            // A task without a view has no work to lose, and would hold up the queue.
            for id in
                self.ids.iter().filter(|id| workspace.view(id).is_ok_and(|view| view.is_none()))
            {
                workspace.withdraw(id)?;
            }
        }
        session.fail_if_stopped("task path ID").and(made)
    }
}

fn open_views(workspace: &Workspace, ids: &[String]) -> Vec<Result<(Task, View)>> {
    std::thread::scope(|threads| {
        let opening: Vec<_> =
            ids.iter().map(|id| threads.spawn(|| workspace.open_view(id))).collect();
        opening.into_iter().map(|thread| thread.join().expect("it does not panic")).collect()
    })
}
