//! The command line: a file for each command.

mod arguments;
mod branch;
mod change;
mod completions;
mod doctor;
mod gc;
mod hook;
mod init;
mod integrate;
mod manual;
mod next;
mod report;
mod repos;
mod run;
mod status;
mod task;

use clap::CommandFactory;
use iop_overlay::Result;

use crate::session::{Exit, Global};

/// Run many coding agents or scripts at once on one repository, and merge their work in order
#[derive(clap::Parser)]
#[command(
    name = "iop-agent",
    version,
    after_help = "\
Exit status: 0 done, 1 a task of this call is blocked or held, 2 bad usage or plan, 3 any other failure."
)]
pub struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: TopCommand,
}

#[derive(clap::Subcommand)]
enum TopCommand {
    Run(run::RunCommand),
    Status(status::Status),
    Ui(crate::ui::UiCommand),
    Next(next::NextCommand),
    /// Work on one task
    #[command(subcommand)]
    Task(task::TaskCommand),
    Integrate(integrate::Integrate),
    Branch(branch::BranchCommand),
    Init(init::Init),
    Repos(repos::Repos),
    Gc(gc::Gc),
    Doctor(doctor::Doctor),
    Mcp(crate::mcp::McpCommand),
    /// Claude Code's hooks, which give it views in place of git worktrees
    #[command(subcommand)]
    Hook(hook::HookCommand),
    Completions(completions::Completions),
    Manual(manual::Manual),
}

impl Cli {
    pub fn run(self) -> Result<Exit> {
        let global = &self.global;
        match self.command {
            TopCommand::Run(command) => command.run(global),
            TopCommand::Status(command) => command.run(global),
            TopCommand::Ui(command) => command.run(global),
            TopCommand::Mcp(command) => command.run(global),
            TopCommand::Next(command) => command.run(global),
            TopCommand::Task(command) => command.run(global),
            TopCommand::Integrate(command) => command.run(global),
            TopCommand::Init(command) => command.run(global),
            TopCommand::Repos(command) => command.run(global),
            TopCommand::Gc(command) => command.run(global),
            TopCommand::Branch(command) => command.run(global),
            TopCommand::Doctor(command) => command.run(global),
            TopCommand::Hook(command) => command.run(global),
            TopCommand::Completions(command) => command.run(Self::command()),
            TopCommand::Manual(command) => command.run(global, Self::command()),
        }
    }
}
