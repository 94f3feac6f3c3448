//! `iop-agent run`

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use iop_integrator::Workspace;
use iop_integrator::ledger::Survive;
use iop_integrator::shard::{self, Shard};
use iop_integrator::spec::{Isolation, Spec};
use iop_integrator::task::State;
use iop_integrator::workspace::Locked;
use iop_overlay::{Error, Result};

use super::report::{self, Reports};
use super::{isolation_parser, not_blank};
use crate::output::{self, progress::Show};
use crate::plan::{self, Plan};
use crate::scheduler::{self, Goal, Scheduler};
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
    /// Run only share I of N of the plan; tasks joined by `after` stay together
    #[arg(long, value_name = "I/N", requires = "export")]
    shard: Option<Shard>,
    /// Land nothing, and write each change set into DIR for `integrate import`; implies --unmount
    #[arg(long, value_name = "DIR", conflicts_with = "verify")]
    export: Option<PathBuf>,
    #[command(flatten)]
    reports: Reports,
}

impl Run {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let reports = self.reports.resolve(global)?;
        let export = self.export.as_ref().map(|dir| report::writable(global, dir, true));
        let export = export.transpose()?;
        let mut session = global.open(Intent::Start)?;
        let plan = self.load(global, &session)?;
        session.adopt(plan.settings.clone());
        session.supervise(if session.json { Show::Events } else { Show::Tasks })?;

        let workspace = &session.workspace;
        let alone = !workspace.is_scheduling() && export.is_none();
        let scheduling = workspace.announce_scheduling()?;
        let (whole, asked) = self.dispatch(&session, plan)?;
        // What an interrupted run left is taken up. What a live one has is its own.
        let mut scheduler =
            Scheduler::new(workspace, session.jobs(self.jobs), (!alone).then(|| asked.clone()));
        let goal = self.goal();
        let ran = scheduler.run(goal);
        drop(scheduling);
        let stopped = session.fail_if_stopped("run");

        let ids = asked.iter().chain(&scheduler.handled).cloned().collect();
        let unmount = self.unmount || reports.are_wanted() || export.is_some() || stopped.is_err();
        let left = scheduler::leave_views(workspace, &ids, unmount);
        let exported = export.map(|dir| self.write_exports(workspace, &whole, &dir)).transpose();
        let situation = workspace.situation()?;
        reports.write(workspace, &situation, &ids, goal)?;
        report::summary(&session, &situation, &ids, goal)?;
        ran.and(left).and(exported).and(stopped)?;

        let mut ours = situation.tasks.iter().filter(|task| asked.contains(task.id()));
        Ok(if ours.all(|task| goal.is_met(task)) { DONE } else { UNFINISHED })
    }

    fn goal(&self) -> Goal {
        match self.export {
            Some(_) => Goal::Export,
            None if self.no_integrate => Goal::Queue,
            None => Goal::Land,
        }
    }

    fn write_exports(&self, workspace: &Workspace, plan: &[Spec], dir: &Path) -> Result<()> {
        let shard = self.shard.unwrap_or(Shard::WHOLE);
        let exported = output::count(workspace.export(plan, shard, dir)?, "change set");
        workspace.notice(format!("shard {shard} wrote {exported} into {}", dir.display()));
        Ok(())
    }

    fn load(&self, global: &Global, session: &Session) -> Result<Plan> {
        let (workspace, dir) = (&session.workspace, global.dir()?);
        if self.plan.is_none() && !self.tasks.is_empty() {
            return Ok(Plan { settings: session.settings.clone(), ..Plan::default() });
        }
        let known = |id: &str| workspace.task(id).is_ok();
        plan::load(&workspace.root, self.plan.as_ref().map(|it| dir.join(it)).as_deref(), &known)
    }

    /// Adds the tasks that the ledger lacks. Returns the tasks of all shards, and the ids that
    /// this call answers for.
    fn dispatch(&self, session: &Session, plan: Plan) -> Result<(Vec<Spec>, HashSet<String>)> {
        let mut options = session.pin_options()?;
        let locked = session.workspace.lock()?;
        let mut whole = plan.tasks;
        self.add_commands(&locked, &plan.settings.defaults, &mut whole)?;
        let specs = self.shard.unwrap_or(Shard::WHOLE).share(&whole);
        if self.export.is_some() {
            shard::hide_exports(&mut options);
            specs.iter().try_for_each(|spec| refuse_other_work(&locked, spec))?;
        }
        let mut ids: HashSet<_> = specs.iter().map(|spec| spec.id.clone()).collect();
        if whole.is_empty() && self.export.is_none() {
            ids.extend(
                locked.ledger.read(|rows| rows.unfinished())?.iter().map(|it| it.id().into()),
            );
        }
        if whole.is_empty()
            && plan.done.is_empty()
            && (self.export.is_some() || locked.ledger.read(|it| it.tasks())?.is_empty())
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
        locked.dispatch_ready()?;
        locked.add(new, &options, false)?;
        self.pass_verify_on(&locked, &ids)?;
        Ok((whole, ids))
    }

    fn add_commands(&self, locked: &Locked, defaults: &Spec, specs: &mut Vec<Spec>) -> Result<()> {
        let planned: HashSet<_> = specs.iter().map(|spec| spec.id.clone()).collect();
        let mut ids = (1..).map(|number| format!("t{number}")).filter(|id| !planned.contains(id));
        for command in &self.tasks {
            let id = loop {
                let id = ids.next().expect("numbers do not end");
                // Every shard must give a command the same id.
                if self.export.is_some() || !locked.ledger.read(|rows| rows.has(&id))? {
                    break id;
                }
            };
            specs.push(Spec { id, run: Some(command.clone()), ..defaults.clone() });
        }
        Ok(())
    }

    /// A `--verify` holds for the tasks that are resumed, and stays with them until another is given.
    fn pass_verify_on(&self, locked: &Locked, ids: &HashSet<String>) -> Result<()> {
        let Some(command) = &self.verify else { return Ok(()) };
        locked.ledger.write(Survive::Crash, |rows| {
            for mut task in rows.unfinished()?.into_iter().filter(|task| ids.contains(task.id())) {
                task.spec.set_verify(command);
                task.given_verify = Some(command.clone());
                rows.save(&mut task)?;
            }
            Ok(())
        })
    }
}

/// A task that an earlier run left under this id must not be exported for the plan's.
fn refuse_other_work(locked: &Locked, spec: &Spec) -> Result<()> {
    match locked.ledger.read(|rows| rows.find(&spec.id))? {
        Some(known)
            if (&known.spec.run, &known.spec.prompt) != (&spec.run, &spec.prompt)
                && !matches!(known.state, State::Waiting | State::Blocked) =>
        {
            Err(Error::usage(format!("{} is {} here, with other work", spec.id, known.state))
                .hint("give the task a new id, or set IOP_STATE_DIR to an empty directory"))
        }
        _ => Ok(()),
    }
}
