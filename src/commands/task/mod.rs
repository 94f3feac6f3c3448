//! `iop-agent task …`

mod agent;
mod branch;
mod checkpoint;
mod diff;
mod discard;
mod exec;
mod log;
mod mount;
pub mod new;
mod review;
mod show;

use iop_overlay::Result;

use super::arguments::{TaskName, TaskNames};
use super::change::{change, change_each};
use crate::session::{Exit, Global, Intent};
use iop_integrator::api::BulkVerb;

#[derive(clap::Subcommand)]
pub enum TaskCommand {
    New(new::New),
    Exec(exec::Exec),
    /// Start your shell in a task's view, under its guard
    Shell(TaskName),
    /// Print the path of a task's view, mounting it if need be
    Path(TaskName),
    /// Mount a task's view, and print its path
    Mount(TaskName),
    /// Unmount a task's view; its work stays
    Unmount(TaskName),
    Diff(diff::Diff),
    /// Show all that is known of a task: timeline, revisions, approval, receipts, blocker
    Show(TaskName),
    Log(log::Log),
    /// Hand in what the view holds: selfcheck, freeze, review, queue
    Submit(TaskNames),
    /// End a task's role or its verify, and block it; `integrate retry` goes on from there
    Stop(TaskNames),
    /// Choose one of a task's tries that have passed; `task show` compares them
    Pick {
        #[command(flatten)]
        name: TaskName,
        /// The try's number
        #[arg(value_name = "K")]
        number: u32,
    },
    Tell(agent::Tell),
    /// Open the agent's own interface on a task's conversation, in its view
    Attach(TaskName),
    Approve(review::Approve),
    Reject(review::Reject),
    /// Move a task's view onto the present workspace, with markers where they conflict
    Sync(TaskName),
    Branch(branch::TaskBranchCommand),
    Checkpoint(checkpoint::CheckpointCommand),
    Rewind(checkpoint::RewindCommand),
    Fork(checkpoint::ForkCommand),
    Discard(discard::Discard),
}

impl TaskCommand {
    pub fn run(self, global: &Global) -> Result<Exit> {
        match self {
            Self::New(command) => command.run(global),
            Self::Exec(command) => command.run(global),
            Self::Shell(TaskName { id }) => exec::Exec::shell(id).run(global),
            Self::Path(TaskName { id }) => mount::path(global, &id, Intent::Report),
            Self::Mount(TaskName { id }) => mount::path(global, &id, Intent::Change),
            Self::Unmount(TaskName { id }) => mount::unmount(global, &id),
            Self::Diff(command) => command.run(global),
            Self::Show(TaskName { id }) => show::show(global, &id),
            Self::Log(command) => command.run(global),
            Self::Submit(names) => change_each(global, BulkVerb::Submit, &names, |it, id| {
                it.api.tasks().submit(id).map(Some)
            }),
            Self::Pick { name, number } => change(global, |api| api.tasks().pick(&name.id, number)),
            Self::Stop(names) => change_each(global, BulkVerb::Stop, &names, |it, id| {
                it.api.tasks().stop(id).map(Some)
            }),
            Self::Tell(command) => command.run(global),
            Self::Attach(TaskName { id }) => agent::attach(global, &id),
            Self::Approve(command) => command.run(global),
            Self::Reject(command) => command.run(global),
            Self::Sync(TaskName { id }) => change(global, |api| api.tasks().sync(&id)),
            Self::Branch(command) => command.run(global),
            Self::Checkpoint(command) => command.run(global),
            Self::Rewind(command) => command.run(global),
            Self::Fork(command) => command.run(global),
            Self::Discard(command) => command.run(global),
        }
    }
}
