//! The guard, on the real binary, as root and as an ordinary user.

#[path = "guard/containers.rs"]
mod containers;
#[path = "guard/daemons.rs"]
mod daemons;
#[path = "guard/environment.rs"]
mod environment;
#[path = "guard/files.rs"]
mod files;
#[path = "guard/host.rs"]
mod host;
#[path = "guard/processes.rs"]
mod processes;
