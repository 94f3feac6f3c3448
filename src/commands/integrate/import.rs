//! `iop-agent integrate import`

use std::num::NonZeroUsize;
use std::path::PathBuf;

use iop_integrator::api::{ImportRequest, Update};
use iop_integrator::shard::Export;
use iop_integrator::spec::Overrides;
use iop_integrator::task::Stage;
use iop_overlay::{Context, Error, Result};

use crate::commands::report;
use crate::output::progress::Show;
use crate::plan;
use crate::session::{DONE, Exit, Global, Intent, UNFINISHED};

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
        let (path, mut planned) = (self.plan.map(|it| dir.join(it)), Vec::new());
        if !self.no_plan {
            let plan = session.load_plan(path.as_deref())?;
            planned = plan.tasks;
            session.adopt(plan.settings);
        }
        if planned.is_empty() && !self.no_plan {
            let notice = "no plan here, so the defaults apply; `--plan FILE` names one";
            session.reporter.observe(Update::Notice(notice));
        }
        session.supervise(Show::Little)?;
        let request = ImportRequest {
            exports,
            plan: Some(path.unwrap_or_else(|| session.default_plan())),
            planned,
            defaults: session.settings.defaults.clone(),
            overrides: Overrides { verify, ..Overrides::default() },
            options: session.pin_options()?,
            partial: self.partial,
        };
        let report = session.api.runs().import(request, session.jobs(jobs))?;
        let situation =
            report::close(&session, &Default::default(), &report.involved, report.goal)?;
        report.ended.and(session.fail_if_stopped("run"))?;
        let mut tasks = report.asked.iter().filter_map(|key| situation.task(key));
        let is_held = tasks.any(|task| matches!(task.stage(), Stage::Blocked | Stage::Reviewing));
        Ok(if is_held { UNFINISHED } else { DONE })
    }
}
