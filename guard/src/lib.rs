//! The guard: what keeps a task's commands inside its view.
//!
//! [`Sandbox::command`] runs this program again as a supervisor, which sets the guard up, starts
//! the command, and outlives every process that the command starts.
#![forbid(unsafe_code)]

mod choose;
mod codex;
mod containers;
mod daemons;
mod environment;
mod filesystem;
mod half_written;
mod landlock;
mod listeners;
mod log_relay;
mod mount_table;
mod namespace;
mod paths;
mod places;
mod pnpm;
mod ports;
mod processes;
mod python;
mod sandbox;
mod scratch;
mod setup;
mod ssh;
mod substitutes;
mod supervisor;
mod tcp;
mod tool_settings;
mod translate;

pub use choose::{GuardChoice, choose, choose_with};
pub use codex::needs_codex_sandbox;
pub use containers::{remote_engine, stop_fixed_port_containers};
pub use daemons::DAEMON_ADDRESSES;
pub use environment::{remove_build_outputs, scratch_mount_point};
pub use filesystem::try_filesystem;
pub use half_written::half_written;
pub use listeners::{FixedPort, container_ports, fixed_ports};
pub use ports::{claim_ports, claimed_ports};
pub use processes::ancestors_inside;
pub use python::{
    active_environment_on, active_virtualenv, environments_of, has_outside_environment,
};
pub use sandbox::{Guard, PORTS, SETUP_FAILED, Sandbox};
pub use scratch::{sweep as sweep_scratch_links, unlink as unlink_scratch};
pub use supervisor::helper;
pub use tcp::listening_sockets;
