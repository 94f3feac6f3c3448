//! The `iop-agent` binary: it parses a command, calls the libraries, and prints.
#![forbid(unsafe_code)]

mod commands;
mod locate;
mod mcp;
mod notify;
mod output;
mod page;
mod pilot;
mod plan;
mod plan_reader;
mod session;
mod ui;

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use clap::Parser;
use iop_base::GIT_VARIABLES;

fn main() -> ExitCode {
    iop_guard::helper();
    iop_overlay::fuse::helper();
    let result = iop_base::log::start(tracing::level_filters::LevelFilter::OFF)
        .and_then(|()| forget_git_variables())
        .and_then(|()| run());
    let report = |error: iop_overlay::Error| {
        output::error(&error);
        if error.is_usage() { 2 } else { 3 }
    };
    let status = result.unwrap_or_else(report);
    let status = output::finish().map_or_else(report, |()| status);
    output::drain();
    ExitCode::from(status)
}

fn run() -> iop_overlay::Result<u8> {
    match commands::Cli::try_parse() {
        Ok(cli) => cli.run(),
        Err(error) if error.use_stderr() => error.exit(),
        // Help is a result, and clap would not report a failure to write it.
        Err(help) => {
            let help = help.render();
            let help =
                if console::colors_enabled() { help.ansi().to_string() } else { help.to_string() };
            output::bytes(help.as_bytes());
            Ok(0)
        }
    }
}

/// Run from a git hook, this program inherits `GIT_DIR` and its kin. It starts over without them,
/// so that no library and no child obeys them.
fn forget_git_variables() -> iop_overlay::Result<()> {
    if GIT_VARIABLES.iter().all(|name| std::env::var_os(name).is_none()) {
        return Ok(());
    }
    let mut again = Command::new(std::env::current_exe()?);
    again.arg0("iop-agent").args(std::env::args_os().skip(1));
    for name in GIT_VARIABLES {
        again.env_remove(name);
    }
    Err(again.exec().into())
}
