//! `iop-agent run`

use std::num::NonZeroUsize;
use std::path::PathBuf;

use iop_agents::AgentProgram;
use iop_integrator::api::{RunChoice, RunOptions, RunRequest, Selection};
use iop_integrator::shard::Shard;
use iop_integrator::spec::{Isolation, Overrides, Spec};
use iop_overlay::{Error, Result};

use super::arguments::{isolation_parser, not_blank};
use super::report::{self, ReportFiles};
use crate::output::progress::Show;
use crate::plan::{Plan, Settings};
use crate::session::{DONE, Exit, Global, Intent, UNFINISHED};

/// Run a plan or some commands as tasks, and land their work; running it again resumes
#[derive(clap::Args)]
pub struct RunCommand {
    /// A TOML plan or a Markdown checklist [default: iop.toml, unless -t or -p is given]
    plan: Option<PathBuf>,
    /// Add a task that runs CMD; its id is the first of t1, t2, … that no unfinished task has
    #[arg(short, long = "task", value_name = "CMD", value_parser = not_blank, allow_hyphen_values = true)]
    tasks: Vec<String>,
    /// Add a task that gives TEXT to the agent; such tasks follow those of -t
    #[arg(short, long = "prompt", value_name = "TEXT", value_parser = not_blank, allow_hyphen_values = true)]
    prompts: Vec<String>,
    /// The agent for every task that has a prompt [default: the `agent` setting]
    #[arg(long, value_name = "NAME", value_parser = ["claude", "codex", "opencode"])]
    agent: Option<String>,
    /// Start a new run of the plan, whatever earlier runs did
    #[arg(long)]
    new: bool,
    /// Go on with the plan's run, and count what has landed as done although the plan has changed
    #[arg(long, conflicts_with = "new")]
    resume: bool,
    /// Start the tasks from another commit; each ends as a branch, and nothing lands
    #[arg(long, value_name = "REV", value_parser = not_blank, conflicts_with_all = ["export", "no_integrate"])]
    from: Option<String>,
    /// Land only what passes CMD
    #[arg(long, value_name = "CMD", value_parser = not_blank)]
    verify: Option<String>,
    /// Run CMD first in each view and candidate, to install what the source asks for
    #[arg(long, value_name = "CMD", value_parser = not_blank)]
    setup: Option<String>,
    /// How many tasks run at once [default: the number of cores, and at least 8]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// What backs each view [default: the `isolation` setting, or auto: an overlay, else a clone]
    #[arg(long, value_parser = isolation_parser())]
    isolation: Option<Isolation>,
    /// Do each task N times at once, and land the first try that passes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(iop_integrator::spec::MOST_TRIES)))]
    tries: Option<u32>,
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
    reports: ReportFiles,
}

impl RunCommand {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let files = self.reports.resolve(global)?;
        let export = self.export.as_ref().map(|dir| report::writable(global, dir, true));
        let export = export.transpose()?.map(|dir| (self.shard.unwrap_or(Shard::WHOLE), dir));
        let mut session = global.open(Intent::Start)?;
        let path = self.plan.as_ref().map(|it| global.dir().map(|dir| dir.join(it))).transpose()?;
        let has_line = !(self.tasks.is_empty() && self.prompts.is_empty());
        let plan = match path.is_none() && has_line {
            true => Plan { settings: session.settings.clone(), ..Plan::default() },
            false => session.load_plan(path.as_deref())?,
        };
        session.adopt(plan.settings);
        let options = session.pin_options()?;
        let is_empty = plan.tasks.is_empty() && plan.done.is_empty() && !has_line;
        if is_empty && (export.is_some() || session.api.reports().version()? == 0) {
            return Err(Error::usage("there is nothing to run").hint(
                "give commands with `-t CMD` or prompts with `-p TEXT`, or write a plan: `iop-agent init` starts one",
            ));
        }
        session.supervise(if session.json { Show::Events } else { Show::Tasks })?;

        let request = RunRequest {
            plan: path.or_else(|| (!has_line).then(|| session.default_plan())),
            planned: plan.tasks,
            given: self.given(&session.settings)?,
            choice: self.choice(),
            overrides: Overrides {
                from: self.from,
                tries: self.tries,
                agent: self.agent.as_deref().map(AgentProgram::named).transpose()?,
                verify: self.verify,
                setup: self.setup,
                isolation: self.isolation,
                ..Overrides::default()
            },
            options,
        };
        let (jobs, unmount) = (session.jobs(self.jobs), self.unmount || files.are_wanted());
        let options = RunOptions { jobs, integrate: !self.no_integrate, export, unmount };
        session.reporter.list(|| session.api.reports().situation(Selection::Current(&[])))?;
        let report = session.api.runs().run(request, &options)?;
        let situation = report::close(&session, &files, &report.involved, report.goal)?;
        report.ended.and(session.fail_if_stopped("run"))?;
        let mut asked = report.asked.iter().filter_map(|key| situation.task(key));
        Ok(if asked.all(|task| report.goal.is_met(&situation, task)) { DONE } else { UNFINISHED })
    }

    /// The tasks of the command line.
    fn given(&self, settings: &Settings) -> Result<Vec<Spec>> {
        if !self.prompts.is_empty() && self.agent.is_none() && settings.agent.is_none() {
            let name = iop_agents::installed().into_iter().next().unwrap_or(AgentProgram::Claude);
            return Err(Error::usage("`-p` needs an agent")
                .hint(format!("add `--agent {name}`, or set `agent` in iop.toml")));
        }
        let commands = self.tasks.iter().map(|it| (Some(it.as_str().into()), None));
        let prompts = self.prompts.iter().map(|it| (settings.agent.clone(), Some(it.clone())));
        let spec = |(run, prompt)| Spec { run, prompt, ..settings.defaults.clone() };
        Ok(commands.chain(prompts).map(spec).collect())
    }

    fn choice(&self) -> RunChoice {
        match (self.new, self.resume) {
            (true, _) => RunChoice::New,
            (_, true) => RunChoice::Resume,
            _ => RunChoice::Ask,
        }
    }
}
