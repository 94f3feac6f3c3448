//! `iop-agent task tell` and `iop-agent task attach`

use iop_overlay::Result;

use super::exec::leave_signals_to_command;
use crate::commands::arguments::not_blank;
use crate::commands::change::change;
use crate::session::{Exit, Global, Intent};

/// Give a task's agent one more turn in its conversation; then every gate runs again
#[derive(clap::Args)]
pub struct Tell {
    /// The task's id, or RUN/ID
    id: String,
    /// What to tell it
    #[arg(value_parser = not_blank, allow_hyphen_values = true)]
    text: String,
}

impl Tell {
    pub fn run(self, global: &Global) -> Result<Exit> {
        change(global, |api| api.agents().tell(&self.id, &self.text))
    }
}

pub fn attach(global: &Global, id: &str) -> Result<Exit> {
    let session = global.open(Intent::Change)?;
    leave_signals_to_command()?;
    let status = session.api.agents().attach(id)?;
    crate::output::to_stderr(format!("`iop-agent task submit {id}` hands in what its view holds"));
    Ok(status as Exit)
}
