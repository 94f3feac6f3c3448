//! `iop-agent integrate import`

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use iop_integrator::shard::{self, Delivery, Export};
use iop_integrator::task::State;
use iop_overlay::{Context, Error, Result};

use crate::commands::report;
use crate::output::{count, progress::Show};
use crate::plan;
use crate::scheduler::{self, Goal, Scheduler};
use crate::session::{DONE, Exit, Global, Intent, Session, UNFINISHED};

/// Check the files that `run --export` wrote, and queue their change sets in plan order
#[derive(clap::Args)]
pub struct Import {
    /// Exports, or directories to search for them
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The plan that the shards ran, which gives the rules to land by [default: iop.toml]
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Give every task the defaults of iop.toml, whatever plan the shards ran
    #[arg(long, conflicts_with = "plan")]
    no_plan: bool,
    /// Go on although shards or tasks are missing
    #[arg(long)]
    partial: bool,
}

impl Import {
    pub fn run(
        self,
        global: &Global,
        verify: Option<String>,
        jobs: Option<NonZeroUsize>,
    ) -> Result<Exit> {
        let dir = global.dir()?;
        let exports =
            Export::read_all(&self.files.iter().map(|it| dir.join(it)).collect::<Vec<_>>())?;
        for Export { header, path, .. } in &exports {
            let mut ids = header.after.keys().chain([&header.task]);
            ids.try_for_each(|id| plan::check_id(id).map_err(Error::new)).at("import", path)?;
        }
        let mut session = global.open(Intent::Start)?;
        let delivery = self.deliver(global, &mut session, exports, verify)?;
        session.supervise(Show::Little)?;
        let mut options = session.pin_options()?;
        shard::hide_exports(&mut options);
        let workspace = &session.workspace;
        let imported = workspace.lock()?.import(&delivery, &options)?;
        if let known @ 1.. = imported.ids.len() - imported.new {
            workspace.notice(format!("{} had been here before", count(known as u64, "task")));
        }

        // A review by a command runs here, since a file's word for it would be worth nothing.
        let ids: HashSet<_> = imported.ids.into_iter().collect();
        let reviewed =
            Scheduler::new(workspace, session.jobs(jobs), Some(ids.clone())).run(Goal::Queue);
        scheduler::leave_views(workspace, &ids, true)?;
        let situation = workspace.situation()?;
        report::summary(&session, &situation, &ids, Goal::Queue)?;
        reviewed.and(session.fail_if_stopped("run"))?;
        let mut tasks = ids.iter().filter_map(|id| situation.task(id));
        let is_held = tasks.any(|task| matches!(task.state, State::Blocked | State::Reviewing));
        Ok(if is_held { UNFINISHED } else { DONE })
    }

    /// Matches the files with this workspace's plan.
    fn deliver(
        &self,
        global: &Global,
        session: &mut Session,
        exports: Vec<Export>,
        verify: Option<String>,
    ) -> Result<Delivery> {
        let (dir, mut tasks) = (global.dir()?, Vec::new());
        if !self.no_plan {
            let (workspace, path) = (&session.workspace, self.plan.as_ref().map(|it| dir.join(it)));
            let plan =
                plan::load(&workspace.root, path.as_deref(), &|id| workspace.task(id).is_ok())?;
            tasks = plan.tasks;
            session.adopt(plan.settings);
        }
        let (workspace, mut defaults) = (&session.workspace, session.settings.defaults.clone());
        if let Some(command) = &verify {
            tasks.iter_mut().chain([&mut defaults]).for_each(|spec| spec.set_verify(command));
        }
        if tasks.is_empty() && !self.no_plan {
            workspace.notice("no plan here, so the defaults apply; `--plan FILE` names one".into());
        }
        let is_here = |id: &str| workspace.task(id).is_ok_and(|task| task.revision().is_some());
        let delivery = Delivery::new(exports, &tasks, &defaults, &is_here)?;
        match &delivery.missing {
            Some(missing) if self.partial => workspace.notice(missing.clone()),
            Some(missing) => {
                return Err(Error::new(missing)
                    .hint("a blocked task has no file; `--partial` imports what there is"));
            }
            None => {}
        }
        Ok(delivery)
    }
}
