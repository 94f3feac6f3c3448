//! `iop-agent run`

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use iop_integrator::ledger::Survive;
use iop_integrator::spec::{Isolation, Spec};
use iop_integrator::task::State;
use iop_integrator::workspace::Locked;
use iop_overlay::{Error, Result, gc::Sweep};

use super::{isolation_parser, not_blank, report};
use crate::output::progress::Show;
use crate::plan::{self, Plan};
use crate::scheduler::Scheduler;
use crate::session::{DONE, Exit, Global, Intent, Session, UNFINISHED};

/// Run a plan or some commands as tasks, and land their work; running it again resumes
#[derive(clap::Args)]
pub struct Run {
    /// A TOML plan or a Markdown checklist [default: iop.toml, unless -t is given]
    plan: Option<PathBuf>,
    /// Add a task that runs CMD; it takes the next free id of t1, t2, …
    #[arg(short, long = "task", value_name = "CMD", value_parser = not_blank, allow_hyphen_values = true)]
    tasks: Vec<String>,
    /// Land only what passes CMD
    #[arg(long, value_name = "CMD", value_parser = not_blank)]
    verify: Option<String>,
    /// How many tasks run at once [default: the number of cores, and at least 8]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// What backs each view [default: the `isolation` setting, or auto: an overlay, else a clone]
    #[arg(long, value_parser = isolation_parser())]
    isolation: Option<Isolation>,
    /// Leave the change sets queued
    #[arg(long)]
    no_integrate: bool,
    /// Leave no view mounted, not even a blocked task's
    #[arg(long)]
    unmount: bool,
}

impl Run {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let mut session = global.open(Intent::Start)?;
        let plan = self.load(global, &session)?;
        session.adopt(plan.settings.clone());
        session.supervise(if session.json { Show::Events } else { Show::Tasks })?;

        let workspace = &session.workspace;
        let alone = !workspace.is_scheduling();
        let _scheduling = workspace.announce_scheduling()?;
        let mut ids = self.dispatch(&session, plan)?;
        // What an interrupted run left is taken up. What a live one has is its own.
        let mut scheduler =
            Scheduler::new(workspace, session.jobs(self.jobs), (!alone).then(|| ids.clone()));
        let ran = scheduler.run(!self.no_integrate);
        drop(_scheduling);
        let stopped = session.fail_if_stopped("run");

        let asked = ids.clone();
        ids.extend(scheduler.handled.iter().cloned());
        let situation = workspace.situation()?;
        let tasks: Vec<_> = situation.tasks.iter().filter(|task| ids.contains(task.id())).collect();
        scheduler.leave_views(&tasks, self.unmount || stopped.is_err())?;
        workspace.end_views(&mut Sweep::new(false))?;
        let situation = workspace.situation()?;
        report::summary(&session, &situation, &ids)?;
        ran.and(stopped)?;

        let is_done =
            |state: State| state.is_finished() || self.no_integrate && state == State::Queued;
        let mut ours = situation.tasks.iter().filter(|task| asked.contains(task.id()));
        Ok(if ours.all(|task| is_done(task.state)) { DONE } else { UNFINISHED })
    }

    fn load(&self, global: &Global, session: &Session) -> Result<Plan> {
        let (workspace, dir) = (&session.workspace, global.dir()?);
        if self.plan.is_none() && !self.tasks.is_empty() {
            return Ok(Plan { settings: session.settings.clone(), ..Plan::default() });
        }
        let known = |id: &str| workspace.task(id).is_ok();
        plan::load(&workspace.root, self.plan.as_ref().map(|it| dir.join(it)).as_deref(), &known)
    }

    /// Adds the tasks that the ledger lacks. Returns the ids that this call answers for.
    fn dispatch(&self, session: &Session, plan: Plan) -> Result<HashSet<String>> {
        let options = session.pin_options()?;
        let locked = session.workspace.lock()?;
        let mut specs = plan.tasks;
        self.add_commands(&locked, &plan.settings.defaults, &mut specs)?;
        let mut ids: HashSet<_> = specs.iter().map(|spec| spec.id.clone()).collect();
        if specs.is_empty() {
            ids.extend(
                locked.ledger.read(|rows| rows.unfinished())?.iter().map(|it| it.id().into()),
            );
        }
        if ids.is_empty() && plan.done.is_empty() && locked.ledger.read(|it| it.tasks())?.is_empty()
        {
            return Err(Error::usage("there is nothing to run").hint(
                "give commands with `-t CMD`, or write a plan: `iop-agent init` starts one",
            ));
        }
        let mut new = Vec::new();
        for mut spec in specs {
            spec.isolation = self.isolation.unwrap_or(spec.isolation);
            self.verify.iter().for_each(|command| spec.set_verify(command));
            match locked.ledger.read(|rows| rows.find(&spec.id))? {
                Some(known) => locked.amend(&known, spec, &options)?,
                None => new.push(spec),
            }
        }
        self.pass_verify_on(&locked, &ids)?;
        locked.dispatch_ready()?;
        locked.add(new, &options, false)?;
        Ok(ids)
    }

    fn add_commands(&self, locked: &Locked, defaults: &Spec, specs: &mut Vec<Spec>) -> Result<()> {
        let planned: HashSet<_> = specs.iter().map(|spec| spec.id.clone()).collect();
        let mut ids = (1..).map(|number| format!("t{number}")).filter(|id| !planned.contains(id));
        for command in &self.tasks {
            let id = loop {
                let id = ids.next().expect("numbers do not end");
                if !locked.ledger.read(|rows| rows.has(&id))? {
                    break id;
                }
            };
            specs.push(Spec { id, run: Some(command.clone()), ..defaults.clone() });
        }
        Ok(())
    }

    /// A `--verify` given on resuming holds for the tasks that are resumed.
    fn pass_verify_on(&self, locked: &Locked, ids: &HashSet<String>) -> Result<()> {
        let Some(command) = &self.verify else { return Ok(()) };
        locked.ledger.write(Survive::Crash, |rows| {
            for mut task in rows.unfinished()?.into_iter().filter(|task| ids.contains(task.id())) {
                task.spec.set_verify(command);
                rows.save(&mut task)?;
            }
            Ok(())
        })
    }
}
