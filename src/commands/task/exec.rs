//! `iop-agent task exec` and `iop-agent task shell`

use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use iop_integrator::role::exit_code;
use iop_integrator::task::Role;
use iop_overlay::{Context, Error, Result};
use signal_hook::consts::{SIGINT, SIGQUIT};

use crate::session::{Exit, Global, Intent};

/// Run a command in a task's view, under its guard, and pass on its exit status
#[derive(clap::Args)]
pub struct Exec {
    /// The task's id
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
        let workspace = &global.open(Intent::Change)?.workspace;
        let (task, view) = workspace.open_view(&self.id)?;
        let role = if task.resolution.is_some() { Role::Resolver } else { Role::Worker };
        let mut job =
            workspace.job(&task, role, &view, &*workspace.snapshot(view.record.snapshot)?)?;
        (job.sandbox.interactive, job.sandbox.lease) = (true, None);
        // These are for the command, which shares the terminal. A handler is not inherited.
        for signal in [SIGINT, SIGQUIT] {
            signal_hook::flag::register(signal, Arc::<AtomicBool>::default())?;
        }
        let server = view.server();
        let status = job
            .command(workspace, &self.command)?
            .status()
            .context(|| "cannot start the command")?;
        if view.server() != server {
            view.ready()?;
            return Err(Error::new(
                "the view's server died while the command ran, so its result is void",
            )
            .hint("the view is mounted again, with every closed file: run the command again"));
        }
        Ok(exit_code(status) as Exit)
    }
}
