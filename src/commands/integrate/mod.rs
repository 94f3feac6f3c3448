//! `iop-agent integrate …`

mod check;
mod drain;
mod import;
mod list;
mod recover;
mod undo;

use std::num::NonZeroUsize;

use iop_overlay::Result;

use super::arguments::{TaskName, TaskNames, not_blank};
use super::change::change_each;
use crate::session::{Exit, Global, Intent};
use iop_integrator::api::BulkVerb;

/// Land all that can land now, or control the queue
#[derive(clap::Args)]
pub struct Integrate {
    /// Verify with CMD, in place of each task's own `verify`
    #[arg(long, value_name = "CMD", value_parser = not_blank)]
    verify: Option<String>,
    /// How many candidates are verified at once with `verify_mode = "parallel"` [default: the number of cores, and at least 8]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    reports: super::report::ReportFiles,
    #[command(subcommand)]
    command: Option<QueueCommand>,
}

#[derive(clap::Subcommand)]
enum QueueCommand {
    /// Show the queue, in order
    List,
    /// Land nothing until `integrate resume`
    Pause,
    /// Let the queue go on
    Resume,
    Recover(recover::Recover),
    /// Show the preflight card of a task's landing, and write nothing
    Check(TaskName),
    /// Give a blocked task another go, at the back of the queue; this accepts drift. An undone or absent task lands again
    Retry(TaskNames),
    /// Take an unfinished task's ordinal away until it is submitted, so that it holds nobody
    Defer(TaskNames),
    Undo(undo::Undo),
    Import(import::Import),
}

impl Integrate {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let Some(command) = self.command else {
            return drain::drain(global, self.verify, self.jobs, &self.reports);
        };
        if self.reports.are_wanted() {
            return Err(iop_overlay::Error::usage("--junit and --summary take no subcommand")
                .hint("give them to `iop-agent integrate` alone"));
        }
        match command {
            QueueCommand::List => list::list(&global.open(Intent::Report)?),
            QueueCommand::Pause => list::set_paused(global, true),
            QueueCommand::Resume => list::set_paused(global, false),
            QueueCommand::Recover(command) => command.run(global),
            QueueCommand::Import(command) => command.run(global, self.verify, self.jobs),
            QueueCommand::Check(TaskName { id }) => check::check(global, &id),
            QueueCommand::Retry(names) => undo::retry(global, &names, self.verify),
            QueueCommand::Defer(names) => change_each(global, BulkVerb::Defer, &names, |it, id| {
                it.api.queue().defer(id).map(Some)
            }),
            QueueCommand::Undo(command) => command.run(global, self.verify),
        }
    }
}
