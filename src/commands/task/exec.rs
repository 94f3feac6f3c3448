//! `iop-agent task exec` and `iop-agent task shell`

use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use iop_overlay::Result;
use signal_hook::consts::{SIGINT, SIGQUIT};

use crate::session::{Exit, Global, Intent};

/// Run a command in a task's view, under its guard, and pass on its exit status
#[derive(clap::Args)]
pub struct Exec {
    /// The task's id, or RUN/ID
    id: String,
    /// The program and its arguments; no shell reads them
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Exec {
    pub fn shell(id: String) -> Self {
        Self { id, command: vec![std::env::var_os("SHELL").unwrap_or("sh".into())] }
    }

    pub fn run(self, global: &Global) -> Result<Exit> {
        let session = global.open(Intent::Change)?;
        leave_signals_to_command()?;
        Ok(session.api.tasks().exec(&self.id, &self.command)? as Exit)
    }
}

/// The terminal's signals are for the command, which shares it. A handler is not inherited.
pub fn leave_signals_to_command() -> Result<()> {
    for signal in [SIGINT, SIGQUIT] {
        signal_hook::flag::register(signal, Arc::<AtomicBool>::default())?;
    }
    Ok(())
}
