//! `iop-agent task checkpoint`, `rewind` and `fork`

use iop_integrator::spec::Spec;
use iop_overlay::Result;

use super::new;
use crate::output::progress::Show;
use crate::output::{self, json};
use crate::plan::check_id;
use crate::session::{DONE, Exit, Global, Intent};

/// Save a task's whole view, with git, dependencies and build output, and print the name
#[derive(clap::Args)]
pub struct CheckpointCommand {
    /// The task's id, or RUN/ID
    id: String,
    /// [default: checkpoint-1, checkpoint-2 and so on]
    name: Option<String>,
}

impl CheckpointCommand {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let session = global.open(Intent::Change)?;
        let taken = session.api.checkpoints().take(&self.id, self.name.as_deref())?;
        match global.json {
            true => _ = output::json(&json::checkpoint(&taken)),
            false => _ = output::line(&taken.name),
        }
        Ok(DONE)
    }
}

/// Take a task's view back to a checkpoint, after making one of what it holds now
#[derive(clap::Args)]
pub struct RewindCommand {
    /// The task's id, or RUN/ID
    id: String,
    /// The checkpoint; `task show` lists them
    name: String,
}

impl RewindCommand {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let (session, Self { id, name }) = (global.open(Intent::Change)?, &self);
        std::env::set_current_dir("/")?;
        session.supervise(Show::Little)?;
        let (task, left) = session.api.checkpoints().rewind(id, name)?;
        output::to_stderr(format!(
            "rewound to {name}; `iop-agent task rewind {id} {left}` takes that back"
        ));
        session.conclude(&task).map(|_| DONE)
    }
}

/// Make open tasks that start as copies of a task's view, and print each view's path
#[derive(clap::Args)]
pub struct ForkCommand {
    /// The task to copy, by its id or RUN/ID; it may be running or finished
    id: String,
    /// The new tasks' ids
    #[arg(required = true, value_name = "NEW")]
    ids: Vec<String>,
    /// Copy this checkpoint, in place of what the view holds now
    #[arg(long, value_name = "NAME")]
    at: Option<String>,
}

impl ForkCommand {
    pub fn run(self, global: &Global) -> Result<Exit> {
        self.ids.iter().try_for_each(|id| check_id(id))?;
        let session = global.open(Intent::Start)?;
        let spec = |id: &String| Spec { id: id.clone(), ..session.settings.defaults.clone() };
        session.supervise(Show::Little)?;
        let specs = self.ids.iter().map(spec).collect();
        let made = session.api.checkpoints().fork(&self.id, self.at.as_deref(), specs);
        new::report(&session, &session.fail_if_stopped("task path ID").and(made)?)
    }
}
