//! `iop-agent task …`

mod diff;
mod discard;
mod exec;
mod log;
mod mount;
pub mod new;
mod review;
mod show;

use iop_integrator::{Task, Workspace};
use iop_overlay::Result;

use super::Id;
use crate::output::progress::Show;
use crate::session::{Exit, Global, Intent};

#[derive(clap::Subcommand)]
pub enum Command {
    New(new::New),
    Exec(exec::Exec),
    /// Start your shell in a task's view, under its guard
    Shell(Id),
    /// Print the path of a task's view, mounting it if need be
    Path(Id),
    /// Mount a task's view, and print its path
    Mount(Id),
    /// Unmount a task's view; its work stays
    Unmount(Id),
    Diff(diff::Diff),
    /// Show all that is known of a task: revisions, approval, receipts, blocker
    Show(Id),
    Log(log::Log),
    /// Hand in what the view holds: selfcheck, freeze, review, queue
    Submit(Id),
    Approve(review::Approve),
    Reject(review::Reject),
    /// Move a task's view onto the present workspace, with markers where they conflict
    Sync(Id),
    Discard(discard::Discard),
}

impl Command {
    pub fn run(self, global: &Global) -> Result<Exit> {
        match self {
            Self::New(command) => command.run(global),
            Self::Exec(command) => command.run(global),
            Self::Shell(Id { id }) => exec::Exec::shell(id).run(global),
            Self::Path(Id { id }) => mount::path(global, &id, Intent::Report),
            Self::Mount(Id { id }) => mount::path(global, &id, Intent::Change),
            Self::Unmount(Id { id }) => mount::unmount(global, &id),
            Self::Diff(command) => command.run(global),
            Self::Show(Id { id }) => show::show(global, &id),
            Self::Log(command) => command.run(global),
            Self::Submit(Id { id }) => change(global, |workspace| workspace.submit(&id)),
            Self::Approve(command) => command.run(global),
            Self::Reject(command) => command.run(global),
            Self::Sync(Id { id }) => change(global, |workspace| workspace.sync(&id)),
            Self::Discard(command) => command.run(global),
        }
    }
}

/// Does one thing to one task, and reports where that leaves it.
pub fn change(global: &Global, change: impl FnOnce(&Workspace) -> Result<Task>) -> Result<Exit> {
    let session = global.open(Intent::Change)?;
    session.supervise(if console::user_attended_stderr() { Show::Tasks } else { Show::Little })?;
    // This process must not be what keeps a view busy.
    std::env::set_current_dir("/")?;
    let task = change(&session.workspace).inspect_err(|_| session.reporter.clear())?;
    session.conclude(&task)
}
