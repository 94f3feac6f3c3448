//! `iop-agent integrate …`

mod check;
mod drain;
mod import;
mod list;
mod recover;
mod undo;

use std::num::NonZeroUsize;

use iop_overlay::Result;

use super::task::change;
use super::{Id, not_blank};
use crate::session::{Exit, Global, Intent};

/// Land all that can land now, or control the queue
#[derive(clap::Args)]
pub struct Integrate {
    /// Verify with CMD, in place of each task's own `verify`
    #[arg(long, value_name = "CMD", value_parser = not_blank)]
    verify: Option<String>,
    /// How many candidates are verified at once [default: the number of cores, and at least 8]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    reports: super::report::Reports,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the queue, in order
    List,
    /// Land nothing until `integrate resume`
    Pause,
    /// Let the queue go on
    Resume,
    Recover(recover::Recover),
    /// Show the preflight card of a task's landing, and write nothing
    Check(Id),
    /// Give a blocked task another go, at the back of the queue; this accepts drift
    Retry(Id),
    /// Take an unfinished task's ordinal away until it is submitted, so that it holds nobody
    Defer(Id),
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
            Command::List => list::list(&global.open(Intent::Report)?),
            Command::Pause => list::set_paused(global, true),
            Command::Resume => list::set_paused(global, false),
            Command::Recover(command) => command.run(global),
            Command::Import(command) => command.run(global, self.verify, self.jobs),
            Command::Check(Id { id }) => check::check(global, &id),
            Command::Retry(Id { id })
                if global.open(Intent::Change)?.workspace.task(&id)?.undone =>
            {
                undo::invert(global, &id, false, true, self.verify)
            }
            Command::Retry(Id { id }) => change(global, |workspace| workspace.retry(&id)),
            Command::Defer(Id { id }) => change(global, |workspace| workspace.defer(&id)),
            Command::Undo(command) => {
                undo::invert(global, &command.id, true, command.accept_drift, self.verify)
            }
        }
    }
}
