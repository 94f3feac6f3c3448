//! `iop-agent mcp`: the tasks of one workspace, as tools for an orchestrating agent.

mod arguments;
mod reports;
mod service;
mod tools;

use std::sync::Arc;

use iop_overlay::{Error, Result};
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::session::{DONE, Exit, Global};
use service::TaskService;
use tools::McpServer;

/// Serve the Model Context Protocol on stdio, so that an agent can start, review and land tasks
#[derive(clap::Args)]
pub struct McpCommand {}

impl McpCommand {
    pub fn run(self, global: &Global) -> Result<Exit> {
        // Clients start their servers in any directory, so only a call may fail for want of a workspace.
        let inside_task = global.locate().is_ok_and(|it| it.inside_task);
        let service = Arc::new(TaskService::new(global.clone()));
        let (mut signals, stopped) = (Signals::new([SIGINT, SIGTERM, SIGHUP])?, service.clone());
        std::thread::spawn(move || {
            signals.forever().next();
            stopped.stop();
            std::process::exit(DONE.into());
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let served = runtime.block_on(async {
            match McpServer::new(service.clone(), inside_task).serve(rmcp::transport::stdio()).await
            {
                Ok(server) => Ok(server.waiting().await.map(drop)?),
                Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
                Err(error) => Err(Error::usage(error).hint("let an MCP client start this command")),
            }
        });
        service.stop();
        // A read of stdin cannot be cancelled.
        runtime.shutdown_background();
        served.map(|()| DONE)
    }
}
