//! The command line: a file for each command.

mod branch;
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

use iop_integrator::spec::Isolation;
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
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Run(run::Run),
    Status(status::Status),
    Next(next::Next),
    /// Work on one task
    #[command(subcommand)]
    Task(task::Command),
    Integrate(integrate::Integrate),
    Branch(branch::Branch),
    Init(init::Init),
    Repos(repos::Repos),
    Gc(gc::Gc),
    Doctor(doctor::Doctor),
    /// Claude Code's hooks, which give it views in place of git worktrees
    #[command(subcommand)]
    Hook(hook::Command),
    Completions(completions::Completions),
    Manual(manual::Manual),
}

impl Cli {
    pub fn run(self) -> Result<Exit> {
        let global = &self.global;
        match self.command {
            Command::Run(command) => command.run(global),
            Command::Status(command) => command.run(global),
            Command::Next(command) => command.run(global),
            Command::Task(command) => command.run(global),
            Command::Integrate(command) => command.run(global),
            Command::Init(command) => command.run(global),
            Command::Repos(command) => command.run(global),
            Command::Gc(command) => command.run(global),
            Command::Branch(command) => command.run(global),
            Command::Doctor(command) => command.run(global),
            Command::Hook(command) => command.run(global),
            Command::Completions(command) => command.run(),
            Command::Manual(command) => command.run(global),
        }
    }
}

/// A command that takes just a task.
#[derive(clap::Args)]
pub struct Id {
    /// The task's id
    id: String,
}

fn isolation_parser() -> impl clap::builder::TypedValueParser<Value = Isolation> {
    use clap::builder::{PossibleValuesParser, TypedValueParser};
    PossibleValuesParser::new(["auto", "overlay", "clone", "worktree"])
        .try_map(|name| serde_json::from_value(name.into()))
}

/// Refuses a blank command, which would pass without doing anything.
fn not_blank(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it is empty") } else { Ok(text.into()) }
}
